//! What every end-to-end test stands on: a lab cluster, a git repository and the real binary.

pub mod admission;
pub mod authoring;
pub mod browser;
pub mod charts;
pub mod fixtures;
pub mod flaky;
pub mod fleet;
mod forward;
mod gate;
pub mod gitea;
pub mod gpg;
mod http;
pub mod importing;
pub mod jwt;
pub mod key_stores;
mod lab;
mod process;
pub mod registry;
mod released;
mod report;
mod scenario;
pub mod serving;
pub mod shapes;
pub mod sshd;
pub mod tls;
pub mod token_service;
pub mod upstream;
mod wait;

pub use gate::Gate;
pub use http::{Received, Reply, Server};
pub use lab::Lab;
pub use process::{Background, Run, run};
pub use report::Report;
pub use scenario::Scenario;
pub use serde_json::{Value, json};
pub use wait::{eventually, until, within};
