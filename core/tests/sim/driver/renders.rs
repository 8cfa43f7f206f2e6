//! Hands commits to a reconciler, and answers its examinations and renders, as `src/engine/rendering.rs` does.

use std::rc::Rc;
use std::sync::Arc;

use trueup_core::manifest::Digest;
use trueup_core::reconcile::{
    self, CommitChanges, Earlier, Event, Examination, Examined, Freshness, Generators, RenderRequest, Rendered,
    Unrendered,
};
use trueup_core::record::Content;
use trueup_core::status::{Problem, Reason};

use super::state::{Due, Input, Pid, SECOND, Simulation, log};
use crate::git::{Commit, TEAM};
use crate::story::Site;

const SLOW_RENDER: u64 = 20 * SECOND;
const SLOW_EXAMINATION: u64 = SECOND;

/// `listed` is how many of the team's apps are known, if not all are.
fn offer_of(commit: &Commit, listed: Option<u8>) -> reconcile::Commit {
    let generated =
        commit.apps.iter().filter_map(|(name, app)| Some((name.as_str().into(), *app.settings().generated?)));
    let generators = Generators {
        all: [TEAM.into()].into(),
        unknown: listed.map(|_| TEAM.into()).into_iter().collect(),
        apps: generated.take(listed.map_or(usize::MAX, usize::from)).collect(),
        ..Generators::default()
    };
    let own = commit.apps.iter().filter(|(_, app)| !app.spec.is_teams).map(|(name, _)| name.as_str().into());
    reconcile::Commit {
        revision: commit.revision.clone(),
        cluster: "lab".into(),
        apps: Arc::new(own.chain(generators.apps.keys().cloned()).collect()),
        generators: Arc::new(generators),
        ..reconcile::Commit::default()
    }
}

fn changes_between(earlier: &Commit, later: &Commit) -> CommitChanges {
    let changed = later.apps.iter().filter(|(name, app)| earlier.apps.get(*name).is_none_or(|it| it.spec != app.spec));
    CommitChanges { specs: changed.map(|(name, _)| name.as_str().into()).collect(), ..CommitChanges::default() }
}

impl Simulation {
    /// Each of the installation's writers gets the newest commit, unless git is away.
    pub fn fetch(&mut self, site: Site) {
        let away_until = self.replicas(site).git_away_until;
        if away_until > self.now() {
            return self.schedule(away_until, Due::Fetch(site));
        }
        let Some(pid) = self.writer(site).filter(|pid| self.processes[pid].reconciler.is_some()) else { return };
        let frozen_until = self.process(pid).frozen_until;
        if frozen_until > self.now() {
            return self.schedule(frozen_until, Due::Fetch(site));
        }
        let commit = self.truth.site(site).repository.history.last().unwrap().clone();
        let (listed, until) = self.replicas(site).team_away;
        let listed = (until > self.now()).then_some(listed);
        let is_same_list = std::mem::replace(&mut self.process(pid).team_listed, listed) == listed;
        if is_same_list && self.process(pid).knowledge.commit.as_ref().is_some_and(|known| known.index == commit.index)
        {
            return;
        }
        log!(self, "{site:?}{pid} is given {}", commit.revision);
        let changes = self.process(pid).knowledge.commit.as_ref().map(|known| changes_between(known, &commit));
        let offer = reconcile::Commit { changes, ..offer_of(&commit, listed) };
        Rc::make_mut(&mut self.process(pid).knowledge).take_commit(commit);
        self.process(pid).given_at = self.now();
        self.handle(pid, Event::Commit(offer));
        self.audit_soon(pid);
    }

    pub fn examine(&mut self, pid: Pid, examination: Examination) {
        let commit = self.process(pid).knowledge.commit.clone().unwrap();
        let (mut apps, mut fresh) = (Vec::new(), Vec::new());
        for known in examination.apps.into_iter().filter(|known| known.is_due) {
            let app = &commit.apps[&*known.name];
            let content = known.content.filter(|content| content.trace.inputs == app.content.trace.inputs);
            fresh.extend(content.as_ref().map(|_| known.name.to_string()));
            match content {
                Some(_) if known.settings == Some(Digest::of(&app.settings())) => {}
                Some(content) => apps.push((known.name, Freshness::Fresh(content, Box::new(app.settings())))),
                None => apps.push((known.name, Freshness::Stale { unless_moved: None, is_remote: false })),
            }
        }
        let event = Event::Examined(Examined { variables: Digest::default(), apps });
        let site = self.process(pid).knowledge.site;
        let is_slow = self.replicas(site).slow_renders_until > self.now();
        let at = self.soon() + if is_slow { SLOW_EXAMINATION } else { 0 };
        self.tell(pid, at, Input::Rendered(Box::new(event), commit, fresh));
    }

    pub fn render(&mut self, pid: Pid, request: RenderRequest) {
        let (now, site) = (self.now(), self.process(pid).knowledge.site);
        let commit = self.process(pid).examined.clone().unwrap();
        let (app, replicas) = (&commit.apps[&*request.app], &self.replicas[site as usize]);
        let passing =
            (replicas.failing_renders_until > now).then(|| Problem::new(Reason::FetchFailed, "a source is away"));
        let delay = if replicas.slow_renders_until > now { SLOW_RENDER } else { self.rng.u64(..5 * self.latency) };
        let delay = if app.spec.is_teams { delay.max(replicas.slow_team_until.saturating_sub(now)) } else { delay };
        let mut content = Content { revision: commit.revision.clone(), ..app.content.clone() };
        if let Some(chart) = &mut content.chart {
            let is_upgrade =
                |it: &Earlier| it.content.chart.as_ref().is_some_and(|old| it.is_released || old.is_upgrade);
            let mut charts = request.earlier.iter().filter_map(|it| it.content.chart.as_ref());
            let same = charts.find(|old| old.inputs == chart.inputs);
            chart.is_upgrade = same.map_or_else(|| request.earlier.iter().any(is_upgrade), |old| old.is_upgrade);
        }
        let inputs = content.trace.inputs;
        let result =
            passing.or(app.fault()).map_or(Ok(Arc::new(content)), |problem| Err(Unrendered { problem, inputs }));
        let given = Vec::from_iter(result.is_ok().then(|| request.app.to_string()));
        let rendered = Rendered { app: request.app, serial: request.serial, result, settings: Some(app.settings()) };
        self.tell(pid, now + delay, Input::Rendered(Box::new(Event::Rendered(rendered)), commit, given));
    }

    pub fn take_rendered(&mut self, pid: Pid, event: Event, commit: Rc<Commit>, apps: &[String]) {
        match &event {
            Event::Rendered(rendered) if self.process(pid).cancelled_renders.remove(&rendered.serial) => return,
            Event::Rendered(it) => {
                log!(self, "{pid} has rendered {} at {}: {}", it.app, commit.revision, it.result.is_ok())
            }
            _ => self.process(pid).examined = Some(commit.clone()),
        }
        let knowledge = Rc::make_mut(&mut self.process(pid).knowledge);
        apps.iter().for_each(|app| knowledge.take_render(&commit, app));
        self.handle(pid, event);
        self.audit_soon(pid);
    }
}
