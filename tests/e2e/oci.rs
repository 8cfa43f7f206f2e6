//! Artifacts and charts from a real OCI registry.

use crate::support::registry::Registry;
use crate::support::token_service::TokenRegistry;
use crate::support::upstream::{base64_of, manifest};
use crate::support::*;

#[test]
fn a_tag_stays_pinned_to_its_digest_until_update() {
    let s = Scenario::offline("oci-tag");
    let registry = Registry::start(&s, None);
    let push = |value: &str| registry.push_archive("team/web", "stable", &[("deep/a.yaml", &manifest("web", value))]);
    let first = push("one");
    s.write_spec("web", &format!("sources:\n- oci: {}/team/web:stable", registry.host));
    s.check_fault("web", "NotPinned");
    s.trueup("lock").ok();
    assert!(s.lock_text().contains(&first), "{}", s.lock_text());
    push("two");
    s.empty_cache();
    assert_eq!(s.rendered_keys(""), ["web=one"]);
    s.trueup("update").ok();
    assert_eq!(s.rendered_keys(""), ["web=two"]);

    s.write_spec("web", &format!("sources:\n- oci: {}/team/web:absent", registry.host));
    s.trueup("lock").exits(1).says("team/web").says("absent");
}

#[test]
fn a_digest_is_a_pin_by_itself_and_layers_may_be_plain_yaml() {
    let s = Scenario::offline("oci-digest");
    let registry = Registry::start(&s, None);
    let digest = registry.push_yaml("web", "1", &[("a.yaml", &manifest("a", "x")), ("b.yaml", &manifest("b", "x"))]);
    s.write_spec("web", &format!("sources:\n- oci: {}/web@{digest}", registry.host));
    assert_eq!(s.rendered_keys(""), ["a=x", "b=x"]);
}

#[test]
fn a_chart_or_its_dependency_is_chosen_among_the_registrys_tags() {
    let s = Scenario::offline("oci-chart");
    let registry = Registry::start(&s, None);
    for version in ["1.0.0", "1.1.0+build.7", "2.0.0"] {
        registry.push_demo_chart(version);
    }
    let charts = format!("oci://{}/charts", registry.host);
    let dependency = json!({"name": "demo", "version": "2.x", "repository": charts});
    let chart = format!("apiVersion: v2\nname: parent\nversion: 1.0.0\ndependencies: [{dependency}]\n");
    s.write("apps/parent/Chart.yaml", chart);
    s.trueup(&format!("add web {charts}/demo --version 1.x")).ok();
    s.trueup("lock").ok();
    registry.push_demo_chart("1.2.0");
    s.empty_cache();
    assert_eq!(s.rendered_keys(""), ["parent-demo=2.0.0", "web-demo=1.1.0+build.7"]);
    s.trueup("update").ok().says("1.2.0");
    assert_eq!(s.rendered_keys("--app web"), ["web-demo=1.2.0"]);

    s.trueup(&format!("add tagged {charts}/demo:1.1.0_build.7")).ok();
    assert_eq!(s.rendered_keys("--app tagged"), ["tagged-demo=1.1.0+build.7"]);
    s.trueup(&format!("add torn {charts}/demo:1.0.0 --version 2.0.0")).exits(2).says("keep one");
}

#[test]
fn a_private_registry_takes_credentials_from_the_config_or_from_docker() {
    let s = Scenario::offline("oci-private");
    let registry = Registry::start(&s, Some("quiet-otter"));
    let host = &registry.host;
    registry.push_archive("web", "1", &[("a.yaml", &manifest("web", "x"))]);
    registry.push_demo_chart("1.0.0");
    s.write_spec("web", &format!("sources:\n- oci: {host}/web:1\n- chart: oci://{host}/charts/demo\n  version: 1.x"));
    let expected = ["web-demo=1.0.0", "web=x"];
    s.trueup("lock").exits(1).says(host);
    s.trueup(&format!("lock {}", s.login_flag(host, "ci", "wrong-otter"))).exits(1).never_says("otter");
    let flag = s.login_flag(host, "ci", "quiet-otter");
    s.trueup(&format!("lock {flag}")).ok();
    assert_eq!(s.rendered_keys(&flag), expected);

    let docker = json!({"auths": {host: {"auth": base64_of("ci:quiet-otter")}}}).to_string();
    s.write("../docker/config.json", &docker);
    s.empty_cache();
    assert_eq!(run(s.command("render -o json").env("DOCKER_CONFIG", s.dir.join("docker"))).ok().keys(), expected);
    s.write("../home/.docker/config.json", &docker);
    s.empty_cache();
    assert_eq!(run(s.command("render -o json").env_remove("DOCKER_CONFIG")).ok().keys(), expected);
}

