use std::sync::{Arc, Mutex};

use trueup_core::status::Problem;

use crate::source::http::Http;
use crate::source::{fetch_failed, locked};

/// What one use of a remote shares with its transport.
pub struct Context {
    pub http: Arc<Http>,
    /// The first failure. libgit2 passes on only a message, and sometimes replaces even that.
    pub problem: Mutex<Option<Problem>>,
}

impl Context {
    pub fn fail(&self, problem: Problem) -> std::io::Error {
        let error = std::io::Error::other(problem.message.clone());
        locked(&self.problem).get_or_insert(problem);
        error
    }
}

pub fn login_refused() -> Problem {
    fetch_failed("it refused the login, or none was found; check this host's entry under `credentials` in the config")
}

pub fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}

/// The program that the server runs for a step.
pub fn program_of(step: git2::transport::Service) -> &'static str {
    use git2::transport::Service::{UploadPack, UploadPackLs};
    if matches!(step, UploadPack | UploadPackLs) { "git-upload-pack" } else { "git-receive-pack" }
}
