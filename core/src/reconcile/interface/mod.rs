//! The reconciler's edge: the events that go in, and the commands that come out.

mod command;
mod event;
mod task;

pub use command::{Budget, Command, Earlier, Examination, KnownApp, PeerRead, RenderRequest};
pub use event::{
    Commit, CommitChanges, Event, Examined, Freshness, LeaseState, Rendered, TaskResult, Unrendered, WatchId,
};
pub(super) use event::{Finished, StoreResult, Ticket};
pub(super) use task::Job;
pub use task::Task;
