//! Sends chat messages and commit statuses, once for each change of state.

mod chat;
mod forge;
mod news;
mod outbox;
mod send;
#[cfg(test)]
mod tests;

use std::time::Duration;

use news::Newsdesk;
use outbox::{Clients, Outboxes};
use tokio::time::sleep;

use super::Sources;

/// The board is sampled no faster than this, however often it changes.
const PACE: Duration = Duration::from_secs(1);
/// A batch is sent once a sample adds nothing to it, or after this many samples.
const MAX_SAMPLES_PER_DIGEST: usize = 30;

/// Runs until the board's sender is dropped. It only queues notifications, so an unreachable receiver slows nothing.
pub async fn notify(mut sources: Sources, clients: Clients) {
    let (mut newsdesk, mut outboxes) = (Newsdesk::default(), Outboxes::new(clients));
    loop {
        let mut digest = Vec::new();
        for _ in 0..MAX_SAMPLES_PER_DIGEST {
            let board = sources.board.borrow_and_update().clone();
            let config = sources.config.borrow().clone();
            outboxes.configure(&config.notify);
            let news = newsdesk.read(&board);
            outboxes.post_statuses(&board.repository, &news.statuses);
            if news.changes.is_empty() {
                break;
            }
            digest.extend(news.changes);
            sleep(PACE).await;
        }
        outboxes.post_digest(digest);
        sleep(PACE).await;
        if sources.board.changed().await.is_err() {
            return;
        }
    }
}
