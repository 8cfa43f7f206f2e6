//! `images`: what is pinned, and what moves a pin.

use std::sync::Mutex;

use crate::signatures::{generate_key, sign};
use crate::support::fixtures::*;
use crate::support::registry::Registry;
use crate::support::upstream::sha256;
use crate::support::*;

pub fn running(image: &str) -> Value {
    let pod = json!({"terminationGracePeriodSeconds": 0, "containers": [{"name": "main", "image": image}]});
    workload("Deployment", "web", pod)
}

/// The image of the first object, after the registry's name.
pub fn rendered_image(s: &Scenario, flags: &str) -> String {
    let image = s.rendered_objects(flags)[0]["spec"]["template"]["spec"]["containers"][0]["image"].take();
    image.as_str().unwrap().split_once('/').unwrap().1.into()
}

#[test]
fn a_range_a_pattern_and_a_written_tag_are_pinned_by_digest() {
    let s = Scenario::offline("images-pinned");
    let registry = Registry::start(&s, None);
    let (name, push) = (format!("{}/web", registry.host), |tag| registry.push_image("web", tag, tag));
    let [old, new, _, _, built, _] = ["1.9.0", "1.10.0", "2.0.0", "main-9-a", "main-10-b", "20261231"].map(push);
    let index = registry.push_index("web", "stable", &[(&old, "linux"), (&new, "windows")]);
    s.app("web", &[running(&format!("{name}:1.9.0"))]);
    for (keys, expected) in [
        (format!("name: '{name}', version: 1.x"), format!("web:1.10.0@{new}")),
        (format!("name: '{name}', match: '^main-(\\d+)-'"), format!("web:main-10-b@{built}")),
        (format!("name: '{name}', tag: stable"), format!("web:stable@{index}")),
        ("name: '*'".into(), format!("web:1.9.0@{old}")),
    ] {
        s.write_spec("web", &format!("images: [{{{keys}}}]"));
        s.trueup("check").exits(1).says("NotPinned");
        s.trueup("lock").ok();
        assert_eq!(rendered_image(&s, ""), expected);
    }

    let again = registry.push_image("web", "1.9.0", "other bytes");
    s.trueup("lock").ok();
    assert_eq!(rendered_image(&s, ""), format!("web:1.9.0@{old}"));
    s.trueup("update").ok();
    assert_eq!(rendered_image(&s, ""), format!("web:1.9.0@{again}"));

    s.app("web", &[config_map("web", "${vars.web} ${vars.web_ref}")]);
    s.write_spec("web", &format!("images: [{{name: '{name}', version: 1.x, var: web}}]"));
    s.trueup("update").ok().says("2.0.0");
    assert_eq!(s.rendered_keys(""), [format!("web=1.10.0 {name}:1.10.0@{new}")]);
    s.app("web", &[config_map("web", "none")]);
    s.write_spec("web", &format!("images: [{{name: '{name}', version: 1.x}}]"));
    s.trueup("check").says("UnusedImage");
}

#[test]
fn a_pass_over_what_has_not_changed_lists_each_repository_once_and_pulls_no_manifest() {
    let s = Scenario::offline("images-cost");
    let registry = Registry::start(&s, None);
    let name = format!("{}/web", registry.host);
    registry.push_image("web", "1.0.0", "");
    registry.push_image("web", "stable", "");
    for (app, keys) in [("a", "version: 1.x"), ("b", "version: '>=1'"), ("c", "tag: stable"), ("d", "tag: stable")] {
        s.write_spec(app, &format!("{{namespace: {app}, images: [{{name: '{name}', {keys}, update: auto}}]}}"));
        s.app(app, &[running(&name)]);
    }
    s.trueup("lock").ok();
    s.empty_cache();
    let counts =
        || ["GET /v2/web/tags", "HEAD /v2/web/manifests", "GET /v2/web/manifests"].map(|it| registry.count(it));
    let before = counts();
    s.trueup("update --auto").ok();
    assert_eq!(counts(), [before[0] + 1, before[1] + 1, before[2]]);
}

