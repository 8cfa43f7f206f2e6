//! A daemon with its ports open, and a client that sends exactly what it is given.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use super::{Background, Scenario, Value, eventually};

pub struct Serving {
    pub daemon: Background,
    /// The address of the webhook, metrics and probes.
    pub operations: String,
    pub page: String,
}

impl Serving {
    /// `config` is the text of the configuration file, which lies in the scenario's scratch folder.
    pub fn start(s: &Scenario, repository: &str, poll: &str, config: &str) -> Self {
        Self::start_with(s, s.command(&format!("run {repository} --poll {poll}")), config)
    }

    /// `run` is the command that starts the daemon.
    pub fn start_with(s: &Scenario, mut run: Command, config: &str) -> Self {
        let flags = format!("--listen 127.0.0.1:0 --page 127.0.0.1:0 {}", s.config_flag(config));
        let daemon = s.background(run.args(flags.split_whitespace()));
        let (operations, page) = (port_after(&daemon, "listening on"), port_after(&daemon, "status page on"));
        Self { daemon, operations, page }
    }

    /// What the status page's API says of the app, or of the whole cluster if `app` is empty.
    pub fn api_status(&self, app: &str) -> Value {
        let filter = if app.is_empty() { String::new() } else { format!("&app={app}") };
        serde_json::from_str(&get(&self.page, &format!("/api/status?cluster=default{filter}")).body).unwrap()
    }

    /// Waits until /metrics has a line that is `sample`.
    #[track_caller]
    pub fn await_metric(&self, sample: &str) {
        eventually(&format!("the metrics have {sample}"), || {
            let metrics = get(&self.operations, "/metrics").body;
            if metrics.lines().any(|line| line == sample) { Ok(()) } else { Err(metrics) }
        });
    }
}

fn port_after(daemon: &Background, words: &str) -> String {
    let pattern = regex::Regex::new(&format!(r"{words} \S*?(127\.0\.0\.1:\d+)\D")).unwrap();
    eventually(&format!("the log says {words:?}"), || {
        let log = daemon.log();
        pattern.captures(&log).map(|found| found[1].to_owned()).ok_or_else(|| log.clone())
    })
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub fn get(address: &str, path: &str) -> Answer {
    exchange(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n"))
}

/// `headers` are whole lines, such as `X-Gitlab-Token: secret`.
pub fn post(address: &str, path: &str, headers: &[String], body: &str) -> Answer {
    let headers: String = headers.iter().flat_map(|line| [line.as_str(), "\r\n"]).collect();
    let head = format!("POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}", body.len());
    exchange(address, &format!("{head}\r\n{body}"))
}

pub fn exchange(address: &str, request: &str) -> Answer {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no reply, only {text:?}"));
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}
