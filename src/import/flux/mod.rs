//! Flux's objects.

mod common;
mod health;
mod kustomization;
mod objects;
mod release;
mod sources;
mod substitution;

pub use common::NAMESPACE;
pub use objects::{begin_at_folder, has_its_inputs, read};
