//! What is wrong with one pod, from its status and its events.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::trouble::{LogSource, Trouble, chain_position};
use crate::manifest::Json;
use crate::status::{Problem, Reason, count, list};

/// Schedulers, provisioners and Secret writers often take this long to catch up with a new pod.
pub const GRACE: Duration = Duration::from_secs(5);
/// A container that ran for longer than this before it failed is not in a crash loop.
const MAX_CRASH_LOOP_UPTIME: Duration = Duration::from_secs(600);

pub fn time(value: &Value, pointer: &str) -> Option<Timestamp> {
    value.text(pointer).parse().ok()
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

pub fn event_text(event: &Value) -> &str {
    event.text("/message").trim()
}

pub fn waiting_reason(status: &Value) -> Option<Reason> {
    match status.text("/state/waiting/reason") {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" | "ImageInspectError" => {
            Some(Reason::ImagePull)
        }
        "CreateContainerConfigError" if is_missing(status.text("/state/waiting/message")) => {
            Some(Reason::MissingReference)
        }
        "CrashLoopBackOff" | "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            Some(Reason::CrashLoop)
        }
        _ => None,
    }
}

fn is_missing(message: &str) -> bool {
    ["not found", "couldn't find key", "non-existent"].iter().any(|words| message.contains(words))
}

pub struct Pod<'a> {
    pub body: &'a Value,
    /// The pod's events, oldest first.
    pub events: Vec<&'a Value>,
    pub settle: Duration,
    pub now: Timestamp,
}

struct Container<'a> {
    spec: &'a Value,
    status: &'a Value,
    is_init: bool,
}

impl<'a> Pod<'a> {
    fn containers(&self) -> impl Iterator<Item = Container<'a>> + use<'a> {
        let body = self.body;
        [
            ("/spec/initContainers", "/status/initContainerStatuses", true),
            ("/spec/containers", "/status/containerStatuses", false),
        ]
        .into_iter()
        .flat_map(move |(specs, statuses, is_init)| {
            body.list(statuses).iter().map(move |status| {
                let spec = body.list(specs).iter().find(|spec| spec["name"] == status["name"]);
                Container { spec: spec.unwrap_or(&Value::Null), status, is_init }
            })
        })
    }

