//! What must hold before new content is looked at: no cycle, `requires`, and `needs`.

use std::time::Duration;

use crate::api::Catalog;
use crate::reconcile::proposal::Blocker;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, World};
use crate::spec::{Range, Requires, parse_version};
use crate::status::{Problem, Reason, list};

/// No watch tells of a change to the nodes, so an unmet distribution is asked for again this often.
const DISTRIBUTION_GAP: Duration = Duration::from_secs(60);
const LONGEST_CHAIN: usize = 100;

fn unmet(requires: &Requires, catalog: &Catalog, distributions: &[String]) -> Option<String> {
    // Vendors mark their builds as pre-releases, which a version range would not match.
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

pub fn requirements(view: &AppView) -> Option<Blocker> {
    let (world, settings) = (view.world, view.app.settings());
    if !settings.needs.is_empty() {
        view.requeue_on_other_apps();
        if let Some(problem) = world.cycle_problem(view.app) {
            return Some(Blocker::blocked(problem, true));
        }
    }
    let wants_distribution = !settings.requires.distribution.is_empty();
    if wants_distribution {
        view.want_distribution();
    }
    if awaits_distribution(view) {
        return Some(Blocker::working("the cluster's distribution is being read"));
    }
    let message = unmet(&settings.requires, &world.catalog, world.distributions.as_deref().unwrap_or_default())?;
    if wants_distribution {
        view.has_passed(view.now.monotonic, DISTRIBUTION_GAP);
    }
    let hint = "leave the app out of this cluster's `apps`, or correct `requires`";
    Some(Blocker::blocked(Problem::new(Reason::RequirementNotMet, message).with_hint(hint), true))
}

pub fn awaits_distribution(view: &AppView) -> bool {
    !view.app.settings().requires.distribution.is_empty() && view.world.distributions.is_none()
}

/// The needed app that is furthest from Healthy. An `Err` is one that the cluster has no record of.
fn unmet_need<'a>(world: &'a World, app: &'a App) -> Option<Result<&'a App, &'a str>> {
    let needs = app.settings().needs.iter().map(|name| world.apps.get(name).map(|app| &**app).ok_or(&**name));
    // `needs` is skipped if either app awaits adoption: another tool still runs it, and adopting changes nothing that
    // runs.
    let needs = needs.filter(|need| app.adoption().is_none() && !need.is_ok_and(|need| need.adoption().is_some()));
    let is_met = |need: &App| need.is_healthy_and_current() || need.is_held_and_healthy() && app.approval().is_some();
    needs.filter(|need| !need.is_ok_and(is_met)).min_by_key(|need| need.ok().and_then(App::state))
}

/// Blocks the app until its `needs` are met. The blocker names no cause, so that the record is not saved again whenever
/// a needed app changes state.
pub fn needs(view: &AppView) -> Option<Blocker> {
    let need = unmet_need(view.world, view.app)?;
    view.requeue_on_other_apps();
    let problem = Problem::new(Reason::WaitingForApp, format!("needs {}", list(&view.app.settings().needs)));
    let is_transient =
        need.is_ok_and(|need| !need.status.is_judged && need.state().is_none_or(|state| state.is_well()));
    Some(Blocker { is_transient, ..Blocker::blocked(problem, false) })
}

/// Follows `needs` to the app at the root of the chain, and gives that app too if it is known.
pub fn explain_needs<'a>(view: &AppView<'a>) -> (Problem, Result<Option<&'a App>, &'a str>) {
    view.requeue_on_other_apps();
    let (mut app, mut chain) = (view.app, Vec::new());
    let problem = |message: String| Problem::new(Reason::WaitingForApp, message);
    while let Some(need) = unmet_need(view.world, app) {
        let need = match need {
            Ok(need) => need,
            Err(name) => return (problem(format!("needs {name}, which has not been applied")), Err(name)),
        };
        chain.push(&*need.name);
        let report = need.status.report.as_deref();
        let waits_too = report.is_some_and(|it| it.reason == Some(Reason::WaitingForApp) && it.object.is_none());
        if waits_too && chain.len() < LONGEST_CHAIN && unmet_need(view.world, need).is_some() {
            app = need;
            continue;
        }
        let report = report.filter(|report| need.status.is_judged || !report.state.is_well());
        let verdict = report.map_or_else(|| "not judged yet".into(), |report| report.verdict());
        let problem = problem(format!("needs {}, which is {verdict}", chain.join(", which needs ")));
        return (problem.with_hint(format!("see `trueup status {}`", need.name)), Ok(Some(need)));
    }
    (problem("what it needs is Healthy now, and the next sync applies it".into()), Ok(None))
}
