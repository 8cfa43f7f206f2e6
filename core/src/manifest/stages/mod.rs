//! The annotations that say when and how an object is applied.

mod marks;
mod prerequisites;

pub use marks::{ApplyMode, HOOK, HOOK_POLICY, Marks, check_marks, words};
pub use prerequisites::prerequisites;
