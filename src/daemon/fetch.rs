//! One fetch serves every cluster.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use notify::{EventKind, RecursiveMode, Watcher};
use trueup_core::status::{Reason, Refusal, short_revision};

use super::shared::{Good, Shared};
use crate::repository::Repository;
use crate::source::{Fetcher, Origin, Outcome};

const DEFAULT_POLL: Duration = Duration::from_secs(30);
/// A git server's outage goes into the cluster's notes once it has lasted this long.
const LONG_OUTAGE: Duration = Duration::from_secs(300);
/// An editor or a checkout writes several files, and half of that must not be applied.
const FOLDER_QUIET: Duration = Duration::from_millis(250);

fn watch_folder(shared: &Arc<Shared>, folder: &Path) -> Option<notify::RecommendedWatcher> {
    let shared = shared.clone();
    let on_event = move |event: notify::Result<notify::Event>| {
        let is_content = |path: &std::path::PathBuf| !path.components().any(|part| part.as_os_str() == ".git");
        if event.map_or(true, |event| !matches!(event.kind, EventKind::Access(_)) && event.paths.iter().any(is_content))
        {
            shared.fetch_now.notify_one();
        }
    };
    let watching = notify::recommended_watcher(on_event)
        .and_then(|mut watcher| watcher.watch(folder, RecursiveMode::Recursive).map(|()| watcher));
    watching
        .inspect_err(|error| tracing::warn!("{} cannot be watched, so it is only polled: {error}", folder.display()))
        .ok()
}

/// Also gives the revision, if one was fetched.
fn fetch(origin: &Origin, known: Option<Arc<Repository>>) -> (Option<String>, Outcome<Arc<Repository>>) {
    let checkout = origin.fetch();
    let revision = checkout.as_ref().ok().map(|checkout| checkout.revision.clone());
    // A folder's revision does not cover every file that an app may read.
    let repository = match known.filter(|_| origin.folder().is_none()) {
        Some(known) if Some(&known.revision) == revision.as_ref() => Ok(known),
        Some(known) => checkout.and_then(|checkout| Repository::load_after(checkout, &known)),
        None => checkout.and_then(Repository::load),
    };
    (revision, repository)
}

pub async fn keep_fetching(shared: Arc<Shared>) {
    let mut configs = shared.config.subscribe();
    loop {
        let config = configs.borrow_and_update().clone();
        let (fetcher, poll) = (
            Fetcher::new(config.clone()),
            config.repo.poll.map_or(DEFAULT_POLL, |poll| poll.0).max(Duration::from_millis(50)),
        );
        let origin = Arc::new(Origin::new(&fetcher));
        let watcher = origin.folder().and_then(|folder| watch_folder(&shared, &folder));
        let (mut known, mut failing_since) = (None, None);
        loop {
            let (began, at, (from, last)) = (Instant::now(), Timestamp::now(), (origin.clone(), known.clone()));
            let Ok((revision, result)) = tokio::task::spawn_blocking(move || fetch(&from, last)).await else { return };
            known = result.as_ref().ok().cloned().or(known);
            failing_since = result.is_err().then(|| failing_since.unwrap_or(began));
            let error = result.as_ref().err().map(|problem| problem.clone().bounded().message);
            shared.board.send_modify(|board| {
                if let Some(error) = error.as_ref().filter(|_| board.fetch.error != error) {
                    tracing::error!("{error}; the last good commit stays in force");
                }
                board.fetch.failures += u64::from(error.is_some());
                board.fetch.succeeded_at = if error.is_none() { Some(at) } else { board.fetch.succeeded_at };
                board.fetch.error.clone_from(&error);
            });
            shared.head.send_modify(|head| {
                head.attempted = Some(began);
                if let Some(commit) = revision {
                    head.refusal = error.clone().map(|why| Refusal { commit, why });
                }
                head.pool = head.pool.renewed(config.clusters.iter().filter(|cluster| !cluster.observe).count());
                match result {
                    Ok(repository) => {
                        let same = head.good.as_ref().filter(|good| good.repository.revision == repository.revision);
                        let first_seen = same.map(|good| good.first_seen).unwrap_or_else(|| {
                            tracing::info!("fetched {}", short_revision(&repository.revision));
                            at
                        });
                        (head.good, head.note) = (
                            Some(Good {
                                repository,
                                origin: origin.clone(),
                                fetcher: fetcher.clone(),
                                confirmed: began,
                                first_seen,
                            }),
                            None,
                        );
                    }
                    Err(problem) => {
                        let is_outage =
                            problem.reason == Reason::FetchFailed && !problem.message.contains("is refused");
                        head.note = error
                            .filter(|_| !is_outage || failing_since.is_some_and(|since| since.elapsed() > LONG_OUTAGE));
                    }
                }
            });
            // After a failure, a long poll must not keep a daemon that started before its git server waiting.
            let pause = failing_since.map_or(poll, |since| poll.min(since.elapsed().max(Duration::from_secs(1))));
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = shared.fetch_now.notified() => {
                    while watcher.is_some() && tokio::time::timeout(FOLDER_QUIET, shared.fetch_now.notified()).await.is_ok() && began.elapsed() < poll.max(DEFAULT_POLL) {}
                }
                _ = configs.changed() => break,
            }
        }
    }
}
