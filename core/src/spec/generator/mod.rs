//! A spec with `each`, which makes one app for each item of a list.

mod each;
mod generated;
mod naming;
mod roster;

pub use each::{Each, Items, PullRequests, TeamRepository};
pub use generated::{Generated, Imposed, PREVIEW_BINDING, PullRequest, Trust};
pub use naming::Naming;
pub use roster::{Claim, Roster};
