//! All that is known of one cluster and its apps, and every way in which that knowledge changes.

mod app;
mod changes;
pub mod edit;
pub mod effects;
mod graph;
mod live;
pub mod observe;
mod obstruction;
mod process;
mod relations;
pub mod requests;
pub mod revisions;
mod state;
mod tenancy;

pub use app::{
    App, DeleteMemo, Desired, Diagnosis, Lane, Management, Status, StepKind, is_repair_loop, repair_backoff,
    stored_fingerprint,
};
pub use changes::{Aspect, Extent, PodWatch};
pub use edit::Edit;
pub use live::{Tick, WatchState};
pub use process::{Lifetime, Options, Role};
pub use relations::{ObjectRelation, kind_key};
pub(crate) use state::difference;
pub use state::{Generators, Peer, World};
