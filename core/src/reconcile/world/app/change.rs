//! What git asks of an app, and what its gates have let through.
//!
//! While a gate holds a change back, the app's `desired` state and its settings stay those that last began. So repair,
//! rollout, rollback and pruning go on as if git had not moved.

use std::sync::Arc;

use super::state::{App, Desired, Withheld};
use crate::manifest::Digest;
use crate::record::{Adoption, Content};
use crate::spec::{Gates, Settings};
use crate::status::Attribution;

/// The part of the settings that gates hold back.
fn gated(settings: &Settings) -> Settings {
    Settings { gates: Gates::default(), suspend: false, ..settings.clone() }
}

impl App {
    pub fn asked(&self) -> &Desired {
        self.withheld.as_ref().map_or(&self.desired, |withheld| &withheld.desired)
    }

    pub fn asked_content(&self) -> Option<&Arc<Content>> {
        if let Desired::Content(content) = self.asked() { Some(content) } else { None }
    }

    /// Whether the app has left git, though its removal may still wait at a gate.
    pub fn is_absent_from_git(&self) -> bool {
        self.is_removed() || matches!(self.asked(), Desired::Removed)
    }

    /// Whether git asks for the content that is current.
    pub fn is_current_asked(&self) -> bool {
        self.asked_content().is_some_and(|asked| self.is_current(asked))
    }

    pub fn asked_settings(&self) -> &Settings {
        self.withheld.as_ref().map_or(self.settings(), |withheld| &withheld.settings)
    }

    /// The content that waits at a gate. It comes from the record while git is unread or the app does not render.
    pub fn withheld_content(&self) -> Option<&Arc<Content>> {
        match (&self.withheld, &self.desired) {
            (Some(_), _) => self.asked_content(),
            (None, Desired::Unknown | Desired::Faulty(..)) => self.record.waiting_content(),
            (None, Desired::Content(_) | Desired::Removed) => None,
        }
    }

    /// Whether the rollout of this content has begun, and has not been given up.
    pub fn has_begun(&self, content: &Content) -> bool {
        let record = &self.record;
        let from = record.rollback.as_ref().map(|rollback| &rollback.from);
        !record.has_left_git
            && record.current.iter().chain(&record.next).chain(from).any(|it| it.digest == content.digest)
    }

    pub fn changed_keys(&self) -> Vec<String> {
        self.record.settings.keys_changed_in(self.asked_settings())
    }

    /// Whether git asks for something that has not begun, and so must pass the gates.
    pub fn has_change(&self) -> bool {
        let record = &self.record;
        match self.asked() {
            Desired::Content(content) if !self.has_begun(content) => true,
            // Reverting a change of which nothing was applied does not need to pass the gates.
            Desired::Content(_) => {
                !self.changed_keys().is_empty() && record.before_change != Some(self.change_digest())
            }
            Desired::Removed => {
                !record.has_left_git && (record.last_desired().is_some() || !record.inventory.is_empty())
            }
            // A removed app that returns to git is a change even while faulty, as it would bring back pruned objects.
            Desired::Faulty(..) => record.has_left_git,
            Desired::Unknown => false,
        }
    }

    /// Identifies the change. The digest depends only on git, so it stays the same while the record is updated.
    pub fn change_digest(&self) -> Digest {
        let settings = gated(self.asked_settings());
        match self.asked() {
            Desired::Content(content) => Digest::of(&(content.digest, settings)),
            Desired::Faulty(_, inputs) => *inputs,
            Desired::Removed | Desired::Unknown => {
                Digest::of(&("removal", self.record.last_desired().map(|it| it.digest), settings))
            }
        }
    }

    /// Who has approved the change that git asks for.
    pub fn approval(&self) -> Option<&Attribution> {
        let waiting = self.record.waiting.as_ref()?;
        let is_the_same = || matches!(self.asked(), Desired::Unknown) || waiting.digest == self.change_digest();
        waiting.approval.as_ref().filter(|_| is_the_same())
    }

    /// Whether a reader can tell from the record that this change waits.
    pub fn is_withholding_recorded(&self) -> bool {
        let waiting = self.record.waiting.as_ref();
        self.withheld.is_none() || waiting.is_some_and(|it| it.closed.is_some() && it.digest == self.change_digest())
    }

    /// The objects that its first content would take over from another tool.
    pub fn adoption(&self) -> Option<&Adoption> {
        let content = self.asked_content().or(self.withheld_content())?;
        content.adoption.as_deref().filter(|_| self.record.current.is_none())
    }

    /// Whether the app's install waits at a gate, so that none of its objects should be live.
    pub fn awaits_install(&self) -> bool {
        let record = &self.record;
        let is_on_record =
            matches!(self.desired, Desired::Unknown) && record.waiting.is_some() && record.obstacle.is_none();
        (self.withheld.is_some() || is_on_record) && (record.last_desired().is_none() || record.has_left_git)
    }

