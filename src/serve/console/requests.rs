//! Shows a person what a request would do, and then hands it to the holder of the Lease in their name.

use std::collections::HashMap;
use std::time::Duration;

use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use trueup_core::inspect::Inspector;
use trueup_core::manifest::Digest;
use trueup_core::record::Request;
use trueup_core::spec::{Config, Grant, Span};
use trueup_core::status::Attribution;
use trueup_core::store::Mailbox;

use super::reading::{Found, find};
use super::replies::{Answer, see_other};
use super::session::signing_key;
use crate::serve::access::Viewer;
use crate::serve::page::{Asked, Place, Query, View, Visit, confirm, notice};
use crate::serve::plan::Plan;
use crate::serve::server::Reply;
use crate::serve::{Contact, Sources};

const MAX_FORM: usize = 16 << 10;
const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
const ANSWER_POLL: Duration = Duration::from_millis(150);

fn refused(status: StatusCode, why: &str) -> Answer {
    Answer::html(status, notice::failure("Nothing was done", why))
}

fn not_granted(grant: Grant) -> Answer {
    Answer::html(StatusCode::FORBIDDEN, notice::not_granted(grant))
}

/// The same is worked out for the dialog and for its answer, so the two cannot disagree.
async fn plan<'a>(place: Place<'_>, found: &'a Found, asked: &Asked) -> Result<Plan<'a>, Answer> {
    if !place.may(asked.action.grant()) {
        return Err(not_granted(asked.action.grant()));
    }
    let mut plan =
        Plan::of(&found.subject, asked.action, asked.to.clone()).map_err(|why| refused(StatusCode::CONFLICT, &why))?;
    if let Some(content) = plan.change.and_then(|(_, new)| new) {
        let losses = found.inspect(true, async |inspector: &Inspector<'_>| inspector.claims_lost_by(content).await);
        plan.losses.extend(losses.await.map_err(|why| refused(StatusCode::SERVICE_UNAVAILABLE, &why))?);
    }
    plan.losses.iter_mut().for_each(|(_, why)| place.visit.viewer.hide_others(place.cluster, &found.report, why));
    Ok(plan)
}

pub async fn confirmation(place: Place<'_>, found: &Found, asked: &Asked) -> Answer {
    let shown = async {
        let plan = plan(place, found, asked).await?;
        let (old, new) = plan.change.unwrap_or_default();
        let comparison = found.inspect(true, async |inspector: &Inspector<'_>| inspector.compare(old, new).await).await;
        let comparison = comparison.map_err(|why| refused(StatusCode::SERVICE_UNAVAILABLE, &why))?;
        Ok(Answer::html(StatusCode::OK, confirm::render(place, asked, &plan, &comparison)))
    };
    shown.await.unwrap_or_else(|refusal| refusal)
}

/// POST /request. Success is a redirect to the app.
pub async fn send(sources: &Sources, config: &Config, viewer: &Viewer, body: Incoming) -> Reply {
    let Ok(body) = Limited::new(body, MAX_FORM).collect().await.map(|body| body.to_bytes()) else {
        return refused(StatusCode::PAYLOAD_TOO_LARGE, "the form is cut short, or over 16 KiB").into_reply();
    };
    let query = Query::parse(&String::from_utf8_lossy(&body));
    let form: HashMap<String, String> = url::form_urlencoded::parse(&body).into_owned().collect();
    let field = |name: &str| form.get(name).map_or("", |value| value.trim());
    let back = Query { view: View::Summary, ..query.clone() }.href();
    let sent = match (&query.view, &query.cluster, &query.app) {
        _ if field("ask") == "fetch" && viewer.may_anywhere(Grant::Operate) => {
            tracing::info!("{} asked for a fetch", viewer.name().unwrap_or_default());
            sources.fetch_now.notify_one();
            Ok(())
        }
        _ if field("ask") == "fetch" => Err(not_granted(Grant::Operate)),
        (View::Confirm(asked), Some(cluster), Some(app)) => {
            let whole = sources.snapshot();
            let place = Place { visit: Visit { board: &viewer.visible(&whole), viewer }, cluster, app };
            match find(sources, &whole, viewer, cluster, app).await {
                Some(found) => carry_out(sources, config, place, &found, asked, &field).await,
                None => Err(refused(StatusCode::NOT_FOUND, "this replica knows of no such app now")),
            }
        }
        _ => Err(refused(StatusCode::BAD_REQUEST, "the form names no request")),
    };
    sent.map_or_else(Answer::into_reply, |()| see_other(&back))
}

async fn carry_out<'a>(
    sources: &Sources,
    config: &Config,
    place: Place<'_>,
    found: &Found,
    asked: &Asked,
    field: &(impl Fn(&str) -> &'a str + Sync),
) -> Result<(), Answer> {
    let mut plan = plan(place, found, asked).await?;
    if field("basis") != plan.shown().to_string() {
        let why = format!("{} has changed since this dialog opened. Close it, and look again.", place.app);
        return Err(refused(StatusCode::CONFLICT, &why));
    }
    if !plan.losses.is_empty() && !place.may(Grant::Delete) {
        return Err(not_granted(Grant::Delete));
    }
    if !plan.losses.is_empty() && field("typed") != place.app {
        return Err(refused(
            StatusCode::BAD_REQUEST,
            &format!("This deletes data. Type `{}` to confirm it.", place.app),
        ));
    }
    if let (Request::Hold { span, .. } | Request::Suspend { span, .. }, false) =
        (&mut plan.request, field("for").is_empty())
    {
        *span = Some(Span::try_from(field("for").to_owned()).map_err(|why| refused(StatusCode::BAD_REQUEST, &why))?);
    }
    let (by, reason) = (place.visit.viewer.name().map(String::from), Some(field("reason").to_owned()));
    let who = Attribution { by, reason, ..Attribution::default() }.received(Timestamp::now());
    let mut mailbox = Mailbox::new(&sources.state_namespace);
    mailbox.key =
        signing_key(config).await.map_err(|error| refused(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()))?;
    // A task of its own withdraws an unanswered request even if the browser has gone.
    let delivery = tokio::spawn(deliver(found.contact.clone(), mailbox, plan.request, who, plan.basis));
    delivery.await.unwrap_or_else(|error| Err(unanswered(&error.to_string())))
}

fn unanswered(why: &str) -> Answer {
    let why = format!("{why}. It may have been carried out all the same; the app's requests will list it if so.");
    Answer::html(StatusCode::GATEWAY_TIMEOUT, notice::failure("No answer", &why))
}

async fn deliver(
    contact: Contact,
    mailbox: Mailbox,
    request: Request,
    who: Attribution,
    basis: Digest,
) -> Result<(), Answer> {
    let api = &*contact.api;
    let posted = mailbox.post(api, &request, &who, Some(basis), fastrand::u64(..)).await;
    let name = posted.map_err(|error| unanswered(&error.to_string()))?;
    let wait = async {
        loop {
            sleep(ANSWER_POLL).await;
            if let Ok(Some(answer)) = mailbox.answer_to(api, &name).await {
                return answer;
            }
        }
    };
    let answer = timeout(ANSWER_DEADLINE, wait).await;
    mailbox.discard(api, &name).await;
    answer
        .map_err(|_| unanswered("The holder of the Lease has not answered"))?
        .map_err(|why| refused(StatusCode::CONFLICT, &why))
}
