//! The simulated repository, and what its apps render to.

mod manifests;
mod render;
mod repository;

pub use manifests::{Object, is_delete_hook, is_hook, key_of, manifest, name_of, stamp, webhook_of};
pub use render::{App, SOAK, STAGING, TEAM};
pub use repository::{Commit, Repository};
