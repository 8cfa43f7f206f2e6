//! Compares the board with what has been notified already, to find what to send. Pure.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use trueup_core::spec::{AppName, PullRequest, is_commit_id};
use trueup_core::status::{AppReport, Board, Duty, Reason, Refusal, Report, State, short_revision, spoken_time};

use crate::serve::{is_authoritative, is_in_trouble};

/// Forges limit the number of statuses on a commit, and the first few causes are enough.
const MAX_CAUSES: usize = 5;

#[derive(Debug, Default)]
pub struct Updates {
    pub changes: Vec<Change>,
    pub statuses: Vec<CommitStatus>,
}

/// An app has failed, has recovered, or is Healthy with pins that have moved.
#[derive(Debug, Serialize)]
pub struct Change {
    pub cluster: String,
    #[serde(flatten)]
    pub app: Arc<AppReport>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Pending,
    /// Some of it waits at a gate, and nothing has failed.
    Held,
    Success,
    Failure,
    /// A newer commit came before this one had a verdict.
    Superseded,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommitStatus {
    pub cluster: String,
    pub commit: String,
    pub outcome: Outcome,
    pub description: String,
    /// For a preview, whose commit is in that repository. Its `cluster` ends with the app's name.
    pub pull_request: Option<PullRequest>,
}

#[derive(Default)]
pub struct ChangeDetector {
    clusters: HashMap<String, Notified>,
}

impl ChangeDetector {
    pub fn read(&mut self, board: &Board) -> Updates {
        // A standby forgets what it has sent, because another replica may send more meanwhile. An outage does not cause
        // that.
        self.clusters
            .retain(|name, _| board.clusters.get(name).is_some_and(|view| !matches!(view.duty, Duty::StandingBy(_))));
        let mut updates = Updates::default();
        for (cluster, view) in board.clusters.iter().filter(|(_, view)| is_authoritative(view)) {
            let notified = self.clusters.entry(cluster.clone()).or_default();
            if !Arc::ptr_eq(&notified.report, &view.report) {
                notified.report = view.report.clone();
                updates
                    .changes
                    .extend(notified.changed_apps().into_iter().map(|app| Change { cluster: cluster.clone(), app }));
                updates.statuses.extend(notified.preview_statuses(cluster));
            }
            if !view.is_between_commits {
                updates.statuses.extend(notified.superseded_status(cluster));
                updates.statuses.extend(notified.changed_status(cluster));
            }
            if notified.refusal != view.refusal {
                notified.refusal.clone_from(&view.refusal);
                let refused = view.refusal.iter().filter(|refusal| is_commit_id(&refusal.commit));
                updates.statuses.extend(refused.map(|refusal| CommitStatus {
                    cluster: cluster.clone(),
                    commit: refusal.commit.clone(),
                    outcome: Outcome::Failure,
                    description: format!("refused: {}", refusal.why),
                    pull_request: None,
                }));
            }
        }
        updates
    }
}

#[derive(Default)]
struct Notified {
    report: Arc<Report>,
    troubles: HashMap<AppName, Trouble>,
    /// The revision on which each app was last seen Healthy.
    healthy: HashMap<AppName, Option<String>>,
    status: Option<NotifiedStatus>,
    /// The apps that have had a change waiting under the commit of `status`.
    held: HashSet<AppName>,
    /// The commit and outcome that were last sent for each.
    previews: HashMap<AppName, (String, Outcome)>,
    refusal: Option<Refusal>,
}

/// The failures that were notified for an app. They are kept until it recovers, so a pod that flaps between two reasons
/// causes only two notifications.
#[derive(Default)]
struct Trouble {
    revision: Option<String>,
    verdicts: Vec<(State, Option<Reason>)>,
}

struct NotifiedStatus {
    commit: String,
    outcome: Outcome,
    causes: Vec<(AppName, Option<Reason>)>,
}

impl Notified {
    fn changed_apps(&mut self) -> Vec<Arc<AppReport>> {
        let mut earlier = std::mem::take(&mut self.troubles);
        let mut changed = Vec::new();
        let report = self.report.clone();
        self.healthy.retain(|name, _| report.apps.binary_search_by(|app| app.name.cmp(name)).is_ok());
        for app in &report.apps {
            let mut trouble = earlier.remove(&app.name);
            let has_changed = if is_in_trouble(app) {
                trouble.get_or_insert_default().record(app)
            } else {
                app.state.is_well() && trouble.take().is_some()
            };
            if self.has_moved_pins(app) || has_changed {
                changed.push(app.clone());
            }
            self.troubles.extend(trouble.map(|trouble| (app.name.clone(), trouble)));
        }
        changed
    }

    /// Whether the app has just become Healthy on a revision that moves pins. No person need have made that commit.
    fn has_moved_pins(&mut self, app: &AppReport) -> bool {
        let is_new = |known: &Option<String>| *known != app.revision;
        match self.healthy.get(&app.name) {
            known if app.state.claims_health() && known.is_none_or(is_new) => {
                self.healthy.insert(app.name.clone(), app.revision.clone()).is_some() && !app.moved.is_empty()
            }
            _ => false,
        }
    }

