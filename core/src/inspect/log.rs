//! The end of a container's log.

use super::inspector::{Inspector, Trigger};
use crate::manifest::{Json, ObjectId};
use crate::status::printable;
use crate::store::StoreError;

const MAX_LINES: usize = 500;
const WHOLE_LINE: usize = 4096;
const MAX_BYTES: usize = 1 << 20;

pub struct Log {
    pub containers: Vec<String>,
    pub container: String,
    /// Whether the container has run before.
    pub has_restarted: bool,
    /// The error says why the server has none to give.
    pub text: Result<String, String>,
    /// Its lines are so long that the newest did not fit.
    pub is_cut: bool,
    pub triggers: Vec<Trigger>,
}

impl Inspector<'_> {
    /// None if the pod is gone, or is not the app's. The default container is the first that is not ready.
    pub async fn log(
        &self,
        id: &ObjectId,
        container: Option<&str>,
        is_previous: bool,
    ) -> Result<Option<Log>, StoreError> {
        let mut triggers = Vec::from_iter(self.watching(id).await);
        let Some(pod) = self.own_object(id).await?.filter(|_| id.is("Pod")) else { return Ok(None) };
        let specs = pod.list("/spec/containers").iter().chain(pod.list("/spec/initContainers"));
        let containers: Vec<String> = specs.map(|spec| spec.text("/name").to_owned()).collect();
        let statuses = || pod.list("/status/initContainerStatuses").iter().chain(pod.list("/status/containerStatuses"));
        let unready = statuses().find(|status| status["ready"] == false).map(|status| status.text("/name"));
        let container = container.or(unready).or(containers.first().map(String::as_str)).unwrap_or_default().to_owned();
        let has_restarted = statuses().any(|it| it["name"] == *container && it.has("/lastState/terminated"));

        let masker = self.masker().await?;
        let call = self.get(format!("{}/log", self.subject.catalog.path(id, "")?)).accepting("*/*");
        let call = call.with("container", &container).with("previous", is_previous.to_string());
        let tail = call.clone().with("tailLines", MAX_LINES.to_string()).with("limitBytes", MAX_BYTES.to_string());
        // With its time, a line that is printed again differs from the last one.
        let (text, is_cut) = match self.api.send(tail.with("timestamps", "true").bulky()).await {
            Ok(reply) => {
                let is_cut = reply.body.len() >= MAX_BYTES;
                let mut lines: Vec<&[u8]> = reply.body.split_inclusive(|byte| *byte == b'\n').collect();
                // Half of a secret would not be recognised.
                lines.pop_if(|_| is_cut);
                // A runtime stores a long line in pieces, and would give back only the last of them.
                let known =
                    lines.last().filter(|line| line.len() < WHOLE_LINE).map(|line| line.to_vec()).unwrap_or_default();
                let tail = if known.is_empty() && !lines.is_empty() { "0" } else { "1" };
                let follow = call.with("timestamps", "true").with("tailLines", tail).with("follow", "true");
                triggers.extend((!is_cut).then_some(Trigger { call: follow, known }));
                let text: String = lines.iter().map(|line| without_time(&String::from_utf8_lossy(line))).collect();
                (Ok(masker.text(&printable(&masker.text(&text)))), is_cut)
            }
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => (Err(printable(&error.to_string())), false),
        };
        Ok(Some(Log { containers, container, has_restarted, text, is_cut, triggers }))
    }
}

/// A time between the lines of a secret would hide it from the masker.
fn without_time(line: &str) -> String {
    let stamped = line.split_once(' ').filter(|(time, _)| time.parse::<jiff::Timestamp>().is_ok());
    stamped.map_or(line, |(_, rest)| rest).into()
}
