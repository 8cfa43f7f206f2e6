//! Reads and writes fields by JSON pointer.

mod pointer;
pub mod wildcard;

pub use pointer::{Json, remove_pointer, set_pointer};
