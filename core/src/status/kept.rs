use std::fmt;

use serde::Serialize;

use super::{count, list};
use crate::manifest::{Digest, ObjectId};
use crate::spec::AppName;

/// Why an object that left git is still in the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Kept {
    /// The object is a volume or a claim, or it owns these claims.
    HoldsData {
        claims: Vec<String>,
    },
    /// The object is a StatefulSet of a removed app. Its claims would survive, but the password for their data would
    /// not.
    UsesData {
        claims: Vec<String>,
    },
    AppHoldsData,
    HasInstances {
        count: usize,
    },
    NamespaceInUse {
        by: Vec<String>,
    },
    /// The object is a CRD that this app still uses. `prune --yes` does not delete it.
    KindDeclaredBy(AppName),
    /// The object is a CRD that has this annotated instance. `prune --yes` does not delete it.
    KindProtectedBy(String),
    /// The object is a Namespace that holds this declared or annotated object. `prune --yes` does not delete it.
    NamespaceProtectedBy(String),
    MovedTo(AppName),
    Annotated,
    PruneOff,
    Suspended,
    OwnInstallation,
    NoAppRemains,
    AwaitsRender(AppName),
    /// The named app is not applied yet. It may be the object's app under a new name, or declare the object with a
    /// typo.
    AwaitsApply(AppName),
    AwaitsHealth,
    /// The named workload still has pods of its old template.
    AwaitsOldPods(String),
    /// The named workload or app still uses it.
    InUse(String),
    Terminating {
        finalizers: Vec<String>,
    },
    Unverified(String),
    /// trueup applied it, but no record lists it, so it belongs to no app.
    Untracked,
}

impl Kept {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::HoldsData { .. } | Self::UsesData { .. } => "HoldsData",
            Self::AppHoldsData => "AppHoldsData",
            Self::HasInstances { .. } | Self::KindDeclaredBy(_) | Self::KindProtectedBy(_) => "HasInstances",
            Self::NamespaceInUse { .. } | Self::NamespaceProtectedBy(_) => "NamespaceInUse",
            Self::MovedTo(_) => "MovedTo",
            Self::Annotated => "Annotated",
            Self::PruneOff => "PruneOff",
            Self::Suspended => "Suspended",
            Self::OwnInstallation => "OwnInstallation",
            Self::NoAppRemains => "NoAppRemains",
            Self::AwaitsRender(_) => "AwaitsRender",
            Self::AwaitsApply(_) => "AwaitsApply",
            Self::AwaitsHealth | Self::AwaitsOldPods(_) => "AwaitsHealth",
            Self::InUse(_) => "InUse",
            Self::Terminating { .. } => "Terminating",
            Self::Unverified(_) => "Unverified",
            Self::Untracked => "Untracked",
        }
    }

    /// What a record stores when a person waives this reason. Each failed check is a reason of its own.
    pub fn waiver(&self) -> String {
        match self {
            Self::Unverified(why) => format!("{}: {why}", self.reason()),
            _ => self.reason().into(),
        }
    }

    /// Whether `trueup prune --yes` deletes an object that is kept for this reason.
    pub fn yields_to_confirmation(&self) -> bool {
        let is_declared = matches!(
            self,
            Self::MovedTo(_) | Self::KindDeclaredBy(_) | Self::KindProtectedBy(_) | Self::NamespaceProtectedBy(_)
        );
        !is_declared
            && !matches!(
                self,
                Self::Annotated | Self::PruneOff | Self::Suspended | Self::Terminating { .. } | Self::Untracked
            )
    }
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HoldsData { claims } if claims.is_empty() => f.write_str("it holds data"),
            Self::HoldsData { claims } => write!(f, "deleting it would delete the data in {}", list(claims)),
            Self::UsesData { claims } => write!(f, "it keeps data in {}", list(claims)),
            Self::AppHoldsData => f.write_str("its app holds data, so all of the app is kept"),
            Self::HasInstances { count: number } => {
                write!(f, "deleting it would delete {}", count(*number, "instance"))
            }
            Self::NamespaceInUse { by } => write!(f, "it still holds {}", list(by)),
            Self::KindDeclaredBy(app) => {
                write!(f, "deleting it would delete the instances that the app {app} declares")
            }
            Self::KindProtectedBy(instance) => write!(f, "deleting it would delete {instance}, which asks to be kept"),
            Self::NamespaceProtectedBy(what) => write!(f, "it still holds {what}"),
            Self::MovedTo(app) => write!(f, "the app {app} declares it, and has not taken it over yet"),
            Self::Annotated => f.write_str("an annotation or a label on it asks to keep it"),
            Self::PruneOff => f.write_str("its app says `prune: false`"),
            Self::Suspended => f.write_str("its app is suspended"),
            Self::OwnInstallation => f.write_str("trueup itself runs on it"),
            Self::NoAppRemains => {
                f.write_str("no recorded app remained in git, or in its generator's list, which may be the wrong repository or path")
            }
            Self::AwaitsRender(app) => write!(f, "the app {app} has not rendered, and might declare it"),
            Self::AwaitsApply(app) => write!(f, "the app {app} may be meant to replace it, and is not applied yet"),
            Self::AwaitsOldPods(workload) => write!(f, "old pods of {workload} still run, and may need it"),
            Self::InUse(user) => write!(f, "{user} still uses it"),
            Self::AwaitsHealth => f.write_str("what replaces it is not Healthy yet"),
            Self::Terminating { finalizers } if finalizers.is_empty() => f.write_str("it is being deleted"),
            Self::Terminating { finalizers } => write!(f, "its deletion waits for the finalizer {}", list(finalizers)),
            Self::Unverified(why) => write!(f, "it could not be checked or deleted: {why}"),
            Self::Untracked => {
                f.write_str("trueup applied it, but no record lists it; declare it in an app, or delete it by hand")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct KeptObject {
    /// The name is empty for an untracked object.
    pub app: AppName,
    pub object: String,
    pub reason: &'static str,
    pub message: String,
    /// Whether `trueup prune --yes` deletes the object.
    pub prunable: bool,
    /// The UID that the record has for the object.
    #[serde(skip)]
    pub uid: Option<String>,
}

impl KeptObject {
    /// Names the object together with its reason.
    pub fn digest(&self) -> Digest {
        Digest::of(&(&self.app, &self.object, &self.message))
    }

    pub fn new(app: &AppName, id: &ObjectId, kept: &Kept) -> Self {
        let message = super::one_line(&kept.to_string(), 400);
        Self {
            app: app.clone(),
            object: id.to_string(),
            reason: kept.reason(),
            message,
            prunable: kept.yields_to_confirmation(),
            uid: None,
        }
    }
}
