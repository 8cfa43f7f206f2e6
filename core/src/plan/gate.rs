//! What must hold before new content is looked at: no cycle, `requires`, and `needs`.

use std::time::Duration;

use super::decide::{Hold, Planner};
use super::{App, Catalog, World};
use crate::health::later;
use crate::spec::{Range, Requires, parse_version};
use crate::status::{Problem, Reason, list};

impl World {
    pub fn cycle_problem(&self, app: &App) -> Option<Problem> {
        let message = format!("its `needs` lead back to it: {}", self.cycle(&app.name)?.join(" → "));
        Some(
            Problem::new(Reason::DependencyCycle, message)
                .with_hint("remove one of them; Namespaces and CRDs are awaited with no `needs`"),
        )
    }
}

fn unmet(requires: &Requires, catalog: &Catalog, distributions: &[String]) -> Option<String> {
    // Vendors mark their builds as pre-releases, which a range would otherwise pass over.
    let version = catalog.version.split(['-', '+']).next().and_then(parse_version);
    let allows = |range: &&String| {
        Range::parse(range).is_ok_and(|range| version.as_ref().is_some_and(|version| range.allows(version)))
    };
    if let Some(range) = requires.kubernetes.as_ref().filter(|range| !allows(range)) {
        return Some(format!("it requires Kubernetes {range}, but the cluster runs {}", catalog.version));
    }
    let is_found = |wanted: &String| distributions.contains(&wanted.to_lowercase());
    if !requires.distribution.is_empty() && !requires.distribution.iter().any(is_found) {
        return Some(format!(
            "it requires the distribution {}, but the cluster is {}",
            requires.distribution.join(" or "),
            distributions.join(" and ")
        ));
    }
    let served = if requires.apis.is_empty() { Default::default() } else { catalog.apis() };
    let missing: Vec<_> = requires.apis.iter().filter(|api| !served.contains(*api)).collect();
    (!missing.is_empty()).then(|| format!("it requires the API {}, which the cluster does not serve", list(missing)))
}

impl<'a> Planner<'a> {
    pub fn gate(&mut self) -> Option<Hold> {
        let (world, requires) = (self.world, &self.app.settings().requires);
        if !self.app.settings().needs.is_empty() {
            self.decision.follows_news = true;
            if let Some(problem) = world.cycle_problem(self.app) {
                return Some(Hold::blocked(problem, true));
            }
        }
        self.decision.wants_distribution = !requires.distribution.is_empty();
        if self.decision.wants_distribution && world.distributions.is_none() {
            self.is_undecided = true;
            return Some(Hold::working("the cluster's distribution is being read"));
        }
        let message = unmet(requires, &world.catalog, world.distributions.as_deref().unwrap_or_default())?;
        if self.decision.wants_distribution {
            self.reached(later(self.now, Duration::from_secs(60)));
        }
        let problem = Problem::new(Reason::RequirementNotMet, message)
            .with_hint("leave the app out of this cluster's `apps`, or correct `requires`");
        Some(Hold::blocked(problem, true))
    }

    /// The needed app that is furthest from Healthy; an `Err` is one that the cluster has no record of.
    fn unmet_need(&self, app: &'a App) -> Option<Result<&'a App, &'a str>> {
        let needs = app.settings().needs.iter().map(|name| self.world.apps.get(name).map(|app| &**app).ok_or(&**name));
        needs.filter(|need| !need.is_ok_and(App::is_dependable)).min_by_key(|need| need.ok().and_then(App::state))
    }

    /// What is recorded says only that it waits, so that the record does not change with every app above it.
    pub fn needs(&mut self) -> Option<Hold> {
        let need = self.unmet_need(self.app)?;
        self.decision.follows_news = true;
        let problem = Problem::new(Reason::WaitingForApp, format!("needs {}", list(&self.app.settings().needs)));
        let is_transient = need.is_ok_and(|need| !need.is_judged && need.state().is_none_or(|state| state.is_well()));
        Some(Hold { is_transient, ..Hold::blocked(problem, false) })
    }

    /// Follows `needs` to the root of the chain. Also says whether that app has come to rest.
    pub fn explain_needs(&mut self) -> (Problem, bool) {
        self.decision.follows_news = true;
        let (mut app, mut chain) = (self.app, Vec::new());
        let waits = |need: &App| {
            need.report.as_ref().is_some_and(|it| it.reason == Some(Reason::WaitingForApp) && it.object.is_none())
        };
        while let Some(need) = self.unmet_need(app) {
            let need = match need {
                Ok(need) => need,
                Err(name) => {
                    return (
                        Problem::new(Reason::WaitingForApp, format!("needs {name}, which has not been applied")),
                        true,
                    );
                }
            };
            chain.push(&*need.name);
            if waits(need) && chain.len() < 100 && self.unmet_need(need).is_some() {
                app = need;
                continue;
            }
            self.is_undecided |= !need.is_judged && !self.is_writing();
            let report = need.report.as_deref().filter(|report| need.is_judged || !report.state.is_well());
            let verdict = report.map_or_else(|| "not judged yet".into(), |report| report.verdict());
            let problem = Problem::new(
                Reason::WaitingForApp,
                format!("needs {}, which is {verdict}", chain.join(", which needs ")),
            );
            return (problem.with_hint(format!("see `trueup status {}`", need.name)), need.is_at_rest);
        }
        (
            Problem::new(Reason::WaitingForApp, "what it needs is Healthy now, and the next sync applies it"),
            !self.is_writing(),
        )
    }
}
