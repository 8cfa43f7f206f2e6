//! Commands that ask something of the holder of the Lease, or take the Lease and do it themselves.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use trueup_core::api::{Api, Call, OrMissing};
use trueup_core::deletion::claims_lost;
use trueup_core::manifest::Json;
use trueup_core::manifest::workload::REPLICAS;
use trueup_core::reconcile::{Event, Options, Role};
use trueup_core::record::{Entry, Request};
use trueup_core::spec::AppName;
use trueup_core::status::{KeptObject, Report, count, short_revision};
use trueup_core::store::Mailbox;

use super::status::{find_app, observer};
use super::sync::{interrupted, print_report, write};
use crate::cli::arguments::{Global, Repo};
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};
use crate::cluster::{Attempt, Contender};
use crate::engine::Engine;
use crate::source::{Fetcher, Origin};

const LONGEST_WAIT: Duration = Duration::from_secs(280);

#[derive(Clone, Copy, PartialEq)]
enum Carrier {
    /// It answers once the request is stored, and goes on working.
    Holder,
    ThisProcess,
}

async fn warn_of_lost_claims(reader: &Engine, name: &AppName, to: Option<&str>) -> Result<()> {
    let Some(past) = reader.world().apps.get(name).and_then(|app| app.record.to_restore(to).ok()) else {
        return Ok(());
    };
    for (index, Entry { id, .. }) in past.content.lasting().filter(|(_, entry)| entry.id.is("StatefulSet.apps")) {
        let manifests = reader.reconciler.store().manifests(&*reader.api, name, &past.content.manifests).await?;
        let path = format!("/apis/apps/v1/namespaces/{}/statefulsets/{}", id.namespace, id.name);
        let live = reader.api.json(Call::get(path)).await.or_missing()?.unwrap_or_default();
        if let Some(loss) = claims_lost(&manifests.get(index), live.number(REPLICAS)) {
            tracing::warn!("{}: {loss}", id.spoken());
        }
    }
    Ok(())
}

/// None if it was interrupted.
async fn deliver(global: &Global, request: &Request) -> Result<Option<Carrier>> {
    let reader = observer(global, false).await?;
    request.app().map(|name| find_app(&reader, name)).transpose()?;
    if let Request::Rollback { app, to } = request
        && let Err(error) = warn_of_lost_claims(&reader, app, to.as_deref()).await
    {
        tracing::warn!("whether this deletes any claims is not known: {error}");
    }
    let (api, namespace) = (reader.api.clone(), &global.state_namespace);
    drop(reader);
    let (mut contender, mailbox) = (Contender::new(api.clone(), namespace, "request"), Mailbox::new(namespace));
    let mut posted: Option<String> = None;
    let wait = async {
        let began = Instant::now();
        loop {
            let attempt = contender.attempt(|| Some(())).await?;
            // A holder that answered and then left must not have its work done again.
            if let Some(answer) =
                if let Some(posted) = &posted { mailbox.answer_to(&*api, posted).await? } else { None }
            {
                if let Attempt::Won(lease, ()) = attempt {
                    lease.release().await;
                }
                return answer.map(|()| None).map_err(|why| anyhow!(why));
            }
            match attempt {
                Attempt::Won(lease, ()) => return Ok(Some(lease)),
                Attempt::Held { by, .. } if began.elapsed() > LONGEST_WAIT => {
                    bail!("{by} holds the Lease and has not answered; see its log")
                }
                Attempt::Held { .. } if posted.is_none() => {
                    posted = Some(mailbox.post(&*api, request, fastrand::u64(..)).await?)
                }
                Attempt::Held { .. } => {
                    tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1)))
                        .await
                }
            }
        }
    };
    let waited = tokio::select! {
        waited = wait => Some(waited),
        () = interrupted() => None,
    };
    if let Some(posted) = &posted {
        mailbox.discard(&*api, posted).await;
    }
    let lease = match waited.transpose()? {
        Some(Some(lease)) => lease,
        answered => return Ok(answered.map(|_| Carrier::Holder)),
    };
    let only: Option<BTreeSet<AppName>> = match request {
        Request::Prune { app: None, .. } => None,
        Request::Rollback { app, .. } | Request::Forget { app } | Request::Prune { app: Some(app), .. } => {
            Some([app.clone()].into())
        }
        _ => Some(BTreeSet::new()),
    };
    let prepare = async |engine: &mut Engine| {
        engine.handle(Event::Request(request.clone(), posted.clone()));
        engine.handle(Event::NoRepository);
        Ok(())
    };
    let report = write(global, api, lease, Options { only, ..global.engine_options(Role::Writer) }, prepare).await?;
    Ok(report.map(|_| Carrier::ThisProcess))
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

pub async fn ask(global: &Global, request: Request) -> Result<Ending> {
    let Some(carrier) = deliver(global, &request).await? else { return Ok(Ending::Interrupted) };
    if let Request::Rollback { app, .. } = &request
        && let Some(report) = failed_rollback(global, app, carrier).await?
    {
        tracing::error!("the rollback of {app} has not succeeded");
        return print_report(global, &report).map(|()| Ending::Unwell);
    }
    let subject = request.app().map_or("the cluster", |name| name);
    let done = match &request {
        Request::Suspend { .. } => format!("{subject} is suspended, until `trueup resume`"),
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

pub async fn promote(global: &Global, revision: Option<String>, repo: Option<String>) -> Result<Ending> {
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
    ask(global, Request::Promote { revision }).await
}

async fn held_back(global: &Global, app: Option<&AppName>) -> Result<Vec<KeptObject>> {
    let engine = observer(global, false).await?;
    let mut kept = engine.reconciler.report().kept;
    kept.retain(|kept| app.is_none_or(|app| kept.app == *app));
    Ok(kept)
}

pub async fn prune(global: &Global, app: Option<AppName>, is_confirmed: bool) -> Result<Ending> {
    if let Some(name) = &app {
        find_app(&observer(global, false).await?, name)?;
    }
    let mut kept = held_back(global, app.as_ref()).await?;
    if is_confirmed {
        if deliver(global, &Request::prune(app.clone(), &kept)).await?.is_none() {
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