    fn event(&self, reason: &str, container: Option<&Container>) -> Option<&'a Value> {
        let suffix = container.map_or_else(String::new, |container| format!("{{{}}}", container.status.text("/name")));
        let fits =
            |event: &&&Value| event["reason"] == reason && event.text("/involvedObject/fieldPath").ends_with(&suffix);
        self.events.iter().rfind(fits).copied()
    }

    /// When every container will have stayed up for long enough to count as Healthy.
    pub fn settles_at(&self) -> Option<Timestamp> {
        self.containers().filter_map(|container| container.settles_at(self.settle)).max()
    }

    pub fn trouble(&self) -> Option<Trouble> {
        let in_containers = self.containers().filter_map(|container| self.container_trouble(&container));
        let earliest = in_containers.min_by_key(|trouble| chain_position(trouble.problem.reason));
        self.unscheduled().or(earliest).or_else(|| self.not_started()).or_else(|| self.waiting_for())
    }

    /// What the pod is waiting for. The pod may only be slow, so it fails only at the app's timeout.
    fn waiting_for(&self) -> Option<Trouble> {
        time(self.body, "/status/startTime").filter(|started| later(*started, GRACE) <= self.now)?;
        let is_unfinished =
            |it: &Container| it.is_init && it.spec["restartPolicy"] != "Always" && it.status.has("/state/running");
        let gates = self.body.list("/spec/readinessGates").iter().map(|gate| gate.text("/conditionType"));
        let closed: Vec<&str> = gates.filter(|gate| !self.body.is_true(gate)).collect();
        let (message, log) = match self.containers().find(is_unfinished) {
            Some(init) => (format!("{} has not finished", init.name()), self.log(&init, false)),
            None if closed.is_empty() || !self.body.is_true("ContainersReady") => return None,
            None => (format!("its pod waits for the readiness gate {}", list(closed)), None),
        };
        Some(Trouble { fails_at: Some(Timestamp::MAX), log, ..Trouble::new(Problem::new(Reason::NotReady, message)) })
    }

    fn after_grace(&self, problem: Problem) -> Trouble {
        let created = time(self.body, "/metadata/creationTimestamp").unwrap_or(self.now);
        Trouble { fails_at: Some(later(created, GRACE)), ..Trouble::new(problem) }
    }

    fn unscheduled(&self) -> Option<Trouble> {
        let scheduled = self.body.condition("PodScheduled");
        let message = scheduled.text("/message");
        // The rest of the message is about the scheduler's fallbacks, and does not name the cause.
        let message = [" preemption:", " no new claims to deallocate"]
            .iter()
            .fold(message, |text, tail| text.split(tail).next().unwrap_or(text));
        let (reason, hint) =
            if message.to_lowercase().contains("persistentvolumeclaim") || message.contains("persistent volumes") {
                (
                    Reason::VolumePending,
                    "check that the claim exists, and that its StorageClass has a provisioner or a free volume",
                )
            } else {
                (Reason::Unschedulable, "add a node that fits, or change the pod's requests, selector or tolerations")
            };
        let claims = self
            .body
            .list("/spec/volumes")
            .iter()
            .filter_map(|volume| volume.at("/persistentVolumeClaim/claimName").as_str());
        let claims = (reason == Reason::VolumePending).then(|| format!("it mounts the claim {}", list(claims)));
        let problem = Problem::new(reason, format!("its pod cannot be scheduled: {message}"))
            .with_evidence(claims)
            .with_hint(hint);
        (scheduled["status"] == "False").then(|| self.after_grace(problem))
    }

    /// Why a scheduled pod has started no container. Only its events give the reason.
    fn not_started(&self) -> Option<Trouble> {
        if self.body.text("/status/phase") == "Failed" {
            let message =
                format!("its pod failed: {} {}", self.body.text("/status/reason"), self.body.text("/status/message"));
            return Some(Trouble::new(Problem::new(Reason::NotReady, message)));
        }
        if self.containers().any(|container| !container.status.has("/state/waiting")) {
            return None;
        }
        let event = ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "NetworkNotReady"]
            .iter()
            .find_map(|reason| self.event(reason, None))?;
        let message = event_text(event);
        let problem = match event.text("/reason") {
            "FailedMount" if is_missing(message) && (message.contains("secret") || message.contains("configmap")) => {
                Problem::new(Reason::MissingReference, message).with_hint(CREATE_IT)
            }
            "FailedMount" | "FailedAttachVolume" => Problem::new(Reason::VolumePending, message),
            _ => Problem::new(Reason::NotReady, message)
                .with_hint("check the node's network plugin and container runtime"),
        };
        Some(self.after_grace(problem))
    }

    fn container_trouble(&self, container: &Container) -> Option<Trouble> {
        let (name, waiting) = (container.name(), container.status.text("/state/waiting/message"));
        match waiting_reason(container.status) {
            Some(Reason::ImagePull) => {
                let failure = self.events.iter().rfind(|event| event_text(event).starts_with("Failed to pull"));
                let problem = Problem::new(
                    Reason::ImagePull,
                    format!("{name} cannot pull {}", container.spec.text("/image")),
                )
                .with_evidence([failure.map_or(waiting, |event| event_text(event))])
                .with_hint(
                    "check the image's name and tag, its imagePullSecrets, and that the node reaches the registry",
                );
                Some(Trouble::new(problem))
            }
            Some(Reason::MissingReference) => Some(self.after_grace(
                Problem::new(Reason::MissingReference, format!("{name}: {waiting}")).with_hint(CREATE_IT),
            )),
            Some(reason) if container.last_exit().is_none() => {
                Some(Trouble::new(Problem::new(reason, format!("{name} cannot start: {waiting}"))))
            }
            _ => self.crash(container).or_else(|| self.unready(container)),
        }
    }

    fn crash(&self, container: &Container) -> Option<Trouble> {
        let exit = container.last_exit()?;
        let (code, restarts) = (exit.number("/exitCode"), container.status.number("/restartCount"));
        let may_end = container.is_init && container.spec["restartPolicy"] != "Always"
            || self.body.text("/spec/restartPolicy") != "Always";
        let has_recovered =
            container.status["ready"] == true && container.settles_at(self.settle).is_none_or(|at| at <= self.now);
        let ran_long = container.last_life().is_some_and(|life| life > MAX_CRASH_LOOP_UPTIME)
            && container.status.has("/state/running");
        if code == 0 && may_end || has_recovered || ran_long {
            return None;
        }
        let (name, tally) = (container.name(), count(restarts as usize, "restart"));
        let killing = self.event("Killing", Some(container)).filter(|event| event_text(event).contains("probe"));
        let problem = if exit["reason"] == "OOMKilled" {
            let limit = container.spec.at("/resources/limits/memory").as_str().unwrap_or("none");
            Problem::new(
                Reason::OutOfMemory,
                format!("{name} is killed for using too much memory (limit: {limit}, {tally})"),
            )
            .with_hint("raise resources.limits.memory, or lower what the program uses")
        } else if let Some(killing) = killing {
            Problem::new(Reason::ProbeFailing, format!("{} ({tally})", event_text(killing)))
                .with_evidence(self.event("Unhealthy", Some(container)).map(event_text))
                .with_hint(CHECK_PROBE)
        } else if self.body.text("/spec/restartPolicy") == "Never" {
            Problem::new(Reason::JobFailed, format!("{name} exited with code {code}"))
        } else {
            let hook = self.event("FailedPostStartHook", Some(container)).map(|_| "its postStart hook failed");
            Problem::new(Reason::CrashLoop, format!("{name} exits with code {code} ({tally})")).with_evidence(hook)
        };
        let problem =
            problem.with_evidence(exit.text("/message").lines().rev().take(5).collect::<Vec<_>>().into_iter().rev());
        let log = self.log(container, !container.status.has("/state/terminated"));
        // A Job has its own limit on tries.
        let is_persistent = restarts >= 2 && self.body.label("job-name").is_empty();
        Some(Trouble { log, is_persistent, ..Trouble::new(problem) })
    }

    fn unready(&self, container: &Container) -> Option<Trouble> {
        let started =
            time(container.status, "/state/running/startedAt").filter(|_| container.status["ready"] != true)?;
        let event = self.event("Unhealthy", Some(container))?;
        let probe =
            &container.spec[if container.status["started"] == false { "startupProbe" } else { "readinessProbe" }];
        let allowed = probe.number("/periodSeconds").saturating_mul(probe.number("/failureThreshold"));
        let allowed = Duration::from_secs(allowed.saturating_add(probe.number("/initialDelaySeconds")).unsigned_abs());
        let problem =
            Problem::new(Reason::ProbeFailing, format!("{} is not ready: {}", container.name(), event_text(event)));
        let fails_at = Some(later(started, allowed.max(GRACE)));
        Some(Trouble { fails_at, log: self.log(container, false), ..Trouble::new(problem.with_hint(CHECK_PROBE)) })
    }

    fn log(&self, container: &Container, previous: bool) -> Option<LogSource> {
        Some(LogSource { pod: self.body.name().into(), container: container.status["name"].as_str()?.into(), previous })
    }
}

