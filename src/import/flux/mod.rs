//! Flux's objects.

mod common;
mod health;
mod images;
mod kustomization;
mod objects;
mod release;
mod sources;
mod substitution;

pub use common::NAMESPACE;
pub use images::apply_image_policies;
pub use objects::{begin_at_folder, has_its_inputs, read};
