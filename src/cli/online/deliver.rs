//! Hands a request to the holder of the Lease, or takes the Lease and carries it out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use serde_json::json;
use trueup_core::api::{Api, Call};
use trueup_core::manifest::Json;
use trueup_core::reconcile::{Event, Options, Role};
use trueup_core::record::Request;
use trueup_core::spec::AppName;
use trueup_core::status::Attribution;
use trueup_core::store::Mailbox;

use super::sync::{interrupted, write};
use crate::cli::arguments::{Global, Why};
use crate::cluster::{Attempt, Connection, Contender};
use crate::engine::Engine;

pub const LONGEST_WAIT: Duration = Duration::from_secs(280);

#[derive(Clone, Copy, PartialEq)]
pub enum Carrier {
    /// It answers once the request is stored, and goes on working.
    Holder,
    ThisProcess,
}

/// The name that the cluster knows this user by.
async fn user_name(api: &dyn Api) -> Option<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = api.json(Call::post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review)).await;
    let answer = answer.inspect_err(|error| tracing::warn!("the request is recorded with no name: {error}")).ok()?;
    Some(answer.text("/status/userInfo/username").into())
}

/// None if it was interrupted.
pub async fn deliver(global: &Global, api: Arc<Connection>, request: &Request, why: Why) -> Result<Option<Carrier>> {
    let asked = Attribution { by: user_name(&*api).await, claimed: true, reason: why.reason, ..Attribution::default() };
    let (asked, namespace) = (asked.received(Timestamp::now()), &global.state_namespace);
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
                    posted = Some(mailbox.post(&*api, request, &asked, None, fastrand::u64(..)).await?)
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
        engine.handle(Event::Request(request.clone(), asked.clone(), posted.clone()));
        engine.handle(Event::NoRepository);
        Ok(())
    };
    let report = write(global, api, lease, Options { only, ..global.engine_options(Role::Writer) }, prepare).await?;
    Ok(report.map(|_| Carrier::ThisProcess))
}
