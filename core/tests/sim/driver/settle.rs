//! A whole run: the story, then an end to the faults, then the invariants that need calm.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use trueup_core::reconcile::Role;
use trueup_core::record::Waiting;
use trueup_core::status::{AppReport, Reason, Report, State};

use super::state::{SECOND, Simulation, log};
use crate::oracle::{Invariant, Record, Truth, Verdict};
use crate::story::{APPS, Action, Ask, Gate, Site};

/// Longer than the longest back-off, so that a write which recurs is seen.
const QUIET: u64 = 330 * SECOND;
/// Room for a back-off and for the slowest periodic look, and then for the quiet.
const LONGEST_RECOVERY: u64 = 1500 * SECOND;
const STEP: u64 = 30 * SECOND;
/// In the time of quiet: one every 10 s, from each of a few apps that share the object.
const MOST_RETRIES: usize = 150;

pub struct Run {
    pub verdict: Verdict,
    /// The reconcilers' dry runs and writes, in order.
    pub requests: Vec<String>,
    pub log: Vec<String>,
    pub events: u64,
}

/// The seed decides how long each message takes.
pub fn run(seed: u64, story: &[Action], keeps_log: bool) -> Run {
    let mut simulation = Simulation::new(seed, keeps_log);
    let whole = AssertUnwindSafe(|| simulation.play(story).and_then(|()| simulation.settle()));
    let verdict = catch_unwind(whole).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Invariant::Panicked.broken(message.unwrap_or_default())
    });
    if let Err(violation) = &verdict {
        log!(simulation, "=== {violation:?}");
    }
    let requests = simulation.requests.into_iter().map(|(_, request)| request).collect();
    Run { verdict, requests, log: simulation.log.unwrap_or_default(), events: simulation.events }
}

/// Prints the log if `SIM_LOG` is set.
pub fn run_aloud(seed: u64, story: &[Action]) -> Run {
    let run = run(seed, story, std::env::var_os("SIM_LOG").is_some());
    run.log.iter().for_each(|line| println!("{line}"));
    run
}

impl Simulation {
    fn sites(&self) -> Vec<Site> {
        Site::ALL.into_iter().filter(|site| !self.truth.site(*site).repository.history.is_empty()).collect()
    }

    fn settle(&mut self) -> Verdict {
        self.run_until(self.now() + STEP)?;
        log!(self, "=== the faults stop");
        self.replicas.iter_mut().for_each(|replicas| replicas.armed.clear());
        self.stirred_at = self.now();
        self.remove_finalizers();
        let webhooks = self.webhooks.values().map(|(_, until)| *until);
        let began = self.replicas.iter().map(|it| it.disturbed_until).chain(webhooks).fold(self.now(), u64::max);
        self.run_until(began)?;
        self.check_while_held()?;
        let (began, mut resumed) = (self.now(), Vec::new());
        loop {
            self.run_until(self.now() + STEP)?;
            // Gates come first, as what was rolled back may have lacked something that one of them holds.
            if !self.open_a_gate() {
                self.sites().into_iter().for_each(|site| self.resume_what_is_unsure(site, &mut resumed));
            }
            let is_last_chance = self.now() > began + LONGEST_RECOVERY;
            if self.last_write.0.max(began) + QUIET <= self.now() || is_last_chance {
                match self.sites().into_iter().try_for_each(|site| self.check_writer(site)) {
                    Ok(()) if self.last_write.0 + QUIET > self.now() => {
                        return Invariant::NeverQuiet.broken(format!("the last write is {}", self.last_write.1));
                    }
                    Ok(()) => {
                        self.check_back_off()?;
                        return self.sites().into_iter().try_for_each(|site| self.check_reader(site));
                    }
                    Err(violation) if is_last_chance => return Err(violation),
                    Err(_) => {}
                }
            }
        }
    }

    /// What waits at a gate causes no requests, and a reader says the same of it as the writer.
    fn check_while_held(&mut self) -> Verdict {
        let began = self.now();
        // A record follows a window that opens every other minute.
        let is_still =
            |record: &Rc<Record>| record.waiting.is_none() || record.settings.gates["windows"][0]["denies"] != true;
        while Some(&self.truth.site(Site::A).records)
            .is_some_and(|all| all.values().any(|it| it.waiting.is_some()) && all.values().all(is_still))
        {
            if self.last_write.0.max(began) + QUIET <= self.now() {
                return self.check_reader(Site::A);
            } else if self.now() > began + LONGEST_RECOVERY {
                return Invariant::NeverQuiet.broken(format!("the last write is {}", self.last_write.1));
            }
            self.run_until(self.now() + STEP)?;
        }
        Ok(())
    }

