//! Sends chat messages and commit statuses, once for each change of state.

mod changes;
mod chat;
mod forge;
mod outbox;
mod saving;
mod send;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use changes::ChangeDetector;
use outbox::Outboxes;
use saving::Saving;
use tokio::time::sleep;

use super::Sources;
use crate::source::Http;

/// The board is sampled no faster than this, however often it changes.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// A batch is sent once a sample adds nothing to it, or after this many samples.
const MAX_SAMPLES_PER_BATCH: usize = 30;
const MAX_SAMPLES_UNSAVED: usize = 3;

/// Runs until the board's sender is dropped. It only queues notifications, so an unreachable receiver slows nothing.
pub async fn notify(mut sources: Sources) {
    let clients = tokio::sync::watch::Sender::new(Http::new(sources.config.borrow().clone()));
    let (mut detector, mut outboxes) = (ChangeDetector::default(), Outboxes::new(clients.subscribe()));
    let (mut saving, mut waited) = (Saving::default(), 0);
    loop {
        let mut batch = Vec::new();
        for _ in 0..MAX_SAMPLES_PER_BATCH {
            let board = sources.board.borrow_and_update().clone();
            let config = sources.config.borrow().clone();
            outboxes.configure(&config.notify);
            if config.notify.is_empty() {
                detector = ChangeDetector::default();
                break;
            }
            if !Arc::ptr_eq(&clients.borrow().config, &config) {
                clients.send_replace(Http::new(config));
            }
            saving.resume(&sources, &board, &mut detector).await;
            let updates = detector.read(&board);
            saving.note(&updates);
            outboxes.post_statuses(&board.repository, &updates.statuses);
            if updates.changes.is_empty() {
                break;
            }
            batch.extend(updates.changes);
            sleep(SAMPLE_INTERVAL).await;
        }
        outboxes.post_batch(&batch);
        sleep(SAMPLE_INTERVAL).await;
        // Saving after delivery means that a crash repeats a message. One receiver that is down must not make that so for all.
        waited = if outboxes.is_idle() || !saving.is_behind() { 0 } else { waited + 1 };
        if outboxes.is_idle() || waited >= MAX_SAMPLES_UNSAVED {
            saving.save(&sources, &detector).await;
        }
        if !saving.is_behind() && sources.board.changed().await.is_err() {
            return;
        }
    }
}
