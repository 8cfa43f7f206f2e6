//! Whether an object may be deleted.

use std::time::Duration;

use super::facts::{Dependents, Facts, Lookup, ObjectFacts};
use crate::api::Call;
use crate::manifest::{GroupKind, ObjectId, Protection};
use crate::status::Kept;
use crate::time::Instant;

/// A permit expires this long after its oldest fact was asked for.
const PERMIT_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A commit or a rollback has dropped the object from its app.
    Prune,
    /// A rollback has dropped a Job that git still has. If it has succeeded it stays, so that it does not run again.
    AbandonJob,
    /// Its whole app has left git.
    RemoveApp,
    /// A hook has ended, and its delete policy asks for this.
    CleanUpHook,
    /// An immutable field has changed, and the app allows `recreate`.
    Recreate,
    /// A hook needs the name of an earlier object.
    ReplaceHook,
    /// A StatefulSet waits for a pod of an unwanted revision, which has never been ready.
    ReplaceStuckPod,
    /// `trueup uninstall` removes one of trueup's own objects.
    Uninstall,
}

impl Purpose {
    /// Whether the object has left git, so that nothing makes it again.
    pub fn is_for_good(self) -> bool {
        matches!(self, Self::Prune | Self::RemoveApp)
    }
}

/// A request to delete one object.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub id: ObjectId,
    pub purpose: Purpose,
    /// None if a crash came between the intent to write the object and the server's answer.
    pub recorded_uid: Option<String>,
    /// The reasons that git and the records give for keeping the object.
    pub objections: Vec<Kept>,
    /// The reasons that a person has waived with `prune --yes`.
    pub waived: Box<[String]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    Object,
    Dependents,
}

#[derive(Debug)]
pub enum Ruling {
    Permit(Permit),
    /// With every reason that is known, of which there is at least one. The first is the one to show.
    Keep(Vec<Kept>),
    /// Its deletion has begun, and waits for these finalizers.
    Terminating(Vec<String>),
    Lacks(Fact),
    /// It does not exist, or what has its name now is not the object that was recorded.
    Gone,
    /// It belongs to the installation whose records are in this namespace.
    Foreign(String),
}

/// Permission to delete one version of one object, once and soon.
#[derive(Debug)]
pub struct Permit {
    uid: String,
    version: String,
    expires_at: Instant,
}

impl Permit {
    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.expires_at < now
    }

    /// `path` is the object's.
    pub fn into_call(self, path: String) -> Call {
        Call::delete_object(path, &self.uid, &self.version, self.expires_at)
    }
}

impl Deletion {
    pub fn new(id: &ObjectId, purpose: Purpose) -> Self {
        Self { id: id.clone(), purpose, recorded_uid: None, objections: Vec::new(), waived: Box::default() }
    }

    /// A waiver covers the reason that it names, and no other.
    pub fn unwaived(&self, reasons: impl Iterator<Item = Kept>) -> Vec<Kept> {
        let is_waived = |kept: &Kept| kept.yields_to_confirmation() && self.waived.contains(&kept.waiver());
        reasons.filter(|kept| !is_waived(kept)).collect()
    }

    fn is_recorded(&self, object: &ObjectFacts) -> bool {
        match self.purpose {
            // The app declares the name, so with no recorded UID it adopts whatever object has that name.
            Purpose::Recreate => self.recorded_uid.as_ref().is_none_or(|uid| *uid == object.uid),
            Purpose::ReplaceHook | Purpose::Uninstall => true,
            Purpose::ReplaceStuckPod if !object.has_never_been_ready => false,
            _ => self.recorded_uid.as_ref().map_or(object.is_managed, |uid| *uid == object.uid),
        }
    }
}

