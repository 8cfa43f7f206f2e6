//! No hook, `recreate` or `prune --yes` deletes more than it is entitled to.

use crate::support::fixtures::*;
use crate::support::shapes::{TEMPLATE, converge, hook, opaque_secret, with, write_app_chart};
use crate::support::*;

/// Two installations with different state namespaces, whose apps share a namespace. The first owns `object`.
fn neighbours(name: &str, object: Value) -> (Scenario, Scenario) {
    let (owner, other) = (Scenario::new(name), Scenario::new(&format!("{name}-other")));
    owner.app("db", &[object]);
    converge(&owner);
    other.write("trueup.yaml", format!("defaults: {{namespace: {name}, settle: 1s}}\n"));
    (owner, other)
}

/// Syncs `other`, whose app `web` lays claim to the owner's object.
#[track_caller]
fn assert_blocked_and_harmless(owner: &Scenario, other: &Scenario, resource: &str, name: &str) {
    let what = format!("{resource}/{name}");
    let uid = owner.uid(&what);
    other.commit();
    let report = other.sync();
    assert_eq!(owner.get(&what)["metadata"]["uid"], uid, "the owner's {what} was deleted");
    report.has("web", "Blocked/OwnedByAnotherApp").tells("web", name).run.exits(1);
    other.status().has("web", "Blocked/OwnedByAnotherApp");
    other.sync().has("web", "Blocked/OwnedByAnotherApp");

    let mut writes = other.requests();
    writes.retain(|it| it.is_write() && it.resource == resource && it.name == name);
    assert!(writes.is_empty(), "{writes:?}");
    owner.status().all_healthy();
}

fn assert_hook_spares_the_secret(name: &str, event: &str) {
    let (owner, other) = neighbours(name, opaque_secret("db-login", "the owner's"));
    let objects = [hook(opaque_secret("db-login", "the hook's"), event), config_map("settings", "one")];
    write_app_chart(&other, "web", &objects);
    assert_blocked_and_harmless(&owner, &other, "secrets", "db-login");
}

#[test]
fn a_pre_install_hook_does_not_replace_another_installations_object() {
    assert_hook_spares_the_secret("foreign-pre-hook", "pre-install");
}

#[test]
fn a_post_install_hook_does_not_replace_another_installations_object() {
    assert_hook_spares_the_secret("foreign-post-hook", "post-install");
}

#[test]
fn recreate_does_not_replace_another_installations_job() {
    let (owner, other) = neighbours("foreign-recreate", job("migrate", "echo one"));
    other.app("web", &[job("migrate", "echo two")]);
    other.write_spec("web", "recreate: [Job]");
    assert_blocked_and_harmless(&owner, &other, "jobs", "migrate");
}

/// Commits a revision that gives the ConfigMap `dropped` two reasons to stay: `AwaitsRender` and `AwaitsHealth`.
fn drop_for_two_reasons(s: &Scenario) {
    s.app("web", &[config_map("settings", "one"), config_map("dropped", "one")]);
    s.app("other", &[config_map("other", "one")]);
    converge(s);
    let stuck = with(deployment("web", ""), &format!("{TEMPLATE}/nodeSelector/absent"), "true");
    s.app("web", &[config_map("settings", "one"), stuck]);
    s.write_spec("web", "timeout: 3s");
    s.write("apps/other/app.yaml", "kind: [\n");
    s.commit();
}

fn assert_each_prune_waives_one_reason(s: &Scenario) {
    let dropped = format!("ConfigMap/{}/dropped", s.ns);
    s.await_status("the object is kept, and its app has failed", |report| {
        report.kept(&dropped) == Some("AwaitsRender") && report.app("web")["state"] == "Degraded"
    });
    let uid = s.uid("configmap/dropped");

    let first = Report::of(s.trueup("prune web --yes -o json"));
    assert_eq!(s.get("configmap/dropped")["metadata"]["uid"], uid, "a reason that was not listed was waived");
    assert_eq!((first.run.code, first.kept(&dropped)), (1, Some("AwaitsHealth")), "{}", first.run.text());
    assert_eq!(s.status().kept(&dropped), Some("AwaitsHealth"));

    s.trueup("prune web --yes").ok();
    assert!(!s.exists("configmap/dropped"));
    assert_eq!(s.deletions(), ["configmaps/dropped"]);
}

#[test]
fn prune_waives_only_the_reason_that_was_listed() {
    let s = Scenario::new("waiver-alone");
    drop_for_two_reasons(&s);
    s.sync_with("").has("other", "Blocked/RenderFailed");
    assert_each_prune_waives_one_reason(&s);
}

#[test]
fn a_daemon_waives_only_the_reason_that_was_listed() {
    let s = Scenario::new("waiver-daemon");
    drop_for_two_reasons(&s);
    let _daemon = s.daemon();
    assert_each_prune_waives_one_reason(&s);
}
