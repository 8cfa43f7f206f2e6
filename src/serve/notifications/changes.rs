//! Compares the board with what has been notified already, to find what to send. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trueup_core::spec::{AppName, NotifyEvent, PullRequest, is_commit_id};
use trueup_core::status::{AppReport, Board, Duty, Report, State, short_revision, spoken_time};

use crate::serve::{is_authoritative, is_in_trouble};

/// Forges limit the number of statuses on a commit, and the first few causes are enough.
const MAX_CAUSES: usize = 5;

#[derive(Debug, Default)]
pub struct Updates {
    pub changes: Vec<Change>,
    pub statuses: Vec<CommitStatus>,
}

/// What has happened to an app.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub cluster: String,
    pub events: Vec<NotifyEvent>,
    #[serde(flatten)]
    pub app: Arc<AppReport>,
}

/// Its variants' names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The clusters that this replica has begun to speak for. Each is read only after [`Self::resume`].
    pub fn newly_driven(&mut self, board: &Board) -> Vec<String> {
        // A standby forgets what it has sent, because another replica may send more meanwhile. An outage does not cause
        // that.
        self.clusters
            .retain(|name, _| board.clusters.get(name).is_some_and(|view| !matches!(view.duty, Duty::StandingBy(_))));
        let driven = board.clusters.iter().filter(|(_, view)| is_authoritative(view)).map(|(name, _)| name);
        driven.filter(|name| !self.clusters.contains_key(*name)).cloned().collect()
    }

    /// Goes on from what the last holder of the Lease has stored.
    pub fn resume(&mut self, cluster: String, notified: Notified) {
        self.clusters.insert(cluster, notified);
    }

    pub fn notified(&self, cluster: &str) -> Option<&Notified> {
        self.clusters.get(cluster)
    }

    pub fn read(&mut self, board: &Board) -> Updates {
        let mut updates = Updates::default();
        for (cluster, view) in board.clusters.iter().filter(|(_, view)| is_authoritative(view)) {
            let Some(notified) = self.clusters.get_mut(cluster) else { continue };
            if !Arc::ptr_eq(&notified.report, &view.report) {
                notified.report = view.report.clone();
                updates.changes.extend(notified.changed_apps(cluster));
                updates.statuses.extend(notified.preview_statuses(cluster));
            }
            if !view.is_between_commits {
                updates.statuses.extend(notified.superseded_status(cluster));
                updates.statuses.extend(notified.changed_status(cluster));
            }
            let refusal = view.refusal.as_ref().map(|refusal| (refusal.commit.clone(), refusal.why.clone()));
            if notified.refusal != refusal {
                notified.refusal = refusal;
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

/// What has been told of one cluster. It is stored as JSON, so fields may be added and never renamed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notified {
    #[serde(skip)]
    report: Arc<Report>,
    /// None until the apps have been seen once. What was Healthy by then is no news.
    apps: Option<BTreeMap<AppName, NotifiedApp>>,
    status: Option<NotifiedStatus>,
    /// The apps that have had a change waiting under the commit of `status`.
    held: BTreeSet<AppName>,
    /// The commit and outcome that were last sent for each.
    previews: BTreeMap<AppName, (String, Outcome)>,
    /// The commit, and why.
    refusal: Option<(String, String)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct NotifiedApp {
    /// The [`live_version`] on which it was last seen Healthy.
    healthy: Option<Box<str>>,
    trouble: Option<Box<Trouble>>,
    /// The digest of the change that waits.
    waiting: Option<Box<str>>,
}

/// The failures that were notified for an app. They are kept until it recovers, so a pod that flaps between two reasons
/// causes only two notifications.
#[derive(Default, Serialize, Deserialize)]
struct Trouble {
    version: Option<Box<str>>,
    verdicts: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct NotifiedStatus {
    commit: String,
    outcome: Outcome,
    /// Each is an app and its reason.
    causes: Vec<String>,
}

/// The commit alone would miss a change that a followed source or a variable has made.
fn live_version(app: &AppReport) -> Option<Box<str>> {
    Some(format!("{} {}", short_revision(app.revision.as_ref()?), short_revision(&app.content.to_string())).into())
}

impl NotifiedApp {
    fn events(&mut self, app: &AppReport, is_first_look: bool) -> Vec<NotifyEvent> {
        let mut events = Vec::new();
        if is_in_trouble(app) && self.trouble.get_or_insert_default().record(app) {
            events.push(NotifyEvent::Failed);
        } else if app.state.is_well() && self.trouble.take().is_some() {
            events.push(NotifyEvent::Recovered);
        }
        if app.state.claims_health() && live_version(app) != self.healthy {
            self.healthy = live_version(app);
            events.extend((!is_first_look).then_some(NotifyEvent::Deployed));
            events.extend((!is_first_look && !app.moved.is_empty()).then_some(NotifyEvent::Updated));
        }
        let waiting = app.held.as_ref().map(|held| short_revision(&held.digest));
        // A change is absent from the report for a moment while its gates are checked again.
        if waiting != self.waiting.as_deref() && (waiting.is_some() || app.state == State::Healthy) {
            self.waiting = waiting.map(Into::into);
            events.extend(waiting.map(|_| NotifyEvent::Held));
        }
        events
    }
}

impl Notified {
    fn changed_apps(&mut self, cluster: &str) -> Vec<Change> {
        let (is_first_look, report) = (self.apps.is_none(), &self.report);
        let apps = self.apps.get_or_insert_default();
        apps.retain(|name, _| report.app(name).is_some());
        let change = |app: &Arc<AppReport>| {
            let events = apps.entry(app.name.clone()).or_default().events(app, is_first_look);
            (!events.is_empty()).then(|| Change { cluster: cluster.into(), events, app: app.clone() })
        };
        report.apps.iter().filter_map(change).collect()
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
        let cause = worst
            .or(held)
            .map(|app| format!("{} {}", app.name, app.reason.map(|it| it.to_string()).unwrap_or_default()));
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
        if self.version != live_version(app) {
            *self = Self { version: live_version(app), verdicts: Vec::new() };
        }
        let verdict = app.verdict();
        let is_new = !self.verdicts.contains(&verdict);
        if is_new {
            self.verdicts.push(verdict);
        }
        is_new
    }
}