    fn superseded_status(&mut self, cluster: &str) -> Option<CommitStatus> {
        let successor = self.report.revision.as_ref().filter(|revision| is_commit_id(revision))?;
        let earlier = self
            .status
            .take_if(|it| it.commit != *successor && matches!(it.outcome, Outcome::Pending | Outcome::Held))?;
        let description = format!("superseded by {}", short_revision(successor));
        Some(CommitStatus {
            cluster: cluster.into(),
            commit: earlier.commit,
            outcome: Outcome::Superseded,
            description,
            pull_request: None,
        })
    }

    fn changed_status(&mut self, cluster: &str) -> Option<CommitStatus> {
        let commit = self.report.revision.clone().filter(|revision| is_commit_id(revision))?;
        let own = Report {
            apps: self.report.apps.iter().filter(|app| !app.is_tenant()).cloned().collect(),
            ..Report::default()
        };
        if self.status.as_ref().is_none_or(|notified| notified.commit != commit) {
            self.held.clear();
        }
        self.held.extend(own.apps.iter().filter(|app| app.held.is_some()).map(|app| app.name.clone()));
        let worst = own.apps.iter().filter(|app| is_in_trouble(app)).min_by_key(|app| app.state);
        let held = own
            .apps
            .iter()
            .filter(|app| app.state == State::Held)
            .min_by_key(|app| app.held.as_ref().map(|it| it.since));
        let cause = worst.or(held).map(|app| (app.name.clone(), app.reason));
        let outcome = match (worst, held) {
            (Some(_), _) => Outcome::Failure,
            (None, Some(_)) => Outcome::Held,
            (None, None) if own.is_well() => Outcome::Success,
            (None, None) => Outcome::Pending,
        };
        match self.status.as_mut().filter(|notified| notified.commit == commit) {
            // A commit that has succeeded or failed does not go back to pending when a pod restarts.
            Some(notified) if outcome == Outcome::Pending && notified.outcome != Outcome::Held => return None,
            // What waits then is not the commit's, but a followed source's or a variable's.
            Some(notified) if outcome == Outcome::Held && notified.outcome == Outcome::Success => return None,
            Some(notified) if notified.outcome == outcome => {
                let has_room = notified.causes.len() < MAX_CAUSES;
                let cause = cause.filter(|cause| has_room && !notified.causes.contains(cause))?;
                notified.causes.push(cause);
            }
            Some(notified) => (notified.outcome, notified.causes) = (outcome, Vec::from_iter(cause)),
            None => {
                self.status = Some(NotifiedStatus { commit: commit.clone(), outcome, causes: Vec::from_iter(cause) })
            }
        }
        let description = match worst.or(held) {
            Some(app) => format!("{} is {}", app.name, describe(app)),
            None => [own.tally()].into_iter().chain(self.approvals(&own, &commit)).collect::<Vec<_>>().join("; "),
        };
        Some(CommitStatus { cluster: cluster.to_owned(), commit, outcome, description, pull_request: None })
    }

    /// Who let this commit's changes through, and those that have waited under it.
    fn approvals(&self, own: &Report, commit: &str) -> Vec<String> {
        let apps =
            own.apps.iter().filter(|app| app.revision.as_deref() == Some(commit) || self.held.contains(&app.name));
        apps.filter_map(|app| Some(format!("{} approved by {}", app.name, app.approval.as_ref()?.who()))).collect()
    }

    /// One for each preview whose commit or verdict has changed.
    fn preview_statuses(&mut self, cluster: &str) -> Vec<CommitStatus> {
        let mut earlier = std::mem::take(&mut self.previews);
        let mut statuses = Vec::new();
        for app in &self.report.apps {
            let Some(pull_request) = app.generator.as_ref().and_then(|it| it.pull_request.clone()) else { continue };
            let outcome = match app.state {
                State::Healthy => Outcome::Success,
                State::Held => Outcome::Held,
                _ if is_in_trouble(app) => Outcome::Failure,
                _ => Outcome::Pending,
            };
            let (commit, last) = (pull_request.commit.clone(), earlier.remove(&app.name));
            let stands = |(known, verdict): &(String, Outcome)| {
                *known == commit && [*verdict, Outcome::Pending].contains(&outcome)
            };
            let notified = last.filter(stands).unwrap_or_else(|| {
                let (cluster, description) = (format!("{cluster}/{}", app.name), describe(app));
                statuses.push(CommitStatus {
                    cluster,
                    commit: commit.clone(),
                    outcome,
                    description,
                    pull_request: Some(pull_request),
                });
                (commit, outcome)
            });
            self.previews.insert(app.name.clone(), notified);
        }
        statuses
    }
}

fn describe(app: &AppReport) -> String {
    let held = app.held.as_ref().filter(|_| app.state == State::Held);
    let since = held.map(|held| format!(" since {}", spoken_time(held.since))).unwrap_or_default();
    format!("{}{since}: {}", app.verdict(), app.sentence())
}

impl Trouble {
    /// Records the app's state and reason, and gives whether they are new for its revision.
    fn record(&mut self, app: &AppReport) -> bool {
        if self.revision != app.revision {
            *self = Self { revision: app.revision.clone(), verdicts: Vec::new() };
        }
        let verdict = (app.state, app.reason);
        let is_new = !self.verdicts.contains(&verdict);
        if is_new {
            self.verdicts.push(verdict);
        }
        is_new
    }
}
