//! Asks a cluster about one app, within bounds, and keeps the answer while a tab waits for news.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, pending, select_all};
use maud::Markup;
use tokio::time::{sleep, timeout};
use trueup_core::inspect::{Inspector, Subject, Trigger};
use trueup_core::status::{AppReport, Board, Report};
use trueup_core::store::StoreError;

use crate::cluster::await_trigger;
use crate::serve::access::Viewer;
use crate::serve::{Contact, Sources};

const ENGINE_DEADLINE: Duration = Duration::from_secs(3);
/// A first screen shows the cause without what a slow cluster has to add.
const FIRST_DEADLINE: Duration = Duration::from_millis(1500);
const DEADLINE: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_secs(3);

/// An app that the viewer sees.
pub struct Found {
    pub contact: Contact,
    /// Its report is restricted for the viewer.
    pub subject: Subject,
    /// The cluster's, before the viewer's roles have narrowed it.
    pub report: Arc<Report>,
    state_namespace: String,
}

/// None too if the engine is too busy to answer in time. `board` is the whole one.
pub async fn find(sources: &Sources, board: &Board, viewer: &Viewer, cluster: &str, app: &str) -> Option<Found> {
    // An empty report means that what the engine last saw may no longer be true.
    let report = &board.clusters.get(cluster).filter(|_| viewer.sees(cluster, app))?.report;
    report.app(app).map(drop).or(report.kept.iter().find(|kept| *kept.app == *app).map(drop))?;
    let contact = sources.contact(cluster)?;
    let mut subject = timeout(ENGINE_DEADLINE, contact.subject(app)).await.ok()??;
    subject.report = subject.report.map(|app| viewer.restricted(cluster, report, app));
    Some(Found { contact, subject, report: report.clone(), state_namespace: sources.state_namespace.clone() })
}

impl Found {
    pub async fn inspect<T>(
        &self,
        is_patient: bool,
        work: impl AsyncFnOnce(&Inspector<'_>) -> Result<T, StoreError>,
    ) -> Result<T, String> {
        let (deadline, late) = (if is_patient { DEADLINE } else { FIRST_DEADLINE }, "the cluster has not answered yet");
        let _turn = timeout(deadline, self.contact.readings.acquire()).await.map_err(|_| late)?;
        let inspector = Inspector::new(&*self.contact.api, &self.state_namespace, &self.subject);
        // Comparing large manifests takes long enough to delay the engines that share this thread.
        let done = tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(timeout(deadline, work(&inspector)))
        });
        done.map_err(|_| late)?.map_err(|error| error.to_string())
    }
}

/// The part of a view that was read from the cluster.
pub struct Reading {
    pub is_patient: bool,
    kept: Option<Kept>,
}

struct Kept {
    report: Option<AppReport>,
    part: Markup,
    outdated: BoxFuture<'static, ()>,
}

impl Reading {
    pub fn new(is_patient: bool) -> Self {
        Self { is_patient, kept: None }
    }

    /// Reads again only if the app's report has changed, or a trigger has fired.
    pub async fn part(
        &mut self,
        found: &Found,
        read: impl AsyncFnOnce(&Inspector<'_>) -> Result<(Markup, Vec<Trigger>), StoreError>,
        instead: impl FnOnce(&str) -> Markup,
    ) -> Markup {
        if let Some(kept) = self.kept.as_ref().filter(|kept| kept.report == found.subject.report) {
            return kept.part.clone();
        }
        let (part, outdated) = match found.inspect(self.is_patient, read).await {
            Ok((part, triggers)) => {
                let streams = triggers.into_iter().map(|it| await_trigger(Arc::clone(&found.contact.api), it).boxed());
                (part, select_all(streams.chain([pending().boxed()])).map(drop).boxed())
            }
            Err(why) => (instead(&why), sleep(RETRY_PAUSE).boxed()),
        };
        self.kept = Some(Kept { report: found.subject.report.clone(), part: part.clone(), outdated });
        part
    }

    /// It may be cancelled at any time.
    pub async fn outdated(&mut self) {
        match &mut self.kept {
            Some(kept) => (&mut kept.outdated).await,
            None => pending().await,
        }
        self.kept = None;
    }
}
