//! What this process is for, and what it may do now.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::spec::AppName;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Writer,
    /// Judges what the records say is live.
    Observer,
    /// Finds out what a writer would do.
    Rehearsal,
}

#[derive(Clone)]
pub struct Options {
    pub role: Role,
    /// Where the records are.
    pub namespace: String,
    /// The process runs until stopped, rather than until every app is at rest.
    pub is_lasting: bool,
    /// Overrides every app's timeout.
    pub timeout: Option<Duration>,
    /// The only apps to act on; None for all.
    pub only: Option<BTreeSet<AppName>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Lifetime {
    #[default]
    Lasting,
    /// A one-shot run that started at this time. Every timeout counts afresh from then.
    UntilAtRest(Timestamp),
    /// `prune --yes` with no daemon, which waits for no app's health.
    UntilPruned,
}

#[derive(Default)]
pub struct Process {
    pub lifetime: Lifetime,
    pub timeout: Option<Duration>,
    pub only: Option<BTreeSet<AppName>>,
    pub is_lease_lapsed: bool,
    pub has_lease_ever_lapsed: bool,
    /// The process is shutting down, so it only saves.
    pub is_closing: bool,
}

impl Process {
    pub fn is_lasting(&self) -> bool {
        self.lifetime == Lifetime::Lasting
    }

    /// Whether to watch the records. A one-shot run assumes that no one else changes them, unless its Lease has lapsed.
    pub fn watches_records(&self) -> bool {
        self.is_lasting() || self.has_lease_ever_lapsed
    }
}
