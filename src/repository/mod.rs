//! From a repository's files to each cluster's apps and their specs. It blocks, like `source`.

pub mod after;
mod app;
mod changes;
mod cluster;
mod explain;
mod generator;
mod layout;
mod listing;
mod local_items;
mod promotion;
mod stack;
mod tenant;
mod variables;

pub use app::Home;
pub use cluster::{Answer, Cluster, Listing};
pub use explain::explain;
pub use layout::{Repository, Touched};
pub use promotion::Fleet;
pub use variables::Variables;
