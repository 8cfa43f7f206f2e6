//! Downloads from URLs, chart repositories and OCI registries.

mod chart_index;
pub mod cosign;
mod links;
mod oci;
mod registry_auth;
pub mod versions;

pub use chart_index::Indexes;
pub use links::{RawLink, looks_moving, release_behind};
pub use oci::{Registry, only_manifest, split_tag};
pub use registry_auth::Sessions;
