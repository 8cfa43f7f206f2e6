//! `adopt`. Each step can be done again, and the old tool is stopped before trueup writes anything.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::json;
use trueup_core::manifest::{Digest, GroupKind, Owner};
use trueup_core::reconcile::{Action, App, AppPreview, Change};
use trueup_core::record::{Adoption, Request};
use trueup_core::status::{Report, State, list, printable};

use super::deliver::{Carrier, LONGEST_WAIT, deliver};
use super::diff::rehearse;
use super::old_tool::{self, Manager};
use super::status::{find_app, observer};
use super::sync::{converge, is_daemon_in_charge, print_report};
use crate::cli::Ending;
use crate::cli::arguments::{Adoption as Options, Apps, Global};
use crate::cli::differences::{Difference, as_text};
use crate::cli::output::{print, print_json};
use crate::engine::Engine;

struct Plan {
    engine: Engine,
    preview: AppPreview,
    adoption: Adoption,
    /// Parents first.
    chain: Vec<Manager>,
    frozen: Vec<String>,
}

impl Plan {
    async fn make(global: &Global, options: &Options) -> Result<Self> {
        let name = &options.app;
        let (engine, previews) = rehearse(global, &options.repo, &Apps { names: vec![name.clone()] }).await?;
        let (app, preview) =
            (find_app(&engine, name)?, previews.into_iter().find(|it| *it.name == **name).unwrap_or_default());
        let Some(adoption) =
            app.record.current.as_ref().or(app.desired_content()).and_then(|it| it.adoption.as_deref()).cloned()
        else {
            match preview.problem {
                Some(problem) => bail!("{name} does not render: {problem}"),
                None if app.record.current.is_some() => bail!("trueup manages {name} already"),
                None => bail!("{name} has no `adopt: manual`, or no other tool manages its objects; a sync applies it"),
            }
        };
        if app.record.current.is_some() && app.desired_content().is_some_and(|desired| !app.is_current(desired)) {
            bail!("trueup manages {name} already; a sync applies what has changed");
        }
        let all = old_tool::managers(&*engine.api, &engine.world().catalog).await?;
        let chain = old_tool::chain(&all, &adoption.owners);
        let mut frozen: Vec<String> = old_tool::siblings(&all, &chain).iter().map(ToString::to_string).collect();
        let is_stopped = |owner: &Owner| chain.iter().any(|manager| manager.is(owner));
        let shares_a_manager = |other: &&App| {
            let adoption =
                other.desired_content().filter(|_| other.record.current.is_none()).and_then(|it| it.adoption.as_ref());
            other.name != app.name && adoption.is_some_and(|it| it.owners.iter().any(is_stopped))
        };
        let others = engine.world().apps.values().map(Box::as_ref).filter(shares_a_manager);
        frozen.extend(
            others.map(|other| format!("the app {}, which has no manager until it is adopted too", other.name)),
        );
        Ok(Self { engine, preview, adoption, chain, frozen })
    }

    /// The digest of what waits on record, if that is what was rehearsed.
    fn waiting(&self, app: &App) -> Option<Digest> {
        app.record.waiting.as_ref().map(|waiting| waiting.digest).filter(|digest| *digest == app.change_digest())
    }

    /// Whatever would leave the app with no manager, or change more than its manager.
    fn refusals(&self, app: &App, may_restart: bool) -> Vec<String> {
        let objects = |test: &dyn Fn(&Change) -> bool| {
            Some(list(self.preview.changes.iter().filter(|it| test(it)).map(|it| &it.object)))
                .filter(|names| !names.is_empty())
        };
        let mut pauses = app.record.controls.pauses().chain(self.engine.world().cluster.controls.pauses());
        let is_paused = app.settings().suspend || pauses.any(|pause| !pause.has_ended(Timestamp::now()));
        let (world, entries) = (self.engine.world(), app.desired_content().map_or(&[][..], |it| &it.entries));
        let is_own = |kind: &GroupKind| entries.iter().filter_map(|it| it.definition()).any(|it| it.kind == *kind);
        let unserved =
            entries.iter().map(|it| &it.id.kind).find(|kind| !world.catalog.kinds.contains_key(*kind) && !is_own(kind));
        let refusals = [
            unserved.map(|kind| format!("the cluster does not serve {kind} yet, so none of it would be applied")),
            self.preview.problem.as_ref().map(|problem| format!("the cluster would refuse it: {problem}")),
            self.adoption.refusal.clone(),
            is_paused.then(|| "it is suspended or on hold, so nothing would manage it".into()),
            objects(&|it| it.action == Action::Recreate)
                .map(|names| format!("{names} would be deleted and made again")),
            objects(&|it| it.restarts_pods && !may_restart)
                .map(|names| format!("the pods of {names} would restart; --restart allows that")),
            self.chain
                .iter()
                .find(|it| it.is_syncing())
                .map(|it| format!("{} is syncing; let that end, or terminate it", it.id)),
        ];
        refusals.into_iter().flatten().filter(|_| app.record.current.is_none()).collect()
    }

