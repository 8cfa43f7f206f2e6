//! Writes apps down as a person would: what is shared, once.

mod each;
mod factor;
mod files;
mod shared_values;
mod text;

pub use files::{Imported, lay_out};
