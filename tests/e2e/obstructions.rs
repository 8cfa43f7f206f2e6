//! A dry run that is refused by something which the same commit changes or removes.

use crate::support::admission::{Admission, Answer, guarded};
use crate::support::fixtures::*;
use crate::support::shapes::*;
use crate::support::*;

fn quota(services: u32) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "limits"}, "spec": {"hard": {"services": services}}})
}

/// Refuses the ConfigMaps in the scenario's namespace whose value is `value`.
fn policy(s: &Scenario, value: &str) -> [Value; 2] {
    let (version, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": s.ns}));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]});
    let constraints =
        json!({"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": s.ns}}});
    let expression = format!("!('key' in object.data) || object.data.key != '{value}'");
    [
        json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata,
               "spec": {"matchConstraints": constraints, "validations": [{"expression": expression}]}}),
        json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata,
               "spec": {"policyName": s.ns, "validationActions": ["Deny"]}}),
    ]
}

fn await_refusal(s: &Scenario, object: &Value) {
    let file = s.write("../probe.json", object.to_string());
    until("it is refused", || s.try_kubectl(&["create", "--dry-run=server", "-f", file.to_str().unwrap()]).code != 0);
}

#[test]
fn a_service_with_a_fixed_port_can_be_renamed() {
    let s = Scenario::new("service-rename");
    s.commit_case(1);
    s.sync().all_healthy();
    s.commit_case(2);
    let diff = s.trueup("diff").stdout;
    assert!(diff.contains("prune Service service-rename/old (first"), "{diff}");
    s.sync().all_healthy();
    assert_eq!(s.kubectl("get services -o name"), "service/new\n");
}

#[test]
fn a_port_moves_between_services_and_apps_but_is_never_taken_from_one_that_stays() {
    let s = Scenario::new("port-moves");
    let at =
        |name: &str, port: u32| with(with(service(name), "/spec/type", "NodePort"), "/spec/ports/0/nodePort", port);
    s.app("web", &[at("first", 30081)]);
    write_settings(&s, "other", "stays");
    converge(&s);
    s.app("web", &[with(at("first", 30081), "/spec/selector/app", "new"), at("second", 30081), config_map("new", "x")]);
    s.commit();
    s.sync().has("web", "Blocked/Rejected").tells("web", "Service port-moves/first has 30081");
    assert!(!s.exists("configmap/new") && s.get("service/first")["spec"]["selector"].is_null());
    s.app("web", &[with(at("second", 30081), "/spec/sessionAffinity", "Misspelt")]);
    s.commit();
    s.sync().has("web", "Blocked/Rejected").tells("web", "Misspelt");
    s.app("web", &[at("first", 30082), at("second", 30081)]);
    converge(&s);
    assert_eq!(s.deletions(), [""; 0]);

    s.remove("apps/web");
    s.app("renamed", &[at("third", 30081)]);
    converge(&s);
    assert_eq!(s.kubectl("get services -o name"), "service/third\n");
}

#[test]
fn a_quota_is_raised_freed_or_removed_before_what_it_refuses() {
    let s = Scenario::new("quota-first");
    s.app("web", &[quota(1), service("a")]);
    converge(&s);
    await_refusal(&s, &service("probe"));
    s.app("web", &[quota(2), service("a"), service("b")]);
    converge(&s);

    s.app("web", &[quota(2), service("c"), service("d")]);
    converge(&s);
    assert_eq!(s.kubectl("get services -o name"), "service/c\nservice/d\n");

    await_refusal(&s, &service("probe"));
    s.app(
        "web",
        &[with(quota(2), "/spec/hard/pods", 9), service("c"), service("d"), service("e"), config_map("new", "x")],
    );
    s.commit();
    s.sync().has("web", "Blocked/Rejected").tells("web", "exceeded quota");
    assert!(!s.exists("configmap/new"));
    s.app("web", &[service("c"), service("d"), service("e")]);
    converge(&s);
    assert!(s.exists("service/e") && !s.exists("resourcequota/limits"));
}

#[test]
fn an_admission_policy_is_changed_or_removed_before_what_it_refuses() {
    let s = Scenario::new("policy-first");
    let commit = |policy: &[Value], value: &str| {
        s.app("web", &[policy, &[config_map("settings", value)]].concat());
        converge(&s);
        assert_eq!(setting(&s, "settings"), value);
    };
    commit(&policy(&s, "red"), "green");
    await_refusal(&s, &config_map("probe", "red"));
    commit(&policy(&s, "blue"), "red");
    await_refusal(&s, &config_map("probe", "blue"));
    commit(&[], "blue");
}

#[test]
fn a_webhook_is_removed_before_what_it_refuses() {
    let s = Scenario::new("webhook-first");
    let _admission = Admission::start(&s, |_| Answer::Deny);
    let live = s.get(&format!("validatingwebhookconfiguration/{}", s.ns));
    s.app("web", &[live, config_map("settings", "x")]);
    converge(&s);
    s.app("web", &[guarded(config_map("settings", "y"))]);
    converge(&s);
    assert_eq!(setting(&s, "settings"), "y");
}

#[test]
fn diff_says_which_removals_wait_for_health() {
    let s = Scenario::new("diff-awaits");
    s.app("web", &[config_map("old", "x")]);
    write_settings(&s, "leaving", "x");
    converge(&s);
    s.app("web", &[config_map("new", "x")]);
    s.remove("apps/leaving");
    s.commit();
    for command in ["diff", "diff --base HEAD~1"] {
        let diff = s.trueup(command).stdout;
        assert!(diff.contains("diff-awaits/old (once the app is Healthy)"), "{diff}");
        assert!(!diff.contains("diff-awaits/leaving (once"), "{diff}");
    }
}
