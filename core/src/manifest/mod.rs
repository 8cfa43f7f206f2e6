//! YAML to objects, an object's identity, and normalising. Pure.

mod budget;
pub mod diff;
mod digest;
mod fault;
pub mod fields;
mod id;
mod intern;
mod json;
pub mod leftovers;
mod mask;
mod normalise;
mod object;
mod owner;
pub mod stages;
#[cfg(test)]
mod tests;
pub mod workload;
pub mod yaml;

pub use budget::{Budget, OverBudget};
pub use digest::Digest;
pub use fault::Fault;
pub use id::{GroupKind, ObjectId, is_builtin_cluster_scoped};
pub use intern::interned;
pub use json::{Json, remove_pointer, set_pointer, wildcard};
pub use mask::{MASK, Masker};
pub use normalise::normalise;
pub use object::{
    ARGO_OPTIONS, NOT_AN_OBJECT, Object, Protection, annotation_pointer, objects_in, protection, remove_protection,
};
pub use owner::Owner;
pub use yaml::{Node, Shape};