    /// A person ends each hold, and approves what then still waits, so that every rollout can end. Says whether
    /// any gate was closed.
    fn open_a_gate(&mut self) -> bool {
        let Some(world) = self.reconciler(Site::A).map(|reconciler| reconciler.world()) else { return false };
        let apps = || APPS.into_iter().filter_map(|name| Some((name, &world.apps.get(name)?.record)));
        let unhold_all = world.cluster.controls.hold.as_ref().map(|_| Ask::UnholdAll);
        let unhold = apps().find(|(_, record)| record.controls.hold.is_some()).map(|(name, _)| Ask::Unhold(name));
        // A window that is open now may close again before the change has begun.
        let closes_again = |name: &str| {
            let mut versions = self.truth.site(Site::A).repository.history.iter().filter_map(|it| it.apps.get(name));
            versions.any(|app| app.spec.gate == Gate::OddMinutes)
        };
        let waits = |name: &str, it: &Waiting| it.approval.is_none() && (it.closed.is_some() || closes_again(name));
        let waiting = apps().find(|(name, record)| record.waiting.as_deref().is_some_and(|it| waits(name, it)));
        let approve = waiting.map(|(name, _)| Ask::Approve(name));
        unhold_all.or(unhold).or(approve).map(|ask| self.ask(Site::A, ask)).is_some()
    }

    /// A person resumes each app that may be held without a promise, and tries once more what a fault rolled back.
    fn resume_what_is_unsure(&mut self, site: Site, resumed: &mut Vec<(Site, String)>) {
        let Some(report) = self.reconciler(site).map(|reconciler| reconciler.report()) else { return };
        if self.replicas(site).letter.is_some() {
            return;
        }
        let own = self.truth.site(site);
        let is_promised = |name: &str| own.holds.apps.get(name).is_some_and(|hold| hold.is_promised());
        let unsure = own.holds.apps.iter().filter(|(_, hold)| hold.may_be_held).map(|(name, _)| name.as_str());
        let may_roll_back = |name: &&str| {
            own.repository.history.iter().any(|it| it.apps.get(*name).is_some_and(|app| app.spec.rolls_back))
        };
        let is_restored = |name: &str| own.records.get(name).is_some_and(|record| record.rollback.is_some());
        // A damaged record turns a rollback into a suspension.
        let is_stopped = |app: &AppReport| app.state == State::RolledBack || app.sentence().contains("was damaged");
        let mut restored: Vec<_> = report.apps.iter().filter(|app| is_stopped(app) || is_restored(&app.name)).collect();
        // An app that lacked a Namespace or a kind is tried after those that may bring it.
        let lacks = [Reason::MissingReference, Reason::UnknownKind, Reason::WaitingForApp, Reason::WaitingForKind];
        restored.sort_by_key(|app| app.reason.is_some_and(|reason| lacks.contains(&reason)));
        let restored = restored.into_iter().map(|app| &*app.name).filter(may_roll_back);
        let restored = restored.filter(|name| !resumed.contains(&(site, name.to_string())));
        let Some(name) = unsure.chain(restored).find(|name| !is_promised(name)).map(String::from) else { return };
        // The end of a suspension is no second try, and may lead to a first rollback.
        resumed.extend(is_restored(&name).then(|| (site, name.clone())));
        log!(self, "=== resume {name:?} of {site:?}");
        let known = APPS.into_iter().find(|app| *app == name);
        self.ask(site, known.map_or(Ask::ResumeAll, Ask::Resume));
    }

    /// What the server keeps refusing is tried again, but not often.
    fn check_back_off(&self) -> Verdict {
        let mut recent: Vec<_> =
            self.requests.iter().filter(|(at, _)| at + QUIET > self.now()).map(|it| &it.1).collect();
        recent.sort();
        match recent.chunk_by(|a, b| a == b).find(|tries| tries.len() > MOST_RETRIES) {
            Some(tries) => Invariant::NeverBacksOff.broken(format!("{} was sent {} times", tries[0], tries.len())),
            None => Ok(()),
        }
    }

    fn check_writer(&mut self, site: Site) -> Verdict {
        match self.reconciler(site).map(|reconciler| reconciler.report()) {
            Some(report) => self.truth.check_outcome(site, &report),
            None => Invariant::NoWriter.broken(&self.replicas(site).last_abort),
        }
    }

    /// A window may open or close while the reader is at work. The writer then stores its new verdict, and the two are
    /// compared once more.
    fn check_reader(&mut self, site: Site) -> Verdict {
        let written_at = self.last_write.0;
        match self.compare_with_reader(site) {
            Err(it) if it.invariant == Invariant::ReaderDisagrees && self.last_write.0 != written_at => {
                self.compare_with_reader(site)
            }
            verdict => verdict,
        }
    }

    /// As `trueup status` does it.
    fn compare_with_reader(&mut self, site: Site) -> Verdict {
        let (pid, deadline) = (self.start(site, Role::Observer)?, self.now() + STEP);
        let read: Report = loop {
            self.run_until(self.now() + SECOND / 2)?;
            let Some(process) = self.processes.get(&pid) else {
                return Invariant::ReaderDisagrees.broken(format!("it fails: {}", self.replicas(site).last_abort));
            };
            match process.reconciler.as_ref().filter(|reconciler| reconciler.is_at_rest()) {
                Some(reconciler) => break reconciler.report(),
                None if self.now() > deadline => return Invariant::ReaderDisagrees.broken("it never comes to rest"),
                None => {}
            }
        };
        self.exit(pid, 0);
        self.reconciler(site).map_or(Ok(()), |writer| Truth::check_reader(&writer.report(), &read))
    }
}
