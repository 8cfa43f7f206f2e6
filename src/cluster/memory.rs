//! Bounds how many large objects are worked on at once. A parsed CRD and its reply take many times its size.

use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use trueup_core::api::Reservation;

use super::slots::SLOW;

/// Smaller objects never wait.
const LARGE: usize = 16 << 10;
const AT_ONCE: usize = 512 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// For all clusters.
static FREE: Semaphore = Semaphore::const_new(AT_ONCE);

pub async fn reserve(bytes: usize) -> Reservation {
    let wanted = u32::try_from(bytes.min(AT_ONCE)).ok().filter(|_| bytes >= LARGE)?;
    let permit = timeout(LONGEST_WAIT, FREE.acquire_many(wanted)).await.ok()?;
    let (reservation, dropped) = oneshot::channel::<()>();
    // An object that waits in a webhook must delay no other app.
    tokio::spawn(async move { drop((timeout(SLOW, dropped).await, permit)) });
    Some(Box::new(reservation))
}
