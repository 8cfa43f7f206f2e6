//! A problem that diagnosis found, and how problems rank as root causes.

use jiff::Timestamp;
use serde_json::Value;

use crate::manifest::{Json, ObjectId};
use crate::status::{Problem, Reason, list};

const LOG_LINES: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub problem: Problem,
    /// Until this time, the problem is a normal part of starting.
    pub fails_at: Option<Timestamp>,
    /// The problem has happened often enough to roll back without waiting for the timeout.
    pub is_persistent: bool,
    pub log: Option<LogSource>,
    /// A StatefulSet's pod of an unwanted revision that its controller waits for in vain, and the pod's UID.
    pub stuck_pod: Option<(ObjectId, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogSource {
    pub pod: String,
    pub container: String,
    pub previous: bool,
}

impl Trouble {
    pub fn new(problem: Problem) -> Self {
        Self { problem, fails_at: None, is_persistent: false, log: None, stuck_pod: None }
    }

    pub fn add_log(&mut self, log: &str) {
        let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(LOG_LINES)..];
        self.problem.evidence.retain(|known| !last.contains(&known.as_str()));
        self.problem.evidence.extend(last.iter().map(|line| (*line).to_owned()));
    }

    pub fn add_log_failure(&mut self, why: &str, certificate_requests: &[Value]) {
        self.problem.evidence.push(format!("its logs are unreachable: {why}"));
        let is_pending = |request: &&Value| {
            request.text("/spec/signerName") == "kubernetes.io/kubelet-serving"
                && request.list("/status/conditions").is_empty()
        };
        let pending: Vec<&str> = certificate_requests.iter().filter(is_pending).map(Json::name).collect();
        if !pending.is_empty() {
            self.problem.evidence.push(format!("kubelet certificate requests are pending: {}", list(&pending)));
            self.problem.hint = Some(format!("`kubectl certificate approve {}` lets the logs through", pending[0]));
        }
    }
}

/// Ranks reasons so that causes come before their effects. For example, a failed image pull ranks before the missing
/// Secret that the image's program would have created.
pub fn chain_position(reason: Reason) -> usize {
    use Reason::*;
    let chain = [
        PodsNotCreated,
        VolumePending,
        Unschedulable,
        ImagePull,
        JobFailed,
        MissingReference,
        OutOfMemory,
        CrashLoop,
        ProbeFailing,
        Drifted,
        ExpectedObjectMissing,
        ApiUnavailable,
        WebhookUnavailable,
        WaitingForKind,
        WaitingForApp,
        NotReady,
    ];
    chain.iter().position(|link| *link == reason).map_or(0, |position| position + 1)
}
