//! Reads what the console shows of one app: its pods, manifests, logs and differences. All of it comes out masked.

mod compare;
mod inspector;
mod log;
mod object;
mod tree;

pub use compare::{Comparison, Difference};
pub use inspector::{Inspector, Subject, Trigger};
pub use log::Log;
pub use object::{Inspected, ObjectEvent};
pub use tree::{Branch, Tree};
