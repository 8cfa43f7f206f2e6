use std::time::Duration;

use super::*;
use crate::manifest::{GroupKind, ObjectId, Protection};
use crate::status::Kept;
use crate::time::Instant;

const APP_PURPOSES: [Purpose; 5] =
    [Purpose::Prune, Purpose::RemoveApp, Purpose::CleanUpHook, Purpose::Recreate, Purpose::ReplaceHook];

fn deletion(kind: &str, purpose: Purpose, waived: &[&str]) -> Deletion {
    let waived = waived.iter().map(ToString::to_string).collect();
    let id = ObjectId::new(GroupKind::parse(kind), "shop", "web");
    Deletion { recorded_uid: Some("u1".into()), waived, ..Deletion::new(&id, purpose) }
}

fn facts(object: ObjectFacts, dependents: Dependents) -> Facts {
    Facts {
        read_at: Instant(Duration::from_secs(100)),
        object: Lookup::Present(ObjectFacts { uid: "u1".into(), version: "7".into(), ..object }),
        dependents: Some(Dependents { owner: "u1".into(), ..dependents }),
    }
}

fn harmless() -> Facts {
    facts(ObjectFacts::default(), Dependents::default())
}

fn reasons(deletion: &Deletion, facts: &Facts) -> Vec<&'static str> {
    match rule(deletion, facts) {
        Ruling::Keep(reasons) => reasons.iter().map(Kept::reason).collect(),
        Ruling::Permit(_) => Vec::new(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn nothing_is_permitted_until_the_object_and_its_dependents_are_read() {
    let (deletion, mut known) = (deletion("ConfigMap", Purpose::Prune, &[]), Facts::default());
    assert!(matches!(rule(&deletion, &known), Ruling::Lacks(Fact::Object)));
    known.object = harmless().object;
    assert!(matches!(rule(&deletion, &known), Ruling::Lacks(Fact::Dependents)));
    known.dependents = Some(Dependents { owner: "an earlier object".into(), ..Dependents::default() });
    assert!(matches!(rule(&deletion, &known), Ruling::Lacks(Fact::Dependents)));
    assert!(matches!(rule(&deletion, &harmless()), Ruling::Permit(_)));
}

#[test]
fn a_permit_names_the_uid_and_version_and_expires() {
    let Ruling::Permit(permit) = rule(&deletion("ConfigMap", Purpose::Prune, &[]), &harmless()) else { panic!() };
    let call = permit.into_call("/path".into());
    let body: serde_json::Value = serde_json::from_slice(&call.body.as_ref().unwrap().1).unwrap();
    assert_eq!(body["preconditions"], serde_json::json!({"uid": "u1", "resourceVersion": "7"}));
    let is_withdrawn = |second| call.withdrawal(Instant(Duration::from_secs(second))).is_some();
    assert_eq!((is_withdrawn(110), is_withdrawn(111)), (false, true));
}

#[test]
fn no_purpose_deletes_another_installations_object_or_an_annotated_one_or_data() {
    for purpose in APP_PURPOSES {
        let theirs =
            facts(ObjectFacts { other_installation: Some("other".into()), ..Default::default() }, Default::default());
        assert!(matches!(rule(&deletion("Secret", purpose, &[]), &theirs), Ruling::Foreign(_)));
        let annotated = facts(
            ObjectFacts { protection: Some(Protection::FromAnyDeletion), ..Default::default() },
            Default::default(),
        );
        assert_eq!(reasons(&deletion("Secret", purpose, &["Annotated"]), &annotated), ["Annotated"]);
        assert_eq!(reasons(&deletion("PersistentVolumeClaim", purpose, &[]), &harmless()), ["HoldsData"]);
    }
}

#[test]
fn a_mark_against_pruning_lets_an_object_be_replaced() {
    let marked =
        facts(ObjectFacts { protection: Some(Protection::FromPruning), ..Default::default() }, Default::default());
    for purpose in [Purpose::Prune, Purpose::RemoveApp] {
        assert_eq!(reasons(&deletion("Secret", purpose, &["Annotated"]), &marked), ["Annotated"]);
    }
    for purpose in [Purpose::Recreate, Purpose::ReplaceHook, Purpose::CleanUpHook] {
        assert!(matches!(rule(&deletion("Secret", purpose, &[]), &marked), Ruling::Permit(_)));
    }
}

#[test]
fn of_what_is_in_the_state_namespace_only_a_hooks_own_job_may_be_replaced() {
    let known = |is_managed| {
        facts(ObjectFacts { is_own_installation: true, is_managed, ..Default::default() }, Default::default())
    };
    for purpose in APP_PURPOSES {
        let is_hook = matches!(purpose, Purpose::ReplaceHook | Purpose::CleanUpHook);
        assert_eq!(reasons(&deletion("Job.batch", purpose, &[]), &known(true)).is_empty(), is_hook);
        assert_eq!(reasons(&deletion("Job.batch", purpose, &[]), &known(false)), ["OwnInstallation"]);
        assert_eq!(reasons(&deletion("Secret", purpose, &[]), &known(true)), ["OwnInstallation"]);
    }
}

#[test]
fn an_object_made_again_under_the_same_name_is_not_pruned() {
    for recorded_uid in [Some("u0".into()), None] {
        let deletion = Deletion { recorded_uid, ..deletion("ConfigMap", Purpose::Prune, &[]) };
        assert!(matches!(rule(&deletion, &harmless()), Ruling::Gone));
    }
}

#[test]
fn a_waiver_covers_only_the_reason_that_it_names() {
    let known = facts(
        ObjectFacts { is_own_installation: true, ..Default::default() },
        Dependents { residents: vec!["Secret login".into()], ..Default::default() },
    );
    let all = ["AwaitsRender", "AwaitsHealth", "OwnInstallation", "NamespaceInUse"];
    for count in 0..=all.len() {
        let objections = vec![Kept::AwaitsRender("other".into()), Kept::AwaitsHealth];
        let deletion = Deletion { objections, ..deletion("Namespace", Purpose::Prune, &all[..count]) };
        assert_eq!(reasons(&deletion, &known).first(), all.get(count));
    }
}

#[test]
fn the_claims_of_a_statefulset_keep_it_only_when_its_whole_app_goes() {
    let known =
        facts(Default::default(), Dependents { templated_claims: vec!["data-web-0".into()], ..Default::default() });
    let kept = |purpose| reasons(&deletion("StatefulSet.apps", purpose, &[]), &known);
    assert_eq!((kept(Purpose::RemoveApp), kept(Purpose::Prune)), (vec!["HoldsData"], vec![]));
}

#[test]
fn a_removed_apps_object_is_known_to_hold_data_whatever_else_keeps_it() {
    let dependents = Dependents { owned_claims: vec!["data".into()], ..Default::default() };
    let known = facts(ObjectFacts { protection: Some(Protection::FromAnyDeletion), ..Default::default() }, dependents);
    let objections = vec![Kept::AwaitsApply("other".into())];
    let deletion = Deletion { objections, ..deletion("Cluster.example.test", Purpose::RemoveApp, &[]) };
    assert_eq!(reasons(&deletion, &known), ["Annotated", "AwaitsApply", "HoldsData"]);
}

#[test]
fn waiving_one_failed_check_does_not_waive_another() {
    let known = facts(Default::default(), Dependents { unseen: Some("an API is down".into()), ..Default::default() });
    let after = |waived: &str| {
        reasons(&deletion("Namespace", Purpose::RemoveApp, &[&Kept::Unverified(waived.into()).waiver()]), &known)
    };
    assert_eq!((after("a hook failed"), after("an API is down")), (vec!["Unverified"], vec![]));
}