const CREATE_IT: &str = "create it, correct the name, or mark the reference optional";
const CHECK_PROBE: &str = "check the probe's port and path, or give the program longer to start";

impl Container<'_> {
    fn name(&self) -> String {
        format!("{}container {}", if self.is_init { "init " } else { "" }, self.status.text("/name"))
    }

    fn last_exit(&self) -> Option<&Value> {
        ["/state/terminated", "/lastState/terminated"]
            .iter()
            .map(|pointer| self.status.at(pointer))
            .find(|exit| !exit.is_null())
    }

    fn last_life(&self) -> Option<Duration> {
        let exit = self.last_exit()?;
        Some(time(exit, "/finishedAt")?.duration_since(time(exit, "/startedAt")?).unsigned_abs())
    }

    /// When the container counts as stable. One that keeps crashing must stay up for twice as long as its last run, or
    /// it would count as stable between crashes.
    fn settles_at(&self, settle: Duration) -> Option<Timestamp> {
        let started = time(self.status, "/state/running/startedAt")?;
        let in_loop =
            self.last_life().filter(|life| self.status.number("/restartCount") > 0 && *life <= MAX_CRASH_LOOP_UPTIME);
        let wait = match in_loop {
            Some(life) if self.status.number("/restartCount") > 1 => settle.max(life * 2),
            Some(life) => settle.max((life * 2).min(Duration::from_secs(60))),
            None if self.spec.has("/readinessProbe") || settle.is_zero() => return None,
            None => settle,
        };
        // Start times are cut to the second, and the kubelet reports an exit about a second late.
        Some(later(started, wait + Duration::from_secs(2)))
    }
}
