//! Bounds how many large objects are worked on at once. A parsed CRD and its reply take many times its size.

use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use trueup_core::api::{RequestClass, Reservation};

use super::slots::SLOW;
use crate::process::return_free_memory;

/// Smaller objects never wait.
const LARGE: usize = 16 << 10;
const AT_ONCE: usize = 512 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A first install may queue dozens of CRDs, which must not all give up waiting at once.
const LONGEST_ROLLOUT_WAIT: Duration = Duration::from_secs(60);

/// For all clusters.
static FREE: Semaphore = Semaphore::const_new(AT_ONCE);

pub async fn reserve(bytes: usize, class: RequestClass) -> Reservation {
    let wanted = u32::try_from(bytes.min(AT_ONCE)).ok().filter(|_| bytes >= LARGE)?;
    let longest = if class == RequestClass::Change { LONGEST_ROLLOUT_WAIT } else { LONGEST_WAIT };
    let permit = timeout(longest, FREE.acquire_many(wanted)).await.ok()?;
    let (reservation, dropped) = oneshot::channel::<()>();
    tokio::spawn(async move {
        // An object that waits in a webhook must delay no other app.
        let _ = timeout(SLOW, dropped).await;
        // The next may run on a thread that cannot reuse what this one has freed.
        if bytes >= AT_ONCE / 2 {
            return_free_memory();
        }
        drop(permit);
    });
    Some(Box::new(reservation))
}
