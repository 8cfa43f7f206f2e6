//! Moves the clock, and plays a story's actions.

use trueup_core::reconcile::Role;

use super::port::time_at;
use super::state::{Due, SECOND, Simulation, log};
use crate::git::key_of;
use crate::oracle::{Invariant, Verdict};
use crate::story::{Action, Edit, Hand, Site};

/// Many times what the busiest story needs.
const MOST_EVENTS: u64 = 400_000;

impl Simulation {
    pub fn play(&mut self, story: &[Action]) -> Verdict {
        for action in story {
            if !matches!(action, Action::Git(..)) {
                self.commit();
            }
            log!(self, "=== {action:?}");
            self.act(*action)?;
        }
        self.commit();
        Ok(())
    }

    fn commit(&mut self) {
        for site in Site::ALL {
            if self.truth.commit(site) {
                let is_first = self.truth.site(site).repository.history.len() == 1;
                if is_first { self.campaign_at(site, self.now()) } else { self.fetch(site) }
            }
        }
    }

    fn act(&mut self, action: Action) -> Verdict {
        let now = self.now();
        match action {
            Action::Wait(time) => return self.run_until(now + time),
            Action::Git(site, edit) => self.truth.site_mut(site).repository.edit(edit),
            Action::Kubectl(hand, object) => {
                if matches!(hand, Hand::Change | Hand::Delete) {
                    self.expect_repair(&key_of(object));
                }
                self.meddle(hand, &key_of(object));
            }
            Action::Trueup(site, ask) => self.ask(site, ask),
            Action::Inject(site, fault) => self.inject(site, fault),
            Action::Arm(site, aim, skipped, mishap) => self.replicas(site).armed.push((aim, skipped, mishap)),
            Action::Admission(object, webhook, seconds) => {
                self.webhooks.insert(key_of(object), (webhook, now + seconds * SECOND));
            }
            Action::Outage(seconds) => self.begin_outage(seconds),
            Action::Compact => self.compact(),
            Action::Backup => self.backup = Some((self.truth.server.storage.snapshot(), now)),
            Action::Restore | Action::RestoreQuietly => self.restore(action == Action::RestoreQuietly),
        }
        if !matches!(action, Action::Git(_, Edit::Crowd(_))) {
            // Two actions at one moment must not pass for one.
            self.stirred_at = now + u64::from(self.stirred_at >= now);
        }
        Ok(())
    }

    fn set_time(&mut self, now: u64) {
        self.truth.now = now;
        self.truth.server.set_time(time_at(now).wall);
        self.port.set_time(now);
    }

    pub fn run_until(&mut self, end: u64) -> Verdict {
        loop {
            let controllers =
                self.controllers.next_due().map(|at| at.duration_since(time_at(0).wall).as_millis() as u64);
            let agenda = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let Some(at) = controllers.into_iter().chain(agenda).min().filter(|at| *at <= end) else {
                self.set_time(end);
                return Ok(());
            };
            self.set_time(at.max(self.now()));
            self.events += 1;
            if self.events > MOST_EVENTS {
                return Invariant::Spins.broken(format!("{MOST_EVENTS} events took only {at} ms"));
            }
            if controllers == Some(at) {
                self.controllers.run_due(&mut self.truth.server);
                self.spread_changes(None);
            } else {
                let (_, due) = self.agenda.pop_first().unwrap();
                self.take_due(due)?;
            }
        }
    }

    fn take_due(&mut self, due: Due) -> Verdict {
        match due {
            Due::Process(pid, input) => self.take_input(pid, input)?,
            Due::Arrival(flight) => self.arrive(flight)?,
            Due::Campaign(site) if self.campaign(site) => _ = self.start(site, Role::Writer)?,
            Due::Campaign(_) => {}
            Due::Fetch(site) => self.fetch(site),
            Due::GiveUp(site, name) => self.end_request(site, &name, None),
            Due::Repair(site, app, key, drifted_at) => self.check_repair(site, &app, &key, drifted_at)?,
        }
        Ok(())
    }
}
