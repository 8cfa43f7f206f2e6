use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::record;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "action")]
pub enum Request {
    Suspend { app: Option<Arc<str>> },
    Resume { app: Option<Arc<str>> },
    Rollback { app: Arc<str>, to: Option<String> },
    Prune { app: Option<Arc<str>> },
    Forget { app: Arc<str> },
    Fetch,
    Promote { revision: String },
}

impl From<&record::Request> for Request {
    fn from(request: &record::Request) -> Self {
        match request {
            record::Request::Suspend { app } => Self::Suspend { app: app.clone() },
            record::Request::Resume { app } => Self::Resume { app: app.clone() },
            record::Request::Rollback { app, to } => Self::Rollback { app: app.clone(), to: to.clone() },
            record::Request::Prune { app } => Self::Prune { app: app.clone() },
            record::Request::Forget { app } => Self::Forget { app: app.clone() },
            record::Request::Fetch => Self::Fetch,
            record::Request::Promote { revision } => Self::Promote { revision: revision.clone() },
        }
    }
}

impl From<Request> for record::Request {
    fn from(request: Request) -> Self {
        match request {
            Request::Suspend { app } => Self::Suspend { app },
            Request::Resume { app } => Self::Resume { app },
            Request::Rollback { app, to } => Self::Rollback { app, to },
            Request::Prune { app } => Self::Prune { app },
            Request::Forget { app } => Self::Forget { app },
            Request::Fetch => Self::Fetch,
            Request::Promote { revision } => Self::Promote { revision },
        }
    }
}
