use std::sync::LazyLock;

use jiff::Timestamp;
use trueup_core::time::{Instant, Now};

/// The time, in the form that the core takes.
pub fn now() -> Now {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    Now { wall: Timestamp::now(), monotonic: Instant(START.elapsed()) }
}
