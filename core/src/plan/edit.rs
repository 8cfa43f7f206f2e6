//! Every way in which the plan changes a record.

use std::sync::Arc;

use jiff::Timestamp;

use super::ties::ObjectRelation;
use super::{Desired, World};
use crate::manifest::{Digest, ObjectId};
use crate::record::{Content, HookRun, Obstacle, Outcome, Past, Rollback};
use crate::spec::AppName;
use crate::status::{Kept, Problem};

const HISTORY: usize = 4;

#[derive(Debug)]
pub enum Edit {
    TakeSettings,
    LeftGit(bool),
    /// The same objects, from other inputs.
    Retrace(Arc<Content>),
    /// These are about to be written.
    Track(Vec<(ObjectId, Digest)>),
    /// This content is now the current one. `is_released` if it has no post hooks to run.
    Begin {
        content: Arc<Content>,
        pending: Vec<(ObjectId, Digest)>,
        is_released: bool,
    },
    StartHooks {
        run: HookRun,
        next: Option<Arc<Content>>,
    },
    /// With the release that is now installed.
    EndHooks(Option<Digest>),
    HookDeleted(ObjectId),
    Finished(ObjectId, Outcome),
    Prove,
    RollBack {
        to: Arc<Content>,
        cause: Box<Problem>,
    },
    EndRollback,
    Obstacle(Option<Box<Obstacle>>),
    Keep(Vec<(ObjectId, Option<Kept>)>),
    /// These are gone, or another app's.
    Release {
        objects: Vec<ObjectId>,
        have_moved: bool,
    },
}

impl World {
    pub fn edit(&mut self, name: &AppName, edit: Edit, now: Timestamp) {
        // An urgent edit is saved before anything else is done for the app.
        let has_lost = self.apps.get(name).is_some_and(|app| !app.lost_manifests.is_empty());
        let is_urgent = has_lost || !matches!(edit, Edit::Retrace(_) | Edit::HookDeleted(_));
        if let Edit::Track(pending) | Edit::Begin { pending, .. } = &edit {
            self.track(name, pending);
        }
        let app = self.app_mut(name);
        let record = &mut app.record;
        match edit {
            Edit::TakeSettings => {
                record.settings = app.new_settings.take().map_or_else(|| record.settings.clone(), |settings| *settings);
                record.rollback.take_if(|rollback| rollback.cause.is_some());
            }
            Edit::LeftGit(has_left) => {
                (record.has_left_git, record.obstacle, record.rollback, record.hook_run) = (has_left, None, None, None)
            }
            Edit::Retrace(new) => {
                for content in record.contents_mut().filter(|content| content.digest == new.digest) {
                    let chart = new.chart.clone().map(|chart| crate::record::ChartTrace {
                        release: content.release().unwrap_or(chart.release),
                        ..chart
                    });
                    *content = Arc::new(Content { revision: content.revision.clone(), chart, ..(*new).clone() });
                }
                app.masker = None;
                app.desired = record.last_desired().cloned().map_or(Desired::Content(new), Desired::Content);
            }
            Edit::Track(_) => {}
            Edit::Begin { content, is_released, .. } => {
                if is_released {
                    (record.released, record.hook_run) = (content.release(), None);
                } else {
                    // Something is installed, but until its post hooks end it is neither the old release nor the new.
                    record.released = record.released.map(|_| Digest::default());
                }
                let declared: std::collections::HashSet<_> = content.entries.iter().map(|entry| &entry.id).collect();
                record
                    .inventory
                    .iter_mut()
                    .filter(|(id, _)| declared.contains(id))
                    .for_each(|(_, item)| item.kept = None);
                record.was_damaged &= record.current.is_none();
                (record.current, record.next, record.obstacle) = (Some(content), None, None);
                (record.applied_at, record.is_proven, app.unwell_since) = (Some(now), false, None);
                app.surveys.clear();
                app.drifts.clear();
            }
            Edit::StartHooks { run, next } => (record.hook_run, record.next) = (Some(run), next),
            Edit::EndHooks(released) => (record.released, record.hook_run, record.next) = (released, None, None),
            Edit::HookDeleted(id) => {
                app.surveys.remove(&id);
                record.inventory.entry(id).and_modify(|item| (item.uid, item.withheld_ttl) = (None, None));
            }
            Edit::Finished(id, outcome) => {
                drop(record.inventory.entry(id).and_modify(|item| item.outcome = Some(outcome)))
            }
            Edit::Prove => {
                record.is_proven = true;
                if let (Some(content), None) = (record.current.clone(), &record.rollback) {
                    record.history.retain(|past| past.content.digest != content.digest);
                    record.history.insert(0, Past { content, healthy_at: now });
                    record.history.truncate(HISTORY);
                }
            }
            Edit::RollBack { to, cause } => {
                record.rollback = record.current.clone().map(|from| Rollback { to, from, cause: Some(*cause) });
                record.obstacle = None;
            }
            Edit::EndRollback => record.rollback = None,
            Edit::Obstacle(obstacle) => record.obstacle = obstacle.map(|obstacle| *obstacle),
            Edit::Keep(reasons) => {
                for (id, kept) in reasons {
                    record.inventory.entry(id).and_modify(|item| item.kept = kept);
                }
            }
            Edit::Release { objects, have_moved } => {
                for id in &objects {
                    record.inventory.remove(id);
                    record.warnings.remove(id);
                    app.surveys.remove(id);
                    app.diagnoses.remove(id);
                    app.confirmed.remove(id);
                }
                // The release lives on under another name, so its delete hooks must not run.
                if have_moved && record.has_left_git {
                    record.released = None;
                }
            }
        }
        app.saving.touch(is_urgent, now);
        self.retie(name);
    }

    fn track(&mut self, name: &AppName, pending: &[(ObjectId, Digest)]) {
        for (id, digest) in pending {
            // A finished Job that moves between apps must not run again.
            let item_of = |other: &AppName| self.apps.get(other).filter(|_| other != name)?.record.inventory.get(id);
            let is_finished = |item: &&crate::record::Item| item.applied == Some(*digest) && item.outcome.is_some();
            let finished = self.ties.apps(id, ObjectRelation::Holds).filter_map(item_of).find(is_finished).cloned();
            let app = self.app_mut(name);
            app.surveys.remove(id);
            app.confirmed.remove(id);
            let item = app.record.inventory.entry(id.clone()).or_default();
            match finished {
                Some(finished) => *item = finished,
                None => (item.applied, item.outcome) = (None, None),
            }
            item.kept = None;
        }
    }
}
