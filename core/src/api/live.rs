use jiff::Timestamp;
use serde_json::Value;

use crate::health::{self, StatusHint, Verdict};
use crate::manifest::{Digest, GroupKind, Json, ObjectId, fields};
use crate::record::Role;
use crate::spec::HealthRule;

pub const DEFAULT_NAMESPACE: &str = "trueup-system";
const LABEL_PREFIX: &str = "owner.trueup/";

/// What tells one installation's objects from another's.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Where its records are.
    pub namespace: String,
    pub manager: String,
    pub label: String,
}

impl Identity {
    pub fn new(namespace: &str) -> Self {
        let manager = if namespace == DEFAULT_NAMESPACE { "trueup".into() } else { format!("trueup/{namespace}") };
        Self { namespace: namespace.into(), manager, label: format!("{LABEL_PREFIX}{namespace}") }
    }

    /// A label alone may be a copy, and `trueup forget` removes only the label.
    pub fn owns(&self, object: &Value) -> bool {
        !object.label(&self.label).is_empty() && fields::is_managed_by(object, &self.manager)
    }

    /// The state namespace of another installation that applied `object`. A label alone may be a copy.
    pub fn other_installation(&self, object: &Value) -> Option<String> {
        let mut others = object.members("/metadata/labels").filter_map(|(key, _)| key.strip_prefix(LABEL_PREFIX));
        others
            .find(|other| *other != self.namespace && fields::is_managed_by(object, &Self::new(other).manager))
            .map(String::from)
    }
}

/// The times of `managedFields` are whole seconds, in a form that sorts as text.
fn is_last_written_by(object: &Value, manager: &str) -> bool {
    let entries = object.list("/metadata/managedFields").iter();
    entries.map(|entry| (entry.text("/time"), entry["manager"] == manager)).max().is_some_and(|(_, is_ours)| is_ours)
}

/// How to judge one object.
#[derive(Clone, Debug, Default)]
pub struct HealthPolicy {
    pub rule: Option<HealthRule>,
    pub hint: StatusHint,
}

/// All that is kept of a live object.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveObject {
    pub uid: Box<str>,
    pub version: u64,
    pub generation: i64,
    pub fingerprint: Digest,
    pub verdict: Verdict,
    /// Of the app's own rule, if one gave the verdict.
    pub judged_by: Option<Digest>,
    pub other_installation: Option<Box<str>>,
    /// It has this installation's label, and this installation applied it.
    pub is_ours: bool,
    /// A second apply by our manager within the same second would leave the fingerprint as it is.
    pub may_hide_rewrite: bool,
    /// Of the labels and annotations that our manager owns, whose change moves no generation.
    pub own_metadata: Digest,
    pub deleted_at: Option<Timestamp>,
    pub scales: Option<Box<ScaleTarget>>,
}

/// What an autoscaler scales.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleTarget {
    pub id: ObjectId,
    pub reaches_zero: bool,
}

impl ScaleTarget {
    fn of(autoscaler: &Value) -> Option<Box<Self>> {
        let Role::Scales(id) = Role::of(autoscaler, false) else { return None };
        let mut owners = autoscaler.list("/metadata/ownerReferences").iter().chain([autoscaler]);
        let reaches_zero = *autoscaler.at("/spec/minReplicas") == 0 || owners.any(|it| it["kind"] == "ScaledObject");
        Some(Box::new(Self { id: *id, reaches_zero }))
    }
}

impl LiveObject {
    pub fn of(object: &Value, identity: &Identity, health_policy: &HealthPolicy) -> Self {
        // CRDs are large, so only their metadata is watched, and discovery tells whether they work.
        let is_crd = GroupKind::of(object).as_str() == GroupKind::CRD;
        let deleted_at = object.text("/metadata/deletionTimestamp").parse().ok();
        Self {
            uid: object.text("/metadata/uid").into(),
            version: Self::version_of(object),
            generation: object.number("/metadata/generation"),
            fingerprint: fields::fingerprint(object, &identity.manager),
            verdict: if is_crd && deleted_at.is_none() {
                Verdict::healthy()
            } else {
                health::judge(object, health_policy.rule.as_ref(), health_policy.hint)
            },
            judged_by: health_policy.rule.as_ref().map(Digest::of),
            other_installation: identity.other_installation(object).map(Into::into),
            is_ours: identity.owns(object),
            may_hide_rewrite: !object.has("/metadata/generation") && is_last_written_by(object, &identity.manager),
            own_metadata: fields::own_metadata(object, &identity.manager),
            deleted_at,
            scales: ScaleTarget::of(object),
        }
    }

    /// A number that changes with a second apply that the fingerprint could miss. An object's generation covers all
    /// but its labels and annotations.
    pub fn rewrite_check(&self) -> Option<u64> {
        if self.generation > 0 {
            Some(self.own_metadata.short())
        } else {
            self.may_hide_rewrite.then_some(self.version)
        }
    }

    /// It is being deleted or is another installation's, and may lack the label by which a watch would report its end.
    pub fn is_unwatched(&self) -> bool {
        !self.is_ours && (self.deleted_at.is_some() || self.other_installation.is_some())
    }

    pub fn version_of(object: &Value) -> u64 {
        object.text("/metadata/resourceVersion").parse().unwrap_or(0)
    }
}
