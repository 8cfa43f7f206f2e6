//! Downloads from URLs, chart repositories and OCI registries.

pub mod chart_index;
mod http;
mod links;
mod oci;

pub use http::{Http, MAX_DOWNLOAD, client as http_client, error_chain};
pub use links::{RawLink, looks_moving, release_behind};
pub use oci::{Registry, split_tag};
