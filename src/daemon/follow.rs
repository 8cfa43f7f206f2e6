//! Offers a cluster's engine the newest commit that it may take.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use tokio::task::JoinHandle;
use trueup_core::reconcile::Event;
use trueup_core::status::{Reason, Refusal, short_revision};

use super::shared::{Good, Shared};
use crate::engine::Engine;
use crate::repository::after::{self, Allowed, Progress, Upstream};
use crate::repository::{Repository, Touched};
use crate::source::Outcome;

/// A head, how far the earlier cluster had come, and what had been promoted.
type Considered = (Arc<Repository>, Option<Upstream>, Option<String>);

/// Lasts for as long as the Lease is held.
pub struct Follower {
    /// Of the newest commit, by this cluster or by all.
    pub refusal: Option<Refusal>,
    shared: Arc<Shared>,
    cluster: Option<String>,
    /// Only a commit fetched since the Lease was won counts.
    began: Instant,
    after: Option<String>,
    considered: Option<Considered>,
    /// Why the commit that was last considered is not the one offered.
    note: Option<String>,
    own_refusal: Option<Refusal>,
    /// The newest revision offered, and when it was fetched.
    fetched: Option<(String, Timestamp)>,
    /// Listing a generator's items and finding the commit that `after` allows may fetch, so it runs beside the engine.
    choosing: Option<Choosing>,
}

struct Choosing {
    good: Good,
    promoted: Option<String>,
    task: JoinHandle<Outcome<Choice>>,
}

/// With what differs from the commit that the engine has, if that is known.
type Choice = (Allowed, Option<Touched>);

impl Follower {
    /// `cluster` is empty if the configuration does not name it.
    pub fn new(shared: Arc<Shared>, cluster: &str) -> Self {
        let cluster = (!cluster.is_empty()).then(|| cluster.to_owned());
        let (refusal, after, considered, note, own_refusal, fetched, choosing) = Default::default();
        Self {
            refusal,
            shared,
            cluster,
            began: Instant::now(),
            after,
            considered,
            note,
            own_refusal,
            fetched,
            choosing,
        }
    }

    pub fn fetched_at(&self, revision: &str) -> Option<Timestamp> {
        self.fetched.as_ref().filter(|(known, _)| known == revision).map(|(_, at)| *at)
    }

    pub fn follow(&mut self, engine: &mut Engine, is_fetch: bool) {
        let head = self.shared.head.borrow().clone();
        if head.attempted.is_none_or(|attempted| attempted < self.began) {
            return;
        }
        engine.share_work(head.pool);
        if let Some(good) = head.good.filter(|good| good.confirmed >= self.began) {
            let is_same = |(repository, upstream, promoted): &Considered| {
                Arc::ptr_eq(repository, &good.repository)
                    && *upstream == self.upstream()
                    && *promoted == engine.world().cluster.promoted
            };
            if self.choosing.is_none() && !self.considered.as_ref().is_some_and(is_same) {
                self.choose(engine, good);
            } else if is_fetch {
                engine.poll_sources();
            }
        }
        if self.choosing.is_none() {
            self.tell_notes(engine);
        }
    }

    fn tell_notes(&mut self, engine: &mut Engine) {
        let head = self.shared.head.borrow().clone();
        let refusal = head.refusal.or(self.own_refusal.clone());
        engine.has_changed |= refusal != self.refusal;
        self.refusal = refusal;
        engine.handle(Event::NoRepository);
        engine.handle(Event::Notes(head.note.into_iter().chain(self.note.clone()).collect()));
    }

    /// Of the cluster that this one comes after.
    fn upstream(&self) -> Option<Upstream> {
        let earlier = self.after.as_ref()?;
        let is_listed = self.shared.config.borrow().clusters.iter().any(|listed| listed.name == *earlier);
        let unknown = match is_listed {
            true => "it has not answered yet",
            false => "it is not under `clusters` in the configuration; add it with `observe: true`",
        };
        Some(self.shared.proved.borrow().get(earlier).cloned().unwrap_or_else(|| Err(unknown.into())))
    }

    fn choose(&mut self, engine: &Engine, good: Good) {
        let (repository, origin) = (good.repository.clone(), good.origin.clone());
        let (name, own) = (self.cluster.clone(), engine.world().cluster.clone());
        self.after = repository.after(name.as_deref());
        let upstream = self.upstream();
        self.considered = Some((repository.clone(), upstream.clone(), own.promoted.clone()));
        let upstream = upstream.unwrap_or_else(|| Ok(Progress::default()));
        let promoted = own.promoted.clone();
        let offered = engine.offered().cloned();
        let task = tokio::task::spawn_blocking(move || {
            let allowed = after::allowed(&origin, repository.cluster(name.as_deref())?, upstream, &own)?;
            let both = allowed.cluster.as_ref().zip(offered);
            let touched = both.and_then(|(chosen, offered)| chosen.repository.touched_since(&offered));
            Ok((allowed, touched))
        });
        self.choosing = Some(Choosing { good, promoted, task });
    }

    /// Ends once a commit has been chosen. It may be cancelled at any time.
    pub async fn chosen(&mut self) -> Result<Outcome<Choice>> {
        match &mut self.choosing {
            Some(choosing) => Ok((&mut choosing.task).await?),
            None => std::future::pending().await,
        }
    }

    /// Offers what [`Follower::chosen`] gave, and goes on to any newer commit.
    pub fn take_choice(&mut self, engine: &mut Engine, choice: Outcome<Choice>) -> Result<()> {
        let Some(choosing) = self.choosing.take() else { return Ok(()) };
        self.offer(engine, choosing, choice)?;
        self.tell_notes(engine);
        if self.considered.is_some() {
            self.follow(engine, false);
        }
        Ok(())
    }

    fn offer(&mut self, engine: &mut Engine, choosing: Choosing, choice: Outcome<Choice>) -> Result<()> {
        let Good { repository, fetcher, first_seen, .. } = choosing.good;
        let problem = match choice {
            // Forgetting that it was considered makes the next poll try again.
            Err(problem) if problem.reason == Reason::FetchFailed => {
                let note =
                    format!("commit {} waits, as {}", short_revision(&repository.revision), problem.bounded().message);
                (self.note, self.considered) = (Some(note), None);
                return Ok(());
            }
            Err(problem) => problem,
            Ok((Allowed { cluster, note, ends_promotion }, touched)) => {
                if ends_promotion && choosing.promoted == engine.world().cluster.promoted {
                    engine.handle(Event::PromotionEnded);
                }
                (self.note, self.own_refusal) = (note, None);
                let Some(cluster) = cluster else { return Ok(()) };
                let revision = cluster.repository.revision.clone();
                if engine.world().cluster.revision.as_ref() != Some(&revision) && self.fetched_at(&revision).is_none() {
                    self.fetched = Some((revision, if self.note.is_none() { first_seen } else { Timestamp::now() }));
                }
                match engine.offer(cluster, fetcher, touched) {
                    Ok(()) => return Ok(()),
                    // These records are someone else's, so their Lease is given back.
                    Err(problem) if engine.offered().is_none() => return Err(anyhow!(problem)),
                    Err(problem) => problem,
                }
            }
        };
        let why = problem.bounded().message;
        let note = format!("commit {} is refused: {why}", short_revision(&repository.revision));
        tracing::error!("{note}");
        (self.note, self.own_refusal) = (Some(note), Some(Refusal { commit: repository.revision.clone(), why }));
        Ok(())
    }
}
