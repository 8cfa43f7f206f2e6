//! A bounded queue and a task for each receiver, so that none waits for another.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::task::JoinHandle;
use trueup_core::spec::Notify;

use super::chat::Digest;
use super::news::{Change, CommitStatus};
use super::send::{Letter, send};

const MAX_QUEUED_DIGESTS: usize = 32;
/// One commit makes a status for each cluster of a fleet.
const MAX_QUEUED_STATUSES: usize = 1024;

pub type Clients = tokio::sync::watch::Receiver<Option<reqwest::Client>>;

pub struct Outboxes {
    clients: Clients,
    outboxes: Vec<Outbox>,
}

impl Outboxes {
    pub fn new(clients: Clients) -> Self {
        Self { clients, outboxes: Vec::new() }
    }

    /// A receiver that stays in the configuration keeps its queue.
    pub fn configure(&mut self, receivers: &[Notify]) {
        self.outboxes.retain(|outbox| receivers.iter().any(|receiver| outbox.serves(receiver)));
        for receiver in receivers {
            if !self.outboxes.iter().any(|outbox| outbox.serves(receiver)) {
                self.outboxes.push(Outbox::open(receiver.clone(), self.clients.clone()));
            }
        }
    }

    pub fn post_digest(&self, changes: Vec<Change>) {
        let Some(digest) = Digest::of(changes).map(Arc::new) else { return };
        for outbox in self.outboxes.iter().filter(|outbox| outbox.receiver.is_chat()) {
            outbox.post(Letter::Digest(digest.clone()), MAX_QUEUED_DIGESTS);
        }
    }

    pub fn post_statuses(&self, repository: &str, statuses: &[CommitStatus]) {
        for outbox in self.outboxes.iter().filter(|outbox| !outbox.receiver.is_chat()) {
            for status in statuses {
                let letter = Letter::Status { repository: repository.to_owned(), status: status.clone() };
                outbox.post(letter, MAX_QUEUED_STATUSES);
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
    fn post(&self, letter: Letter, capacity: usize) {
        let mut letters = self.queue.letters();
        letters.retain(|queued| !letter.supersedes(queued));
        if letters.len() >= capacity {
            letters.pop_front();
            tracing::warn!("a {:?} receiver is too far behind: its oldest notification is dropped", self.receiver.kind);
        }
        letters.push_back(letter);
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
    letters: Mutex<VecDeque<Letter>>,
    filled: tokio::sync::Notify,
}

impl Queue {
    fn letters(&self) -> MutexGuard<'_, VecDeque<Letter>> {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Option<Letter> {
        self.letters().pop_front()
    }
}

async fn drain(queue: Arc<Queue>, receiver: Notify, clients: Clients) {
    loop {
        while let Some(letter) = queue.take() {
            let Some(client) = clients.borrow().clone() else { continue };
            if let Err(error) = send(&client, &receiver, &letter).await {
                tracing::warn!("a {:?} notification was not delivered: {error:#}", receiver.kind);
            }
        }
        queue.filled.notified().await;
    }
}