pub fn rule(deletion: &Deletion, facts: &Facts) -> Ruling {
    // One object that holds data keeps all of a removed app's objects, so each is always checked for data.
    let must_know_data = deletion.purpose == Purpose::RemoveApp && !deletion.id.kind.is_foundation();
    // A Job that has expired must stay on record until its next app has rendered, or it would run again.
    let is_transient = |kept: &Kept| {
        matches!(kept, Kept::AwaitsApply(_)) || matches!(kept, Kept::AwaitsRender(_)) && !deletion.id.is(GroupKind::JOB)
    };
    // Under `prune: false` the object is still looked at, so that its record ends when someone else deletes it.
    let allows_a_look = |kept: &Kept| *kept == Kept::PruneOff || must_know_data && is_transient(kept);
    let mut reasons = deletion.unwaived(deletion.objections.iter().cloned());
    if !reasons.iter().all(allows_a_look) {
        return keep(reasons);
    }
    let object = match &facts.object {
        Lookup::Unread => return Ruling::Lacks(Fact::Object),
        Lookup::Present(object) if deletion.is_recorded(object) => object,
        Lookup::Present(_) | Lookup::Absent => return Ruling::Gone,
    };
    let is_uninstall = deletion.purpose == Purpose::Uninstall;
    if let Some(other_installation) = object.other_installation.as_ref().filter(|_| !is_uninstall) {
        return Ruling::Foreign(other_installation.clone());
    }
    if let Some(finalizers) = object.terminating.clone() {
        return Ruling::Terminating(finalizers);
    }
    let holds_data = deletion.id.is("PersistentVolumeClaim") || deletion.id.is("PersistentVolume");
    let forbids = |protection| protection == Protection::FromAnyDeletion || deletion.purpose.is_for_good();
    // trueup does not run on a hook's Job or Pod, even one in its own namespace.
    let is_hook_run = matches!(deletion.purpose, Purpose::ReplaceHook | Purpose::CleanUpHook)
        && deletion.id.kind.runs_to_an_end()
        && object.is_managed;
    let own_reasons = [
        (object.protection.is_some_and(forbids) && !is_uninstall).then_some(Kept::Annotated),
        (object.is_own_installation && !is_uninstall && !is_hook_run).then_some(Kept::OwnInstallation),
        (object.has_succeeded && deletion.purpose == Purpose::AbandonJob)
            .then(|| Kept::Unverified("it has just finished".into())),
        holds_data.then(|| Kept::HoldsData { claims: Vec::new() }),
    ];
    reasons.extend(deletion.unwaived(own_reasons.into_iter().flatten()));
    let may_have_dependents = !holds_data && (!is_uninstall || deletion.id.is(GroupKind::NAMESPACE));
    if may_have_dependents && (reasons.is_empty() || must_know_data && !reasons.contains(&Kept::PruneOff)) {
        let Some(dependents) = facts.dependents.as_ref().filter(|it| it.owner == object.uid) else {
            return Ruling::Lacks(Fact::Dependents);
        };
        reasons.extend(deletion.unwaived(reasons_from(dependents, deletion.purpose)));
    }
    if !reasons.is_empty() {
        return keep(reasons);
    }
    let (uid, version) = (object.uid.clone(), object.version.clone());
    Ruling::Permit(Permit { uid, version, expires_at: facts.read_at + PERMIT_LIFE })
}

/// A reason that no confirmation overrides comes first, so that `prune --yes` is not offered in vain.
fn keep(mut reasons: Vec<Kept>) -> Ruling {
    reasons.sort_by_key(|kept| (kept.yields_to_confirmation(), *kept == Kept::PruneOff));
    Ruling::Keep(reasons)
}

fn reasons_from(dependents: &Dependents, purpose: Purpose) -> impl Iterator<Item = Kept> {
    let Dependents { instances, residents, protected_resident, owned_claims, templated_claims, unseen, .. } =
        dependents;
    let any = |names: &Vec<String>| (!names.is_empty()).then(|| names.clone());
    let reasons = [
        protected_resident.as_ref().map(|what| Kept::NamespaceProtectedBy(format!("{what}, which asks to be kept"))),
        dependents.protected_instance.clone().map(Kept::KindProtectedBy),
        (*instances > 0).then_some(Kept::HasInstances { count: *instances }),
        any(residents).map(|by| Kept::NamespaceInUse { by }),
        any(owned_claims).map(|claims| Kept::HoldsData { claims }),
        // A removed app's StatefulSet is kept, because its claims would outlast the Secret with their password.
        any(templated_claims).filter(|_| purpose == Purpose::RemoveApp).map(|claims| Kept::UsesData { claims }),
        dependents.user.clone().map(Kept::InUse),
        unseen.clone().map(Kept::Unverified),
    ];
    reasons.into_iter().flatten()
}
