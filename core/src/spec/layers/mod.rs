//! How the defaults, an app's spec and a cluster's overrides become one spec.

mod layer;
mod merged;
mod source_edits;

pub use layer::{Layer, LayerKind};
pub use merged::Merged;
pub use source_edits::AppFolder;
