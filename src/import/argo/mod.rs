//! Argo CD's objects.

mod application;
mod clusters;
mod generators;
mod helm;
mod objects;
mod project;
mod sources;
mod template;

pub use objects::{NAMESPACE, is_made_by_another, read};
pub use project::apply_projects;
