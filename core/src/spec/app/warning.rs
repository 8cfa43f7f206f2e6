//! What `check` and an app's notes warn of.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum WarningCode {
    AmbiguousYaml,
    DuplicateKey,
    DuplicateObject,
    EncryptedData,
    FloatingImage,
    IgnoredMarks,
    LargeNumber,
    MovingLink,
    RandomOutput,
    StaleLookup,
    StalePods,
    UncheckedValues,
    UnmarkedObject,
    UnusedFile,
    UnusedImage,
    UnusedPatch,
    VariableInChart,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub message: String,
    pub code: WarningCode,
}

impl WarningCode {
    pub fn with(self, message: impl Into<String>) -> Warning {
        Warning { message: message.into(), code: self }
    }
}

/// Records store this text.
impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{:?}]", self.message, self.code)
    }
}

impl Warning {
    pub fn parse(text: &str) -> Option<Self> {
        let (message, code) = text.strip_suffix(']')?.rsplit_once(" [")?;
        Some(serde_json::from_value::<WarningCode>(code.into()).ok()?.with(message))
    }
}
