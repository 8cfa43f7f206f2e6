use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::manifest::Digest;
use crate::record;
use crate::spec::Span;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "action")]
pub enum Request {
    Suspend {
        app: Option<Arc<str>>,
    },
    /// It has a name of its own, or an earlier release would take it for one that never ends.
    SuspendFor {
        app: Option<Arc<str>>,
        span: Duration,
    },
    Hold {
        app: Option<Arc<str>>,
        span: Option<Duration>,
    },
    Unhold {
        app: Option<Arc<str>>,
    },
    Approve {
        app: Arc<str>,
        digest: Digest,
    },
    Resume {
        app: Option<Arc<str>>,
    },
    Rollback {
        app: Arc<str>,
        to: Option<String>,
    },
    Prune {
        app: Option<Arc<str>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        listed: Option<BTreeSet<Digest>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        uids: Option<BTreeSet<Digest>>,
    },
    Forget {
        app: Arc<str>,
    },
    Fetch,
    Promote {
        revision: String,
    },
}

impl From<&record::Request> for Request {
    fn from(request: &record::Request) -> Self {
        match request {
            record::Request::Suspend { app, span: None } => Self::Suspend { app: app.clone() },
            record::Request::Suspend { app, span: Some(span) } => Self::SuspendFor { app: app.clone(), span: span.0 },
            record::Request::Hold { app, span } => Self::Hold { app: app.clone(), span: span.map(|span| span.0) },
            record::Request::Unhold { app } => Self::Unhold { app: app.clone() },
            record::Request::Approve { app, digest } => Self::Approve { app: app.clone(), digest: *digest },
            record::Request::Resume { app } => Self::Resume { app: app.clone() },
            record::Request::Rollback { app, to } => Self::Rollback { app: app.clone(), to: to.clone() },
            record::Request::Prune { app, listed, uids } => {
                Self::Prune { app: app.clone(), listed: listed.clone(), uids: uids.clone() }
            }
            record::Request::Forget { app } => Self::Forget { app: app.clone() },
            record::Request::Fetch => Self::Fetch,
            record::Request::Promote { revision } => Self::Promote { revision: revision.clone() },
        }
    }
}

impl From<Request> for record::Request {
    fn from(request: Request) -> Self {
        match request {
            Request::Suspend { app } => Self::Suspend { app, span: None },
            Request::SuspendFor { app, span } => Self::Suspend { app, span: Some(Span(span)) },
            Request::Hold { app, span } => Self::Hold { app, span: span.map(Span) },
            Request::Unhold { app } => Self::Unhold { app },
            Request::Approve { app, digest } => Self::Approve { app, digest },
            Request::Resume { app } => Self::Resume { app },
            Request::Rollback { app, to } => Self::Rollback { app, to },
            Request::Prune { app, listed, uids } => Self::Prune { app, listed, uids },
            Request::Forget { app } => Self::Forget { app },
            Request::Fetch => Self::Fetch,
            Request::Promote { revision } => Self::Promote { revision },
        }
    }
}
