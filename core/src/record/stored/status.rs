use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::{list, stored_enum};
use super::id::Id;
use crate::status;

stored_enum! {
    State for status::State { Degraded, Blocked, RolledBack, Progressing, Held, Suspended, Healthy }
}

stored_enum! {
    Reason for status::Reason {
        InvalidSpec,
        NotPinned,
        DigestMismatch,
        NotVerified,
        NotAllowed,
        LimitReached,
        FetchFailed,
        RenderFailed,
        EmptyRender,
        RequirementNotMet,
        UnknownKind,
        Rejected,
        ImmutableField,
        OwnedByAnotherApp,
        WaitingForApp,
        WaitingForKind,
        DependencyCycle,
        WebhookUnavailable,
        HookFailed,
        JobFailed,
        CrashLoop,
        OutOfMemory,
        ImagePull,
        Unschedulable,
        ProbeFailing,
        MissingReference,
        PodsNotCreated,
        VolumePending,
        ApiUnavailable,
        ExpectedObjectMissing,
        Drifted,
        NotReady,
        Suspended,
        Requested,
        AwaitsApproval,
        AwaitsCluster,
        OutsideWindow,
        OnHold,
        AwaitsAdoption,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Problem {
    reason: Reason,
    object: Option<Id>,
    message: String,
    evidence: Vec<String>,
    hint: Option<String>,
}

impl From<&status::Problem> for Problem {
    fn from(problem: &status::Problem) -> Self {
        let status::Problem { reason, object, message, evidence, hint } = problem;
        Self {
            reason: (*reason).into(),
            object: object.as_ref().map(Into::into),
            message: message.clone(),
            evidence: evidence.clone(),
            hint: hint.clone(),
        }
    }
}

impl Problem {
    /// This is not a `From` impl, because one would stop `?` from inferring `status::Problem` as a closure's error.
    pub fn load(self) -> status::Problem {
        let Self { reason, object, message, evidence, hint } = self;
        status::Problem {
            reason: reason.into(),
            object: object.map(Into::into),
            message,
            evidence: list(evidence),
            hint,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Kept {
    HoldsData { claims: Vec<String> },
    UsesData { claims: Vec<String> },
    AppHoldsData,
    HasInstances { count: usize },
    NamespaceInUse { by: Vec<String> },
    KindDeclaredBy(Arc<str>),
    KindProtectedBy(String),
    NamespaceProtectedBy(String),
    MovedTo(Arc<str>),
    Annotated,
    PruneOff,
    Suspended,
    OwnInstallation,
    NoAppRemains,
    AwaitsRender(Arc<str>),
    AwaitsApply(Arc<str>),
    AwaitsHealth,
    AwaitsOldPods(String),
    InUse(String),
    Terminating { finalizers: Vec<String> },
    Unverified(String),
}

impl Kept {
    /// Gives None for a reason that is never stored.
    pub fn of(kept: &status::Kept) -> Option<Self> {
        Some(match kept {
            status::Kept::HoldsData { claims } => Self::HoldsData { claims: claims.clone() },
            status::Kept::UsesData { claims } => Self::UsesData { claims: claims.clone() },
            status::Kept::AppHoldsData => Self::AppHoldsData,
            status::Kept::HasInstances { count } => Self::HasInstances { count: *count },
            status::Kept::NamespaceInUse { by } => Self::NamespaceInUse { by: by.clone() },
            status::Kept::KindProtectedBy(instance) => Self::KindProtectedBy(instance.clone()),
            status::Kept::KindDeclaredBy(app) => Self::KindDeclaredBy(app.clone()),
            status::Kept::NamespaceProtectedBy(object) => Self::NamespaceProtectedBy(object.clone()),
            status::Kept::MovedTo(app) => Self::MovedTo(app.clone()),
            status::Kept::Annotated => Self::Annotated,
            status::Kept::PruneOff => Self::PruneOff,
            status::Kept::Suspended => Self::Suspended,
            status::Kept::OwnInstallation => Self::OwnInstallation,
            status::Kept::NoAppRemains => Self::NoAppRemains,
            status::Kept::AwaitsRender(app) => Self::AwaitsRender(app.clone()),
            status::Kept::AwaitsApply(app) => Self::AwaitsApply(app.clone()),
            status::Kept::AwaitsHealth => Self::AwaitsHealth,
            status::Kept::InUse(user) => Self::InUse(user.clone()),
            status::Kept::AwaitsOldPods(workload) => Self::AwaitsOldPods(workload.clone()),
            status::Kept::Terminating { finalizers } => Self::Terminating { finalizers: finalizers.clone() },
            status::Kept::Unverified(why) => Self::Unverified(why.clone()),
            status::Kept::Untracked => return None,
        })
    }
}

impl From<Kept> for status::Kept {
    fn from(kept: Kept) -> Self {
        match kept {
            Kept::HoldsData { claims } => Self::HoldsData { claims: list(claims) },
            Kept::UsesData { claims } => Self::UsesData { claims: list(claims) },
            Kept::AppHoldsData => Self::AppHoldsData,
            Kept::HasInstances { count } => Self::HasInstances { count },
            Kept::NamespaceInUse { by } => Self::NamespaceInUse { by: list(by) },
            Kept::KindDeclaredBy(app) => Self::KindDeclaredBy(app),
            Kept::KindProtectedBy(instance) => Self::KindProtectedBy(instance),
            Kept::NamespaceProtectedBy(object) => Self::NamespaceProtectedBy(object),
            Kept::MovedTo(app) => Self::MovedTo(app),
            Kept::Annotated => Self::Annotated,
            Kept::PruneOff => Self::PruneOff,
            Kept::Suspended => Self::Suspended,
            Kept::OwnInstallation => Self::OwnInstallation,
            Kept::NoAppRemains => Self::NoAppRemains,
            Kept::AwaitsRender(app) => Self::AwaitsRender(app),
            Kept::AwaitsApply(app) => Self::AwaitsApply(app),
            Kept::AwaitsHealth => Self::AwaitsHealth,
            Kept::InUse(user) => Self::InUse(user),
            Kept::AwaitsOldPods(workload) => Self::AwaitsOldPods(workload),
            Kept::Terminating { finalizers } => Self::Terminating { finalizers: list(finalizers) },
            Kept::Unverified(why) => Self::Unverified(why),
        }
    }
}
