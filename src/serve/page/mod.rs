//! The console's pages. The server renders everything, and a small script keeps it fresh. Pure.

pub mod app;
mod cluster;
pub mod compare;
pub mod confirm;
mod graph;
pub mod notice;
pub mod objects;
pub mod overview;
mod parts;
mod query;
#[cfg(test)]
mod tests;

pub use parts::{Place, Visit};
pub use query::{Asked, Query, View};
