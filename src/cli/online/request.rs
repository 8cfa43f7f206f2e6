//! The commands that ask something of the holder of the Lease.

use anyhow::{Result, anyhow, bail};
use trueup_core::inspect::Inspector;
use trueup_core::record::{Controls, Request};
use trueup_core::spec::AppName;
use trueup_core::status::{KeptObject, Report, count, printable, short_revision, spoken_time};

use super::deliver::{Carrier, LONGEST_WAIT, deliver};
use super::status::{find_app, observer};
use super::sync::{interrupted, print_report};
use crate::cli::arguments::{Global, Repo, Why};
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};
use crate::cluster::now;
use crate::engine::Engine;
use crate::source::{Fetcher, Origin};

async fn warn_of_lost_claims(global: &Global, reader: &Engine, name: &AppName, to: Option<&str>) -> Result<()> {
    let Some(subject) = reader.reconciler.subject(name, now()) else { return Ok(()) };
    let Ok(past) = subject.record.to_restore(to) else { return Ok(()) };
    let inspector = Inspector::new(&*reader.api, &global.state_namespace, &subject);
    inspector.claims_lost_by(&past.content).await?.iter().for_each(|(set, loss)| tracing::warn!("{set}: {loss}"));
    Ok(())
}

/// None if it was interrupted.
async fn send(global: &Global, request: &Request, why: Why) -> Result<Option<Carrier>> {
    let reader = observer(global, false).await?;
    request.app().map(|name| find_app(&reader, name)).transpose()?;
    if let Request::Rollback { app, to } = request
        && let Err(error) = warn_of_lost_claims(global, &reader, app, to.as_deref()).await
    {
        tracing::warn!("whether this deletes any claims is not known: {error}");
    }
    let api = reader.api.clone();
    drop(reader);
    deliver(global, api, request, why).await
}

/// What stands after a request about holds or suspensions. Someone else's may last longer, or be the cluster's.
async fn standing(global: &Global, request: &Request) -> Result<String> {
    let reader = observer(global, false).await?;
    let (all, subject) = (&reader.world().cluster.controls, request.app().map_or("the cluster", |name| name));
    let own = request.app().map_or(Ok(all), |name| find_app(&reader, name).map(|app| &app.record.controls))?;
    let is_suspension = matches!(request, Request::Suspend { .. });
    let pause = |controls: &Controls| if is_suspension { controls.suspension.clone() } else { controls.hold.clone() };
    let (state, undo) = if is_suspension { ("suspended", "resume") } else { ("on hold", "unhold") };
    Ok(match (pause(own), pause(all)) {
        (Some(own), _) => {
            let end = own.until.map(|at| format!("{} or ", spoken_time(at))).unwrap_or_default();
            format!("{subject} is {state}, until {end}`trueup {undo}`")
        }
        (None, Some(all)) => format!("the whole cluster is still {state}{}", printable(&all.terms())),
        (None, None) => format!("{subject} is not {state}"),
    })
}