    /// Takes in what git asks. With no `settings`, the recorded ones stay.
    pub(in crate::reconcile) fn ask(&mut self, desired: Desired, settings: Option<Settings>) {
        let is_keeping = self.withheld.take().is_some_and(|withheld| !withheld.settings.prune)
            || self.record.waiting.as_ref().is_some_and(|waiting| waiting.keeps_objects);
        // A `prune: false` that still waits at a gate also applies to a removal that follows it.
        let prune = self.record.settings.prune && !is_keeping;
        let settings = match settings {
            Some(settings) => Some(settings.inheriting(prune)),
            None => is_keeping.then(|| Settings { prune, ..self.record.settings.clone() }),
        };
        self.desired = desired;
        self.set_settings(settings);
    }

    /// Puts git's settings on record.
    pub(in crate::reconcile) fn take_settings(&mut self) {
        let Some(new) = self.new_settings.take() else { return };
        let awaits_content = self.desired_content().is_some_and(|content| !self.has_begun(content));
        let record = &mut self.record;
        let old = std::mem::replace(&mut record.settings, *new);
        let begun = record.last_desired().map(|content| Digest::of(&(content.digest, gated(&old))));
        record.before_change =
            record.before_change.or(begun).filter(|_| awaits_content && !record.settings.gates.is_empty());
        // A change of settings ends an automatic rollback, unless only `gates` changed.
        let is_retry = (Settings { gates: record.settings.gates.clone(), ..old }) != record.settings;
        record.rollback.take_if(|rollback| rollback.cause.is_some() && is_retry);
        if record.settings.gates.after.is_none() {
            record.untried = Box::default();
        }
    }

    fn set_settings(&mut self, settings: Option<Settings>) {
        self.new_settings = settings.filter(|settings| *settings != self.record.settings).map(Box::new);
    }

    /// The settings that go into force whatever the gates say.
    fn ungated_settings(&self) -> Settings {
        match self.record.last_desired() {
            Some(_) => self.record.settings.with_controls_of(self.settings()),
            // An app that has applied nothing takes all its settings at once, because they name its generator and
            // tenant.
            None => self.settings().clone(),
        }
    }

    /// Holds back the settings of a gated app that does not render, so that the gates judge them with its content.
    pub(in crate::reconcile) fn postpone_settings(&mut self) {
        let ungated = self.ungated_settings();
        self.set_settings(Some(Settings { prune: ungated.prune && self.settings().prune, ..ungated }));
    }

    pub(in crate::reconcile) fn withhold(&mut self) {
        if self.withheld.is_none() {
            let (desired, settings) = (std::mem::take(&mut self.desired), self.settings().clone());
            self.set_settings(Some(self.ungated_settings()));
            self.withheld = Some(Box::new(Withheld { desired, settings }));
            self.follow_record();
        }
    }

    pub(in crate::reconcile) fn admit(&mut self) {
        if let Some(Withheld { desired, settings }) = self.withheld.take().map(|withheld| *withheld) {
            self.desired = desired;
            self.set_settings(Some(settings));
        }
    }

    /// While a change is withheld, sets `desired` to the content whose rollout last began.
    pub(in crate::reconcile) fn follow_record(&mut self) {
        if self.withheld.is_some() {
            let begun = self.record.last_desired().filter(|_| !self.record.has_left_git);
            self.desired = begun.cloned().map_or(Desired::Unknown, Desired::Content);
        }
    }

    /// The content that git asks for, and the copy of it that is being rolled out or waits on record.
    pub(in crate::reconcile) fn asked_contents_mut(&mut self) -> impl Iterator<Item = &mut Arc<Content>> {
        let asked = self.withheld.as_mut().map_or(&mut self.desired, |withheld| &mut withheld.desired);
        let asked = if let Desired::Content(content) = asked { Some(content) } else { None };
        let waiting = self.record.waiting.iter_mut().flat_map(|waiting| &mut waiting.content);
        asked.into_iter().chain(&mut self.record.current).chain(waiting)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// If one of these changed, an upgrade would void the approvals that records hold.
    #[test]
    fn the_digest_of_a_change_never_changes() {
        let digest = |desired: Desired, settings: Settings| {
            App { desired, new_settings: Some(settings.into()), ..App::default() }.change_digest().to_string()
        };
        let (expect, health, ignore) = serde_json::from_value(json!([
            ["Secret/login"],
            [{"kind": "Widget", "healthy": "true"}],
            [{"kind": "Deployment", "paths": ["/spec/replicas"]}],
        ]))
        .unwrap();
        let with_rules = Settings { expect, health, ignore, ..Settings::default() };
        let digests = [
            digest(Desired::Content(Arc::default()), Settings::default()),
            digest(Desired::Content(Arc::default()), with_rules),
            digest(Desired::Removed, Settings::default()),
        ];
        assert_eq!(
            digests,
            [
                "8c30346b245d00ed9cde0e673b1361ab",
                "5ae2cc0b5bd6d17e9fa60a50a454add8",
                "1dfe401298fc8a6decc6fb64296bf81c"
            ]
        );
    }
}
