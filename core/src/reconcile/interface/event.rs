//! Everything that can happen to a reconciler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::{ApiError, Catalog, WatchEvent};
use crate::manifest::Digest;
use crate::reconcile::world::{Generators, Lane, Tick};
use crate::record::{ClusterRecord, Content, Record, Request};
use crate::spec::{AppName, Gates, IMPLICIT_CLUSTER, Settings};
use crate::status::{Attribution, Problem, Reason};
use crate::step::Effect;
use crate::store::{Head, PeerRecords, SigningKey, StoreError};

pub enum Event {
    /// The commit to converge on. One that [`Commit::check`] refuses ends the reconciler.
    Commit(Commit),
    /// Git has not answered, so the records alone say what should be live.
    NoRepository,
    /// Followed sources and `varsFrom` may have moved, and a failed render may work now.
    PollSources,
    /// The answer to `Command::Examine`.
    Examined(Examined),
    /// The answer to `Command::Render`.
    Rendered(Rendered),
    /// The answer to `Command::ReadPeer`, by the name of its cluster.
    Peer(String, Box<Result<PeerRecords, String>>),
    /// Why a newer commit is not in force.
    Notes(Vec<String>),
    /// A later commit has overtaken the promoted one.
    PromotionEnded,
    /// The request that this process took the Lease for, and its Secret's name if it was posted to an earlier holder.
    /// Other people's requests arrive through the watch on the records.
    Request(Request, Attribution, Option<String>),
    /// Requests that are signed with this key come from people who have signed in to the console.
    ConsoleKey(Option<SigningKey>),
    Lease(LeaseState),
    /// Start nothing new, and save what is unsaved.
    Shutdown,
    Watch(WatchId, WatchEvent),
    Finished(TaskResult),
}

/// A writer starts with the Lease held. One that loses it to another is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseState {
    Held,
    /// The Lease was not renewed in time, or was found changed or gone, so the cached cluster state may be out of date.
    Lapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WatchId(pub(in crate::reconcile) u64);

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub revision: String,
    /// The names that the repository gives to this cluster and to itself.
    pub cluster: String,
    pub repository: Option<String>,
    pub apps: Arc<BTreeSet<AppName>>,
    /// How this commit differs from the one offered before it. None if any app may have changed.
    pub changes: Option<CommitChanges>,
    pub generators: Arc<Generators>,
    /// The repository has `varsFrom`, so any app may change with no commit.
    pub reads_variables: bool,
    /// What `defaults` and overrides say under `gates` of the apps that are on record and have left git.
    pub gates_of_removed: BTreeMap<AppName, Gates>,
}

/// What a commit has changed. It may name more than has changed, but never less.
#[derive(Clone, Debug, Default)]
pub struct CommitChanges {
    /// The apps whose spec may differ.
    pub specs: BTreeSet<AppName>,
    /// Files and folders, as a render's trace names them.
    pub paths: BTreeSet<String>,
    /// Sources, as the lock names them.
    pub pins: BTreeSet<String>,
}

impl CommitChanges {
    pub fn and(mut self, later: Self) -> Self {
        self.specs.extend(later.specs);
        self.paths.extend(later.paths);
        self.pins.extend(later.pins);
        self
    }
}

impl Commit {
    /// Refuses records that belong to another repository or cluster.
    pub fn check(&self, record: &ClusterRecord) -> Result<(), Problem> {
        let message = if ![self.cluster.as_str(), IMPLICIT_CLUSTER, ""].contains(&record.cluster.as_str()) {
            format!("the records here are those of the cluster {}, not {}", record.cluster, self.cluster)
        } else if let Some(recorded) = record.repository.as_ref().filter(|it| self.repository.as_ref() != Some(it)) {
            let name = self.repository.as_deref().unwrap_or("unnamed");
            format!("the records here are those of the repository {recorded}, but this one is {name}")
        } else {
            return Ok(());
        };
        Err(Problem::new(Reason::InvalidSpec, message).with_hint(
            "check the kubeconfig's context and `--cluster`; two repositories share a cluster by using different \
             `--state-namespace`s; after a deliberate rename, delete the Secret `cluster` in the state namespace",
        ))
    }
}

pub struct Examined {
    /// The digest of what `varsFrom` gave.
    pub variables: Digest,
    /// An app whose content and settings are as they were known is left out.
    pub apps: Vec<(AppName, Freshness)>,
}

/// How an app's known content compares with the commit.
pub enum Freshness {
    Fresh(Arc<Content>, Box<Settings>),
    Faulty(Unrendered),
    Stale {
        /// The content, if it may yet turn out fresh: no followed source has moved, or a tenant has changed nothing.
        unless_moved: Option<Arc<Content>>,
        is_remote: bool,
    },
}

pub struct Unrendered {
    pub problem: Problem,
    /// A digest that changes when git changes the app.
    pub inputs: Digest,
}

pub struct Rendered {
    pub app: AppName,
    /// The serial of the `RenderRequest` that this answers.
    pub serial: u64,
    pub result: Result<Arc<Content>, Unrendered>,
    pub settings: Option<Settings>,
}

/// What a task ended with. Only the reconciler reads it.
pub struct TaskResult(pub(in crate::reconcile) Finished);

pub(in crate::reconcile) enum Finished {
    /// An `Err` aborts the reconciler, and says why.
    Step(Ticket, Result<Vec<Effect>, String>),
    Discovered(Result<Catalog, ApiError>),
    Distributions(Result<Vec<String>, ApiError>),
    Stored(Box<StoreResult>),
    Nothing,
}

/// Says which step a result is of.
pub(in crate::reconcile) struct Ticket {
    pub app: AppName,
    pub lane: Lane,
    pub began: Tick,
}

pub(in crate::reconcile) enum StoreResult {
    ClusterSaved(Result<ClusterRecord, StoreError>),
    AppLoaded(AppName, Result<Option<Record>, StoreError>),
    ClusterLoaded(Result<Option<ClusterRecord>, StoreError>),
    /// Whether the record is intact.
    Checked(Head, Result<bool, ApiError>),
}