    /// What a person has left to do afterwards.
    fn clean_up(&self) -> Vec<String> {
        let (own, parents): (Vec<&Manager>, Vec<&Manager>) = self.chain.iter().partition(|it| it.is_direct);
        let removal = |it: &&Manager| match it.id.kind.as_str() {
            "Kustomization" => format!(
                "once all that it applied is adopted, remove {} from git; while suspended, it deletes nothing",
                it.id
            ),
            _ => format!("remove {} from git or from its set, and delete it; as it is now, it deletes nothing", it.id),
        };
        let releases = self.adoption.owners.iter().filter(|owner| owner.kind == Owner::RELEASE).map(|Owner { namespace, name, .. }| {
            format!("never run `helm uninstall`; `kubectl -n {namespace} delete secret -l owner=helm,name={name}` removes the release's history")
        });
        let resumption = (!parents.is_empty())
            .then(|| format!("only after that, start {} again", list(parents.iter().map(|it| &it.id))));
        own.iter().map(removal).chain(releases).chain(resumption).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let is_missing = |owner: &&Owner| owner.kind != Owner::RELEASE && !self.chain.iter().any(|it| it.is(owner));
        let warning = |owner| {
            format!(
                "{owner} is not in this cluster, so it is not stopped; if it runs elsewhere or by another name, stop it there first"
            )
        };
        self.adoption.owners.iter().filter(is_missing).map(warning).collect()
    }

    fn show(mut self, global: &Global, refusals: &[String]) -> Result<()> {
        self.preview.warnings.extend(self.warnings());
        let (stops, clean_up): (Vec<String>, _) =
            (self.chain.iter().map(|it| it.id.to_string()).collect(), self.clean_up());
        if global.is_json() {
            return print_json(
                &json!({"app": self.preview, "stops": stops, "freezes": self.frozen, "refusals": refusals, "cleanUp": clean_up}),
            );
        }
        let lines = [("--yes stops", &stops[..]), ("that freezes the specs of", &self.frozen), ("refused", refusals)];
        let lines = lines.iter().flat_map(|(label, lines)| lines.iter().map(move |line| format!("{label}: {line}\n")));
        print(
            &(as_text(&Difference { preview: self.preview, clusters: Vec::new() })
                + &printable(&lines.collect::<String>())),
        )
    }
}

/// Waits until the daemon has come to a verdict on what it was given.
async fn watch(global: &Global, name: &str) -> Result<Report> {
    let mut engine = observer(global, true).await?;
    let has_verdict = |engine: &Engine| {
        let app =
            engine.world().apps.get(name).filter(|app| app.record.current.is_some() || app.record.obstacle.is_some());
        engine.reconciler.is_judged() && app.and_then(|app| app.state()).is_some_and(|it| it != State::Progressing)
    };
    let wait = async {
        while !has_verdict(&engine) {
            engine.turn().await?;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(LONGEST_WAIT, wait).await.unwrap_or(Ok(()))?;
    Ok(engine.reconciler.report())
}

pub async fn adopt(global: &Global, options: Options) -> Result<Ending> {
    let (name, mut plan) = (&options.app, Plan::make(global, &options).await?);
    let (only, api) = (Apps { names: vec![name.clone()] }, Arc::clone(&plan.engine.api));
    let is_new = |plan: &Plan| {
        find_app(&plan.engine, name).map(|app| app.record.current.is_none() && plan.waiting(app).is_none())
    };
    let refusals = |plan: &Plan| find_app(&plan.engine, name).map(|app| plan.refusals(app, options.restart));
    let mut has_daemon = options.yes && is_daemon_in_charge(&api, &global.state_namespace).await?;
    // An approval names what waits on record. This sync puts it there, and writes nothing else.
    if options.yes && is_new(&plan)? && refusals(&plan)?.is_empty() && !has_daemon {
        if converge(global, &options.repo, &only, None).await?.is_none() {
            return Ok(Ending::Interrupted);
        }
        plan = Plan::make(global, &options).await?;
    }
    let (refusals, app) = (refusals(&plan)?, find_app(&plan.engine, name)?);
    if !options.yes || !refusals.is_empty() {
        return plan.show(global, &refusals).map(|()| Ending::of(refusals.is_empty()));
    } else if is_new(&plan)? {
        bail!(
            "what waits for {name} in the cluster is not what this repository gives; check out the commit that `trueup status` names, or run `trueup resume {name}` if a generated password has changed"
        );
    }
    plan.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    // They were stopped before anything was applied, and a person may have started one again since.
    for manager in plan.chain.iter().filter(|_| app.record.current.is_none()) {
        manager.stop(&*api).await?;
        tracing::info!("stopped {}", manager.id);
    }
    if let Some(digest) = plan.waiting(app) {
        let (request, why) = (Request::Approve { app: app.name.clone(), digest }, options.why);
        let Some(carrier) = deliver(global, api, &request, why).await? else { return Ok(Ending::Interrupted) };
        has_daemon &= carrier == Carrier::Holder;
    }
    let report = if has_daemon {
        Some(watch(global, name).await?)
    } else {
        converge(global, &options.repo, &only, None).await?.map(|it| it.0)
    };
    let Some(mut report) = report else { return Ok(Ending::Interrupted) };
    report.apps.retain(|app| *app.name == **name);
    let unfinished = || vec!["keep the old tool's objects until it is Healthy, and then run this again".into()];
    (report.kept, report.notes) = (Vec::new(), if report.is_converged() { plan.clean_up() } else { unfinished() });
    print_report(global, &report).map(|()| Ending::of(report.is_converged()))
}
