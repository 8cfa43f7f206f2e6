use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::app::Record;
use super::gates::Pause;
use crate::manifest::Digest;
use crate::spec::{AppName, Span};
use crate::status::KeptObject;

/// A request must fit in an annotation.
const MAX_LISTED: usize = 5000;

/// Something that a person asks of whoever holds the Lease. No app means every app.
///
/// `Serialize` is for printing. [`Request::encode`] gives what is stored.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", tag = "action")]
pub enum Request {
    Suspend {
        app: Option<AppName>,
        #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
        span: Option<Span>,
    },
    Hold {
        app: Option<AppName>,
        #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
        span: Option<Span>,
    },
    Unhold {
        app: Option<AppName>,
    },
    Approve {
        app: AppName,
        /// Of the change that waits.
        digest: Digest,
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
        /// What was listed when it was asked, as more may be by the time it is carried out. Earlier releases give None.
        listed: Option<BTreeSet<Digest>>,
        /// The digests of their UIDs, as a name may have a newer object by then. None if they do not fit.
        #[serde(skip)]
        uids: Option<BTreeSet<Digest>>,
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
    /// Confirms the deletion of `kept`, each for the reason that it gives.
    pub fn prune(app: Option<AppName>, kept: &[KeptObject]) -> Self {
        let confirmed = kept.iter().filter(|kept| kept.prunable && app.as_ref().is_none_or(|app| kept.app == *app));
        let listed: BTreeSet<Digest> = confirmed.clone().take(MAX_LISTED).map(KeptObject::digest).collect();
        let uids = (listed.len() * 2 <= MAX_LISTED).then(|| confirmed.map(|kept| Digest::of(&kept.uid)).collect());
        Self::Prune { listed: Some(listed), uids, app }
    }

    /// Names all that decides what this request does to an app.
    ///
    /// A request that carries its basis is refused once that has changed, so it does only what its sender was shown.
    pub fn basis(&self, record: &Record) -> Digest {
        let (controls, live) = (&record.controls, record.current.as_ref().map(|content| content.digest));
        let terms = |pause: &Option<Box<Pause>>| {
            pause.as_ref().map(|it| (it.asked.at.as_second(), it.until.map(|until| until.as_second())))
        };
        let facts = match self {
            Self::Suspend { .. } => json!(terms(&controls.suspension)),
            Self::Hold { .. } => json!(terms(&controls.hold)),
            Self::Unhold { .. } => json!([terms(&controls.hold), record.waiting.as_ref().map(|it| it.digest)]),
            Self::Resume { .. } => json!([terms(&controls.suspension), live, record.resumed().map(|it| it.digest)]),
            Self::Approve { digest, .. } => json!([digest, live]),
            Self::Rollback { to, .. } => {
                json!([live, record.to_restore(to.as_deref()).ok().map(|it| it.content.digest)])
            }
            Self::Prune { .. } => {
                let kept = record
                    .inventory
                    .iter()
                    .filter_map(|(id, item)| Some((id, &item.uid, item.kept.as_ref()?.to_string())));
                json!(kept.collect::<Vec<_>>())
            }
            Self::Forget { .. } | Self::Fetch | Self::Promote { .. } => Value::Null,
        };
        Digest::of(&(self.action(), self.app(), facts))
    }

    /// The command that asks for it.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Suspend { .. } => "suspend",
            Self::Resume { .. } => "resume",
            Self::Hold { .. } => "hold",
            Self::Unhold { .. } => "unhold",
            Self::Approve { .. } => "approve",
            Self::Rollback { .. } => "rollback",
            Self::Prune { .. } => "prune",
            Self::Forget { .. } => "forget",
            Self::Fetch => "fetch",
            Self::Promote { .. } => "promote",
        }
    }

    pub fn app(&self) -> Option<&AppName> {
        match self {
            Self::Suspend { app, .. }
            | Self::Resume { app }
            | Self::Hold { app, .. }
            | Self::Unhold { app }
            | Self::Prune { app, .. } => app.as_ref(),
            Self::Rollback { app, .. } | Self::Approve { app, .. } | Self::Forget { app } => Some(app),
            Self::Fetch | Self::Promote { .. } => None,
        }
    }
}
