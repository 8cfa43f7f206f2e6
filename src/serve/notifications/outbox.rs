//! A bounded queue and a task for each receiver, so that none waits for another.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::task::JoinHandle;
use trueup_core::spec::{Forge, Notify, PullRequest};

use super::changes::{Change, CommitStatus, Outcome};
use super::chat::Batch;
use super::send::{Notification, send};
use crate::source::{Http, parse_address};

const MAX_QUEUED_BATCHES: usize = 32;
/// One commit makes a status for each cluster of a fleet.
const MAX_QUEUED_STATUSES: usize = 1024;

/// The clients for the configuration in force.
pub type Clients = tokio::sync::watch::Receiver<Arc<Http>>;

pub struct Outboxes {
    clients: Clients,
    outboxes: Vec<Outbox>,
    entries: Vec<Notify>,
}

/// A receiver's token goes only to its own forge: that of `apiUrl`, or else of the main `repository`.
fn is_forge_of(receiver: &Notify, repository: &str, pull_request: &PullRequest) -> bool {
    let host = |address: &str| Some(parse_address(address)?.host_str()?.trim_start_matches("api.").to_owned());
    let own = host(receiver.api_url.as_deref().unwrap_or(repository));
    receiver.kind == pull_request.forge && own.is_some() && own == host(&pull_request.repo)
}

impl Outboxes {
    pub fn new(clients: Clients) -> Self {
        Self { clients, outboxes: Vec::new(), entries: Vec::new() }
    }

    /// A receiver whose entry still names the same address keeps its queue.
    pub fn configure(&mut self, receivers: &[Notify]) {
        self.outboxes.retain(|outbox| receivers.iter().any(|receiver| outbox.serves(receiver)));
        for receiver in receivers {
            if !self.outboxes.iter().any(|outbox| outbox.serves(receiver)) {
                self.outboxes.push(Outbox::open(receiver.clone(), self.clients.clone()));
            }
        }
        self.entries = receivers.to_vec();
    }

    /// Whether all that was posted has been delivered, or given up.
    pub fn is_idle(&self) -> bool {
        self.outboxes.iter().all(|outbox| outbox.queue.pending().is_empty() && !outbox.queue.is_sending.load(Relaxed))
    }

    /// Several entries may name one address, which then hears what any of them wants, once.
    fn is_wanted(&self, outbox: &Outbox, wants: impl Fn(&Notify) -> bool) -> bool {
        self.entries.iter().any(|entry| outbox.serves(entry) && wants(entry))
    }

    pub fn post_batch(&self, changes: &[Change]) {
        for outbox in self.outboxes.iter().filter(|outbox| outbox.receiver.is_chat()) {
            let is_wanted =
                |it: &&Change| self.is_wanted(outbox, |entry| entry.wants(&it.cluster, &it.app.name, &it.events));
            if let Some(batch) = Batch::of(changes.iter().filter(is_wanted).cloned().collect()) {
                outbox.post(Notification::Batch(batch), MAX_QUEUED_BATCHES);
            }
        }
    }

    pub fn post_statuses(&self, repository: &str, statuses: &[CommitStatus]) {
        for outbox in self.outboxes.iter().filter(|outbox| !outbox.receiver.is_chat()) {
            // GitLab keeps a pipeline running until its status ends. The others have no state for this.
            let is_wanted = |it: &&CommitStatus| {
                let cluster = it.cluster.split('/').next().unwrap_or_default();
                (it.outcome != Outcome::Superseded || outbox.receiver.kind == Forge::Gitlab)
                    && self.is_wanted(outbox, |entry| entry.clusters.has(cluster))
            };
            for status in statuses.iter().filter(is_wanted) {
                let repository = match &status.pull_request {
                    None => repository,
                    Some(pull_request) if is_forge_of(&outbox.receiver, repository, pull_request) => &pull_request.repo,
                    Some(_) => continue,
                };
                let notification = Notification::Status { repository: repository.to_owned(), status: status.clone() };
                outbox.post(notification, MAX_QUEUED_STATUSES);
            }
        }
    }
}

struct Outbox {
    receiver: Notify,
    queue: Arc<Queue>,
    courier: JoinHandle<()>,
}

impl Outbox {
    fn open(receiver: Notify, clients: Clients) -> Self {
        let queue = Arc::<Queue>::default();
        let courier = tokio::spawn(drain(queue.clone(), receiver.clone(), clients));
        Self { receiver, queue, courier }
    }

    fn serves(&self, other: &Notify) -> bool {
        let own = &self.receiver;
        (own.kind, &own.url_file, &own.token_file, &own.api_url)
            == (other.kind, &other.url_file, &other.token_file, &other.api_url)
    }

    /// When the queue is full the oldest notification is dropped, because the newest describes the current state.
    fn post(&self, notification: Notification, capacity: usize) {
        let mut pending = self.queue.pending();
        pending.retain(|queued| !notification.supersedes(queued));
        if pending.len() >= capacity {
            pending.pop_front();
            tracing::warn!("a {:?} receiver is too far behind: its oldest notification is dropped", self.receiver.kind);
        }
        pending.push_back(notification);
        self.queue.filled.notify_one();
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.courier.abort();
    }
}

#[derive(Default)]
struct Queue {
    pending: Mutex<VecDeque<Notification>>,
    filled: tokio::sync::Notify,
    is_sending: AtomicBool,
}

impl Queue {
    fn pending(&self) -> MutexGuard<'_, VecDeque<Notification>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<Notification> {
        let mut pending = self.pending();
        self.is_sending.store(!pending.is_empty(), Relaxed);
        pending.pop_front()
    }
}

async fn drain(queue: Arc<Queue>, receiver: Notify, clients: Clients) {
    loop {
        while let Some(notification) = queue.take() {
            let http = clients.borrow().clone();
            if let Err(error) = send(&http, &receiver, &notification).await {
                tracing::warn!("a {:?} notification was not delivered: {error:#}", receiver.kind);
            }
        }
        queue.filled.notified().await;
    }
}