#[test]
fn a_registry_that_fails_or_has_lost_tags_moves_nothing() {
    static TAGS: Mutex<(u16, &[&str])> = Mutex::new((200, &["1.0.0", "1.1.0"]));
    let s = Scenario::offline("images-outage");
    let server = Server::start(|request| match *TAGS.lock().unwrap() {
        (200, tags) if request.path.contains("/tags/") => Reply::new(200, json!({"tags": tags}).to_string()),
        (0, _) if request.path.contains("/tags/") => Reply::new(200, r#"{"tags": ["1.2.0"]}"#),
        (0, _) => Reply::new(200, "<html>Down for maintenance</html>"),
        (200, _) => Reply::new(200, "{}").header("Docker-Content-Digest", &format!("sha256:{}", sha256("{}"))),
        (status, _) => Reply::new(status, "").header("Retry-After", "0"),
    });
    let name = format!("{}/web", server.url.trim_start_matches("http://"));
    s.write_spec("web", &format!("images: [{{name: '{name}', version: 1.x, update: auto}}]"));
    s.app("web", &[running(&name)]);
    s.trueup("lock").ok();
    let locked = s.lock_text();
    assert!(locked.contains("1.1.0"));
    for (answer, status) in
        [((429, &[][..]), 1), ((503, &[]), 1), ((0, &[]), 1), ((200, &[]), 1), ((200, &["1.0.0"]), 0)]
    {
        *TAGS.lock().unwrap() = answer;
        for command in ["update", "update --auto"] {
            s.trueup(command).exits(status);
            assert_eq!(s.lock_text(), locked);
        }
    }
}

// It runs on the lab's network, as cosign would otherwise ask the public Sigstore for its roots.
#[test]
fn an_unsigned_image_is_never_pinned() {
    let s = Scenario::new("images-signed");
    let registry = Registry::start(&s, None);
    let name = format!("{}/web", registry.host);
    generate_key(&s, "release");
    let first = registry.push_image("web", "1.0.0", "first");
    s.write_spec(
        "web",
        &format!("images: [{{name: '{name}', version: 1.x, update: auto, verify: {{key: keys/release.pub}}}}]"),
    );
    s.app("web", &[running(&name)]);
    s.trueup("lock").exits(1).says("NotVerified");
    sign(&s, "release", &format!("{name}@{first}"), true);
    s.trueup("lock").ok();
    let second = registry.push_image("web", "1.1.0", "second");
    s.trueup("update --auto").exits(1).says("NotVerified");
    assert_eq!(rendered_image(&s, ""), format!("web:1.0.0@{first}"));
    sign(&s, "release", &format!("{name}@{second}"), false);
    s.trueup("update --auto").ok();
    assert_eq!(rendered_image(&s, ""), format!("web:1.1.0@{second}"));

    s.write_spec("web", &format!("images: [{{name: '{name}', verify: {{key: keys/release.pub}}}}]"));
    for (digest, status) in [(registry.push_image("web", "1.2.0", "third"), 1), (second, 0)] {
        s.app("web", &[running(&format!("{name}:any@{digest}"))]);
        s.trueup("lock").exits(status);
        s.trueup("check").exits(status);
    }
}

#[test]
fn a_source_moves_with_the_images_that_its_new_version_has() {
    let s = Scenario::offline("images-chart");
    let registry = Registry::start(&s, None);
    let upstream = Scenario::offline("images-chart-upstream");
    let release = |tag: &str| {
        upstream.write("web.json", running(&format!("{}/web:{tag}", registry.host)).to_string());
        upstream.commit();
        format!("web:{tag}@{}", registry.push_image("web", tag, tag))
    };
    release("1.0.0");
    let (_server, address) = upstream.serve_repo();
    s.write_spec(
        "web",
        &format!(
            "{{sources: [{{git: '{address}', ref: main, path: web.json, update: auto}}], images: [{{name: '*'}}]}}"
        ),
    );
    s.trueup("lock").ok();
    let newer = release("1.1.0");
    s.trueup("update --auto").ok();
    assert_eq!(rendered_image(&s, ""), newer);
}
