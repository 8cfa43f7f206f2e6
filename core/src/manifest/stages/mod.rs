//! The annotations that say when and how an object is applied.

mod dialect;
mod marks;
mod prerequisites;
mod readers;

pub use dialect::{ARGO_HOOK, Dialect, HELM_HOOK, rewrite_helm_test};
pub use marks::{ApplyMode, HOOK, HOOK_POLICY, Marks, check_marks, words};
pub use prerequisites::prerequisites;
pub use readers::{Reader, readers};
