//! Everything that a reconciler can ask for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::event::WatchId;
use super::task::Task;
use crate::api::{Catalog, Query};
use crate::manifest::Digest;
use crate::record::Content;
use crate::spec::AppName;
use crate::status::AppReport;

pub enum Command {
    /// Run the task concurrently with the others, and hand back the event that it gives.
    Run(Task),
    /// List with [`Query::list`], then watch. After an error or a break, send `WatchEvent::Failed` and stop.
    StartWatch(WatchId, Query),
    StopWatch(WatchId),
    /// Find out which apps the newest commit changes, and answer with `Event::Examined`.
    Examine(Examination),
    /// Render an app of the commit that was last examined, and answer with `Event::Rendered`.
    Render(RenderRequest),
    /// The render with this serial is no longer wanted.
    CancelRender(u64),
    /// Connect to that cluster, and answer with `Event::Peer`.
    ReadPeer(PeerRead),
    /// Someone has asked for the repository to be fetched now.
    Fetch,
    /// An app's state, reason or revision has changed.
    Announce(Arc<AppReport>),
    /// The report may differ from the last one.
    ReportChanged,
    /// Carrying on could do harm. Drop the reconciler.
    Abort(String),
}

/// How much one poll may do, so that its caller stays responsive.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub decisions: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { decisions: 2000 }
    }
}

pub struct Examination {
    pub revision: String,
    /// The apps that may have changed, or every app of a commit that has `varsFrom`.
    pub apps: Vec<KnownApp>,
    /// The digest of what `varsFrom` last gave. If that has changed, every app is due.
    pub variables: Digest,
    pub catalog: Arc<Catalog>,
    /// The app under which manifests that are not in memory are stored, by their digest.
    pub chunk_owners: BTreeMap<Digest, AppName>,
}

pub struct KnownApp {
    pub name: AppName,
    pub is_due: bool,
    /// The app's last rendered content.
    pub content: Option<Arc<Content>>,
    /// The digest of the app's settings, if `content` is in force already.
    pub settings: Option<Digest>,
}

pub struct RenderRequest {
    pub app: AppName,
    pub serial: u64,
    pub revision: String,
    /// This content is the answer, unless it is stale or a followed source has moved.
    pub unless_moved: Option<Arc<Content>>,
    pub earlier: Vec<Earlier>,
    pub is_remote: bool,
}

/// An earlier render of the app, or of one that it may have been renamed from.
#[derive(Clone)]
pub struct Earlier {
    pub content: Arc<Content>,
    /// The hooks of the content's chart have all run.
    pub is_released: bool,
    /// False for content that was rendered, but whose rollout has not begun.
    pub is_recorded: bool,
}

/// What to ask of `PeerRecords::read`.
pub struct PeerRead {
    pub cluster: String,
    pub namespace: String,
    pub apps: Vec<AppName>,
}
