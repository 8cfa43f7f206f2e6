//! The `sd_notify` protocol. Outside systemd, all of it does nothing.

use std::time::Duration;

use jiff::Timestamp;
use sd_notify::{NotifyState, notify};
use trueup_core::health::later;
use trueup_core::status::{Board, Duty};

/// An engine that has not gone round its loop for this long is stuck.
const STUCK: Duration = Duration::from_secs(30);

pub struct Systemd {
    watchdog: Option<Duration>,
    is_listening: bool,
    status: String,
}

impl Systemd {
    pub fn ready() -> Self {
        let _ = notify(&[NotifyState::Ready]);
        Self {
            watchdog: sd_notify::watchdog_enabled(),
            is_listening: std::env::var_os("NOTIFY_SOCKET").is_some(),
            status: String::new(),
        }
    }

    /// How often to call [`Systemd::report`].
    pub fn tick(&self) -> Duration {
        self.watchdog.map_or(Duration::MAX, |limit| limit / 3).clamp(Duration::from_millis(50), Duration::from_secs(1))
    }

    pub fn reloading(&self) {
        let _ = NotifyState::monotonic_usec_now().and_then(|now| notify(&[NotifyState::Reloading, now]));
    }

    pub fn reloaded(&self) {
        let _ = notify(&[NotifyState::Ready]);
    }

    pub fn stopping(&self) {
        let _ = notify(&[NotifyState::Stopping]);
    }

    /// A restart cures a stuck engine but no outage, so only the first starves the watchdog.
    pub fn report(&mut self, board: &Board) {
        if !self.is_listening {
            return;
        }
        let lines = board.clusters.iter().map(|(name, view)| match &view.duty {
            Duty::Driving => format!("{name}: {}", view.report.tally()),
            Duty::StandingBy(why) | Duty::Failing(why) => format!("{name}: {why}"),
            Duty::Starting => format!("{name}: starting"),
            Duty::Observing => format!("{name}: observed"),
        });
        let lines = board.is_config_refused.then(|| "the new configuration is refused".into()).into_iter().chain(lines);
        let status = trueup_core::status::one_line(&lines.collect::<Vec<_>>().join("; "), 500);
        if status != self.status && notify(&[NotifyState::Status(&status)]).is_ok() {
            self.status = status;
        }
        if self.watchdog.is_some() && board.heartbeat.is_some_and(|beat| later(beat, STUCK) > Timestamp::now()) {
            let _ = notify(&[NotifyState::Watchdog]);
        }
    }
}
