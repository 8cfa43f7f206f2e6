use std::fmt;

use serde_json::Value;

use crate::manifest::Json;
use crate::status::{Problem, Reason};

/// A request that did not succeed.
#[derive(Clone, Debug, Default)]
pub struct ApiError {
    /// 0 if no answer came.
    pub code: u16,
    pub message: String,
    /// Each invalid field, and what is wrong with it.
    pub causes: Vec<(String, String)>,
}

impl ApiError {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// From the server's `Status`, or whatever a proxy sent in its place.
    pub fn from_status(code: u16, status: &Value, raw: &[u8]) -> Self {
        let text = || format!("HTTP {code} {}", String::from_utf8_lossy(&raw[..raw.len().min(200)]).trim());
        let cause = |cause: &Value| (cause.text("/field").to_owned(), cause.text("/message").to_owned());
        Self {
            code,
            message: status["message"].as_str().map_or_else(text, String::from),
            causes: status.list("/details/causes").iter().map(cause).collect(),
        }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 408 | 429 | 500 | 502..=504)
    }

    pub fn problem(&self) -> Problem {
        Problem::new(Reason::ApiUnavailable, self.to_string()).bounded()
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            401 => write!(
                f,
                "the API server says {}; the kubeconfig's credentials are wrong or have expired",
                self.message
            ),
            _ => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for ApiError {}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::unanswered(format!("the API server's answer is not the JSON expected, at column {}", error.column()))
    }
}

pub trait OrMissing<T> {
    /// Reads a 404 as None.
    fn or_missing(self) -> Result<Option<T>, ApiError>;
}

impl<T> OrMissing<T> for Result<T, ApiError> {
    fn or_missing(self) -> Result<Option<T>, ApiError> {
        self.map(Some).or_else(|error| if error.code == 404 { Ok(None) } else { Err(error) })
    }
}
