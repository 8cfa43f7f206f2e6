use serde::Serialize;

use crate::spec::AppName;

/// Something that a person asks of whoever holds the Lease. No app means every app.
///
/// `Serialize` is for printing. [`Request::encode`] gives what is stored.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", tag = "action")]
pub enum Request {
    Suspend {
        app: Option<AppName>,
    },
    Resume {
        app: Option<AppName>,
    },
    Rollback {
        app: AppName,
        to: Option<String>,
    },
    Prune {
        app: Option<AppName>,
    },
    Forget {
        app: AppName,
    },
    /// A standby replica received a webhook, and asks the Lease's holder to fetch.
    Fetch,
    Promote {
        revision: String,
    },
}

impl Request {
    pub fn app(&self) -> Option<&AppName> {
        match self {
            Self::Suspend { app } | Self::Resume { app } | Self::Prune { app } => app.as_ref(),
            Self::Rollback { app, .. } | Self::Forget { app } => Some(app),
            Self::Fetch | Self::Promote { .. } => None,
        }
    }
}