#[test]
fn a_registry_gets_no_login_before_it_asks_and_only_its_token_service_gets_the_password() {
    let s = Scenario::offline("oci-challenge");
    let (writer, tokens) = (Registry::start(&s, None), TokenRegistry::start(&s));
    s.write("../secret", "quiet-otter");
    for name in ["public/web", "team/web"] {
        writer.push_archive(name, "1", &[("a.yaml", &manifest("web", name))]);
    }
    let lock = |host: &str, name: &str, entry: Value| {
        s.write("../home/.docker/config.json", json!({"auths": {host: entry}}).to_string());
        s.write_spec("web", &format!("sources: [{{oci: '{host}/{name}:1'}}]"));
        s.empty_cache();
        s.trueup("update").never_says("otter")
    };
    let (host, login) = (&tokens.registry.host, json!({"auth": base64_of("ci:quiet-otter")}));
    lock(host, "public/web", json!({})).ok();
    lock(host, "team/web", json!({})).exits(1).says("401").says("credentials");
    lock(host, "team/web", login.clone()).ok();
    // As `az acr login` writes it.
    let empty = base64_of("00000000-0000-0000-0000-000000000000:");
    lock(host, "team/web", json!({"auth": empty, "identitytoken": "quiet-otter"})).ok();
    lock(host, "team/web", json!({"auth": empty, "identitytoken": "wrong-otter"})).exits(1).says("401");

    // ECR Public and ghcr.io refuse a password, where a plain registry would repeat its challenge.
    for status in [400, 403] {
        let (behind, realm) =
            (writer.host.clone(), format!("Bearer realm=\"{}\",service=\"test\"", tokens.service.url));
        let strict = Server::start(move |request| match request.header("authorization") {
            None => Reply::new(401, "").header("WWW-Authenticate", &realm),
            Some(proof) if proof.starts_with("Basic") => Reply::new(status, "DENIED"),
            Some(_) => Reply::new(307, "").header("Location", &format!("http://{behind}{}", request.path)),
        });
        lock(&strict.host, "team/web", login.clone()).ok();
    }
}

#[test]
fn polling_an_unchanged_tag_is_no_pull() {
    let s = Scenario::new("oci-polls");
    let registry = Registry::start(&s, None);
    let push = |value: &str| registry.push_archive("web", "stable", &[("a.yaml", &manifest("web", value))]);
    push("one");
    s.write_spec("web", &format!("sources: [{{oci: '{}/web:stable', follow: true}}]", registry.host));
    s.commit();
    let _daemon = s.daemon();
    until("it has polled five times", || registry.count("HEAD /v2/web/manifests/") > 5);
    assert_eq!(registry.count("GET /v2/web/manifests/"), 1);
    push("two");
    until("the moved tag is live", || s.live_key("web") == "two");
}

#[test]
fn images_and_other_builds_beside_a_chart_are_not_chosen() {
    let s = Scenario::offline("oci-versions");
    let registry = Registry::start(&s, None);
    for version in ["1.2.3", "1.2.3+up9"] {
        registry.push_demo_chart(version);
    }
    for tag in ["v1.2.3", "v1.9.0", "20240101"] {
        registry.push_yaml("charts/demo", tag, &[("a.yaml", &manifest("image", tag))]);
    }
    let chart = format!("oci://{}/charts/demo", registry.host);
    for version in ["1.2.3", "1.2.3+up9", "1.x", "*"] {
        s.write_spec("web", &format!("sources: [{{chart: '{chart}', version: '{version}'}}]"));
        s.trueup("lock").ok();
        let chosen = s.rendered_keys("").remove(0);
        if version.starts_with("1.2") {
            assert_eq!(chosen, format!("web-demo={version}"));
        }
        assert!(chosen.starts_with("web-demo=1.2.3"), "{chosen}");
    }
}

#[test]
fn an_index_is_pinned_and_its_one_artifact_is_opened() {
    let s = Scenario::offline("oci-index");
    let registry = Registry::start(&s, None);
    let [web, other, attestation] = ["web", "other", "attestation"]
        .map(|name| registry.push_archive("web", name, &[("a.yaml", &manifest(name, "x"))]));
    let index = registry.push_index("web", "1", &[(&attestation, "unknown"), (&web, "linux")]);
    s.write_spec("web", &format!("sources: [{{oci: '{}/web:1'}}]", registry.host));
    s.trueup("lock").ok();
    assert!(s.lock_text().contains(&index), "{}", s.lock_text());
    assert_eq!(s.rendered_keys(""), ["web=x"]);
    registry.push_index("web", "1", &[(&other, "windows"), (&web, "linux")]);
    s.trueup("update").exits(1).says("is an index of 2").says(&web).says(&other);
}
