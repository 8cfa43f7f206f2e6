//! What people ask of the holder of the Lease, and what the cluster's own record says.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{App, World};
use crate::record::{Obstacle, Outcome, Request, Rollback};
use crate::spec::{AppName, unknown_name};
use crate::status::{Problem, Reason, State, list, short_revision};

fn has_failed_hook(app: &App) -> bool {
    let hooks = app.record.contents().flat_map(|content| &content.entries).filter(|entry| entry.hook().is_some());
    let mut items = hooks.filter_map(|entry| app.record.inventory.get(&entry.id));
    app.record.hook_run.is_some() && items.any(|item| matches!(item.outcome, Some(Outcome::Failed { .. })))
}

fn resume(app: &mut App) {
    if has_failed_hook(app) {
        app.record.hook_run = None;
    }
    app.record.is_suspended = false;
    app.checks.clear();
    if app.record.rollback.take().is_some() {
        let problem =
            Problem::new(Reason::NotReady, "its rollback has ended, and the next sync applies what git asks for");
        app.record.obstacle = Some(Obstacle { state: State::Progressing, problem, is_final: false });
    }
}

fn roll_back(app: &mut App, to: Option<&str>) -> Result<(), String> {
    let record = &mut app.record;
    let known = list(record.history.iter().map(|past| short_revision(&past.content.revision)));
    let past = match to {
        None => record.previous().ok_or_else(|| format!("{} has no earlier Healthy revision to restore", app.name))?,
        Some(revision) => {
            let found =
                record.history.iter().find(|past| revision.len() >= 4 && past.content.revision.starts_with(revision));
            found.ok_or_else(|| format!("{} has no Healthy revision {revision}; it has: {known}", app.name))?
        }
    };
    let from = record
        .last_desired()
        .filter(|_| !record.has_left_git)
        .ok_or_else(|| format!("{} has left git; restore it there", app.name))?;
    if record.is_suspended || record.settings.suspend {
        return Err(format!("{} is suspended; resume it first", app.name));
    }
    record.rollback = Some(Rollback { to: past.content.clone(), from: from.clone(), cause: None });
    (record.obstacle, record.next, record.hook_run) = (None, None, None);
    Ok(())
}

fn confirm(app: &mut App) {
    if app.is_removed() && has_failed_hook(app) {
        (app.record.released, app.record.hook_run) = (None, None);
    }
    let listed = app.record.inventory.iter().filter_map(|(id, item)| Some((id, item.kept.as_ref()?)));
    app.confirmed
        .extend(listed.filter(|(_, kept)| kept.yields_to_confirmation()).map(|(id, kept)| (id.clone(), kept.reason())));
    app.surveys.clear();
}

impl World {
    pub fn carry_out(&mut self, request: &Request, now: Timestamp) -> Result<(), String> {
        let names: Vec<AppName> = match request.app() {
            Some(name) if self.apps.contains_key(name) => vec![name.clone()],
            Some(name) => return Err(unknown_name("app", name, self.apps.keys().map(|name| &**name))),
            None => self.apps.keys().cloned().collect(),
        };
        match request {
            Request::Suspend { app: None } => self.cluster.is_suspended = true,
            Request::Resume { app: None } => self.cluster.is_suspended = false,
            Request::Rollback { .. } if self.cluster.is_suspended => {
                return Err("the whole cluster is suspended; `trueup resume --all` comes first".into());
            }
            Request::Promote { revision } => self.cluster.promoted = Some(revision.clone()),
            _ => {}
        }
        for name in names {
            let app = self.app_mut(&name);
            match request {
                Request::Suspend { app: Some(_) } => app.record.is_suspended = true,
                Request::Resume { app: Some(_) } => resume(app),
                Request::Rollback { to, .. } => roll_back(app, to.as_deref())?,
                Request::Forget { .. } if app.is_removed() => app.is_forgotten = true,
                Request::Forget { .. } => {
                    return Err(format!(
                        "{name} is still in git; remove it there with `prune: false` set first, then forget it"
                    ));
                }
                Request::Prune { .. } => confirm(app),
                _ => {}
            }
            if request.app().is_some() {
                app.saving.touch(true, now);
            }
            (app.is_at_rest, app.is_judged, app.changed_at) = (false, false, now);
            self.retie(&name);
        }
        (self.changes.news, self.changes.interests, self.changes.report) = (true, true, true);
        Ok(())
    }

