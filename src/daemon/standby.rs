//! What a replica shows of a cluster that another drives. It judges the apps from their records, as `status` does.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use trueup_core::reconcile::{Event, Options, Role};
use trueup_core::status::{ClusterView, Duty};

use super::publisher::{PUBLISH_GAP, Publisher};
use super::shared::Shared;
use crate::cluster::{Connection, now};
use crate::engine::Engine;
use crate::serve::Contact;

const PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// A watch is silent in an outage too, so the apps are shown only while the Lease can be read.
const TRUSTED_FOR: Duration = Duration::from_secs(12);

/// `contacted` is when the cluster last answered.
pub async fn observe(
    shared: &Shared,
    publisher: &Publisher,
    api: Arc<Connection>,
    contacted: watch::Receiver<Instant>,
) -> Infallible {
    let is_wanted = || {
        let is_standing_by = matches!(publisher.duty(), Duty::StandingBy(_));
        is_standing_by && shared.config.borrow().page.is_some() && contacted.borrow().elapsed() < TRUSTED_FOR
    };
    loop {
        if is_wanted() {
            let ended = mirror(shared, publisher, api.clone(), is_wanted).await;
            publisher.forget_apps();
            if let Err(error) = ended {
                tracing::warn!("the apps cannot be shown from this replica: {error:#}");
                sleep(RETRY_PAUSE).await;
            }
        }
        sleep(PAUSE).await;
    }
}

async fn mirror(
    shared: &Shared,
    publisher: &Publisher,
    api: Arc<Connection>,
    is_wanted: impl Fn() -> bool,
) -> Result<()> {
    let (contact, mut questions) = Contact::new(api.clone());
    let namespace = shared.namespace.clone();
    let options = Options { role: Role::Observer, namespace, is_lasting: true, timeout: None, only: None };
    let mut engine = Engine::start(api, options).await?;
    engine.handle(Event::NoRepository);
    let mut published = Instant::now();
    while is_wanted() {
        if engine.has_changed && published.elapsed() >= PUBLISH_GAP {
            (engine.has_changed, published) = (false, Instant::now());
            let (report, is_judged) = (Arc::new(engine.reconciler.report()), engine.reconciler.is_judged());
            publisher
                .publish(ClusterView { duty: publisher.duty(), report, is_judged, ..ClusterView::default() }, &contact);
        }
        let wake = if engine.has_changed { published + PUBLISH_GAP } else { Instant::now() + PAUSE };
        tokio::select! {
            turned = engine.turn() => turned?,
            Some((app, answer)) = questions.recv() => drop(answer.send(engine.reconciler.subject(&app, now()))),
            () = sleep_until(wake) => {}
        }
        engine.changes.clear();
    }
    Ok(())
}