/// The app's report, unless all of the restored revision is applied.
async fn failed_rollback(global: &Global, name: &AppName, carrier: Carrier) -> Result<Option<Report>> {
    let mut engine = observer(global, carrier == Carrier::Holder).await?;
    let outcome = |engine: &Engine| engine.world().apps.get(name).map_or(Some(false), |app| app.rollback_outcome());
    let wait = async {
        while !engine.is_at_rest() || carrier == Carrier::Holder && outcome(&engine).is_none() {
            engine.turn().await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        waited = tokio::time::timeout(LONGEST_WAIT, wait) => waited.unwrap_or(Ok(()))?,
        () = interrupted() => {}
    }
    let mut report = engine.reconciler.report();
    report.apps.retain(|app| app.name == *name);
    Ok((outcome(&engine) != Some(true)).then_some(report))
}

pub async fn ask(global: &Global, request: Request, why: Why) -> Result<Ending> {
    let Some(carrier) = send(global, &request, why).await? else { return Ok(Ending::Interrupted) };
    if let Request::Rollback { app, .. } = &request
        && let Some(report) = failed_rollback(global, app, carrier).await?
    {
        tracing::error!("the rollback of {app} has not succeeded");
        return print_report(global, &report).map(|()| Ending::Unwell);
    }
    let subject = request.app().map_or("the cluster", |name| name);
    let done = match &request {
        Request::Suspend { .. } | Request::Hold { .. } | Request::Unhold { .. } => standing(global, &request).await?,
        Request::Approve { .. } if carrier == Carrier::ThisProcess => {
            format!("{subject} is approved, and the next sync takes the change up")
        }
        Request::Approve { .. } => format!("{subject} is approved; see `trueup status {subject}`"),
        Request::Resume { .. } => format!("{subject} follows git again, unless git or another request suspends it"),
        Request::Rollback { .. } => {
            format!("{subject} is rolled back, until `trueup resume {subject}`; see `trueup status {subject}`")
        }
        Request::Forget { .. } => format!("{subject} is forgotten, and its objects are left running"),
        Request::Promote { revision } => format!("{} is promoted", short_revision(revision)),
        Request::Prune { .. } | Request::Fetch => "done".into(),
    };
    if global.is_json() { print_json(&request) } else { print(&format!("{done}\n")) }.map(|()| Ending::Well)
}

pub async fn approve(global: &Global, name: &str, revision: Option<&str>, why: Why) -> Result<Ending> {
    let reader = observer(global, false).await?;
    let (world, app) = (reader.world(), find_app(&reader, name)?);
    let waiting = world.to_approve(app, revision).map_err(|why| anyhow!(why))?;
    if app.adoption().is_some() {
        bail!("another tool still manages the objects of {name}, and would fight over them; use `trueup adopt {name}`");
    }
    let request = Request::Approve { app: app.name.clone(), digest: waiting.digest };
    tracing::info!("approving {name}'s change of {}", short_revision(waiting.revision()));
    let mut holds = app.record.controls.hold.iter().chain(&world.cluster.controls.hold);
    if let Some(hold) = holds.find(|hold| !hold.has_ended(jiff::Timestamp::now())) {
        tracing::warn!("no approval passes a hold, and there is one{}", hold.terms());
    }
    drop(reader);
    ask(global, request, why).await
}

pub async fn promote(global: &Global, revision: Option<String>, repo: Option<String>, why: Why) -> Result<Ending> {
    let config = global.config(&Repo { address: repo, ..Repo::default() })?;
    let branch = config.repo.reference.clone().unwrap_or_else(|| "HEAD".into());
    let (origin, live) =
        (Origin::new(&Fetcher::new(config.into())), observer(global, false).await?.world().cluster.revision.clone());
    let revision = tokio::task::block_in_place(|| {
        let head = origin.at(&branch)?.revision;
        let revision = revision.map_or(Ok(head.clone()), |reference| origin.at(&reference).map(|it| it.revision))?;
        let short = short_revision(&revision);
        if origin.folder().is_none() && revision != head && !origin.descends(&head, &revision)? {
            bail!("{short} is not on the branch that trueup follows; merge it first");
        }
        if let Some(live) = live.filter(|live| revision != head && origin.descends(live, &revision) == Ok(true)) {
            let live = short_revision(&live);
            bail!(
                "the cluster is at {live}, which comes after {short}; to go back, revert in git or use `trueup rollback`"
            );
        }
        Ok(revision)
    })?;
    ask(global, Request::Promote { revision }, why).await
}

async fn held_back(global: &Global, app: Option<&AppName>) -> Result<Vec<KeptObject>> {
    let engine = observer(global, false).await?;
    let mut kept = engine.reconciler.report().kept;
    kept.retain(|kept| app.is_none_or(|app| kept.app == *app));
    Ok(kept)
}

pub async fn prune(global: &Global, app: Option<AppName>, is_confirmed: bool, why: Why) -> Result<Ending> {
    if let Some(name) = &app {
        find_app(&observer(global, false).await?, name)?;
    }
    let mut kept = held_back(global, app.as_ref()).await?;
    if is_confirmed {
        if send(global, &Request::prune(app.clone(), &kept), why).await?.is_none() {
            return Ok(Ending::Interrupted);
        }
        kept = held_back(global, app.as_ref()).await?;
    }
    let prunable = kept.iter().filter(|kept| kept.prunable).count();
    let command = format!("`trueup prune {}--yes`", app.map(|name| format!("{name} ")).unwrap_or_default());
    match (kept.len(), prunable) {
        _ if global.is_json() => print_json(&serde_json::json!({"kept": kept})),
        (0, _) => print("Nothing is held back.\n"),
        (all, 0) => print(&format!(
            "{} held back:\n{}`trueup forget` lets an app go and leaves its objects.\n",
            count(all, "object"),
            show::kept(&kept)
        )),
        (all, _) => print(&format!(
            "{} held back:\n{}{command} deletes {prunable} of them, data included.\n",
            count(all, "object"),
            show::kept(&kept)
        )),
    }?;
    Ok(Ending::of(!is_confirmed || prunable == 0))
}