    /// For a `prune --yes` with no daemon, which should neither repair other things nor wait for their health.
    pub fn leave_alone_all_but_prunings(&mut self) {
        self.apps.values_mut().for_each(|app| app.is_passive |= app.confirmed.is_empty());
        self.timeout = Some(std::time::Duration::ZERO)
            .filter(|_| self.apps.values().all(|app| app.is_passive || !app.is_removed()));
    }

    /// Whether all that `request` changed is stored and, for a deletion, done.
    pub fn has_carried_out(&self, request: &Request) -> bool {
        let mut apps = self.apps.values().filter(|app| request.app().is_none_or(|name| *name == app.name));
        apps.all(|app| {
            let is_done = |id| app.record.inventory.get(id).is_none_or(|item| item.kept.is_some()) && app.is_at_rest;
            !app.saving.is_urgent()
                && !app.is_forgotten
                && (app.confirmed.keys().all(is_done) || !matches!(request, Request::Prune { .. }))
        })
    }

    /// Notes which apps a commit has, and marks them abandoned if it has none of those on record.
    pub fn note_apps_in_git(&mut self, in_git: &BTreeSet<AppName>) {
        let is_new = |name: &&AppName| match self.apps.get(*name) {
            Some(app) => self.arrivals.contains(*name) && app.record.current.is_none() && app.record.obstacle.is_none(),
            None => true,
        };
        self.arrivals = in_git.iter().filter(is_new).cloned().collect();
        let recorded = self.apps.values().filter(|app| !app.record.has_left_git && !app.record.inventory.is_empty());
        if !recorded.clone().any(|app| in_git.contains(&app.name)) {
            let names: Vec<AppName> = recorded.map(|app| app.name.clone()).collect();
            self.cluster.abandoned.extend(names);
        }
        self.cluster.abandoned.retain(|name| !in_git.contains(name) && self.apps.contains_key(name));
    }

    /// Records `revision` once every app has accounted for it, and as proved once all that changed since the last is Healthy.
    pub fn note_revision(&mut self, revision: &str) {
        let apps = || self.apps.values();
        let is_noted = [&self.cluster.proved, &self.cluster.revision].iter().all(|it| it.as_deref() == Some(revision));
        if is_noted
            || self.role != super::Role::Writer
            || !apps().all(|app| app.is_acknowledged && !app.is_passive)
            || !self.changes.apps.is_empty()
        {
            return;
        }
        let is_new = self.cluster.revision.as_deref() != Some(revision);
        let is_changed = |app: &App| {
            let is_this_commits =
                is_new && app.record.current.as_ref().is_some_and(|content| content.revision == revision);
            !app.is_removed() && (!app.is_up_to_date() || !app.record.is_proven || is_this_commits)
        };
        let changed: Vec<AppName> = apps().filter(|app| is_changed(app)).map(|app| app.name.clone()).collect();
        self.cluster.revision = Some(revision.into());
        self.changes.report |= is_new;
        self.cluster.promoted.take_if(|promoted| promoted == revision);
        if self.cluster.proved.as_deref() == Some(revision) {
            return;
        }
        self.cluster.unproved.extend(changed);
        if self
            .cluster
            .unproved
            .iter()
            .filter_map(|name| self.apps.get(name))
            .all(|app| app.is_removed() || app.is_dependable())
        {
            self.cluster.unproved.clear();
            self.cluster.proved = Some(revision.into());
        }
    }
}
