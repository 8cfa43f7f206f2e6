//! Bounds how many requests are in flight, so that no app, webhook or kind can use them all up.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use trueup_core::api::RequestClass;

const SHARED: usize = 32;
/// For each class but rollouts, when the shared slots are all taken.
const RESERVED: usize = 4;
/// A request that takes longer is probably waiting in a webhook, and costs the server little.
pub const SLOW: Duration = Duration::from_secs(2);
const SLOW_REQUESTS: usize = 224;

pub struct Slots {
    shared: Semaphore,
    records: Semaphore,
    repairs: Semaphore,
    reads: Semaphore,
    slow: Semaphore,
}

impl Default for Slots {
    fn default() -> Self {
        let [shared, records, repairs, reads, slow] =
            [SHARED, RESERVED, RESERVED, RESERVED, SLOW_REQUESTS].map(Semaphore::new);
        Self { shared, records, repairs, reads, slow }
    }
}

impl Slots {
    pub fn are_all_free(&self) -> bool {
        self.shared.available_permits() == SHARED
    }

    /// Runs `request` once there is room for its class.
    pub async fn run<T>(&self, class: RequestClass, request: impl Future<Output = T>) -> T {
        let reserved = match class {
            RequestClass::Lease => return request.await,
            RequestClass::Change => &self.shared,
            RequestClass::Record => &self.records,
            RequestClass::Repair => &self.repairs,
            RequestClass::Read => &self.reads,
        };
        let slot = tokio::select! {
            biased;
            slot = self.shared.acquire() => slot,
            slot = reserved.acquire(), if class != RequestClass::Change => slot,
        };
        let mut request = pin!(request);
        if let Ok(result) = tokio::time::timeout(SLOW, &mut request).await {
            return result;
        }
        let slow = self.slow.try_acquire();
        if slow.is_ok() {
            drop(slot);
        }
        request.await
    }
}
