use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use trueup_core::spec::Config;
use trueup_core::status::{Board, Refusal};

use crate::render::Pool;
use crate::repository::Repository;
use crate::repository::after::Upstream;
use crate::serve::Contact;
use crate::source::{Fetcher, Origin};

/// What the fetcher, the drivers and the servers share.
pub struct Shared {
    pub namespace: String,
    pub config: watch::Sender<Arc<Config>>,
    pub board: watch::Sender<Board>,
    pub head: watch::Sender<Head>,
    pub fetch_now: Notify,
    /// Counts webhook deliveries.
    pub pushes: watch::Sender<u64>,
    /// How far each cluster has come, for those that come after it.
    pub proved: watch::Sender<BTreeMap<String, Upstream>>,
    /// How many clusters this replica drives, or is about to.
    pub driving: Mutex<usize>,
    pub heartbeats: Mutex<HashMap<String, Timestamp>>,
    pub contacts: Arc<Mutex<HashMap<String, Contact>>>,
}

/// The result of the last fetch.
#[derive(Clone, Default)]
pub struct Head {
    pub good: Option<Good>,
    /// When the last finished attempt began.
    pub attempted: Option<Instant>,
    /// Why a newer commit is not in force.
    pub note: Option<String>,
    pub refusal: Option<Refusal>,
    pub pool: Pool,
}

/// The newest commit that could be read.
#[derive(Clone)]
pub struct Good {
    pub repository: Arc<Repository>,
    pub origin: Arc<Origin>,
    pub fetcher: Arc<Fetcher>,
    /// When the fetch that last found it began.
    pub confirmed: Instant,
    pub first_seen: Timestamp,
}
