//! Renders that are not made again: by `check` and `diff --base`, and by a daemon at a new commit.

use std::fs;
use std::path::PathBuf;

use crate::support::authoring::{files_under, locate};
use crate::support::fixtures::config_map;
use crate::support::upstream::manifest;
use crate::support::*;

const TEMPLATE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}'}\ndata:\n  key: ";

fn write_chart(s: &Scenario, name: &str, expression: &str) {
    s.write(&format!("charts/{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
    s.write(
        &format!("charts/{name}/templates/map.yaml"),
        format!("{TEMPLATE}{{{{ {expression} | toJson | quote }}}}\n"),
    );
    s.write_spec(name, &format!("sources: [{{chart: charts/{name}}}]"));
}

fn entries(s: &Scenario) -> Vec<PathBuf> {
    files_under(&s.dir.join("cache/trueup/blobs"))
}

/// Runs trueup with a helm that counts its renders, and gives their number too. `more` goes into that script.
fn counting(s: &Scenario, words: &str, more: &str) -> (Run, usize) {
    let count = s.write("../runs", "");
    let script =
        format!("[ $1 = template ] && echo >>{}\n{more}\nexec {} \"$@\"", count.display(), locate("helm").display());
    let run = run(s.command(words).env("PATH", s.path_with_script("helm", &script)));
    (run, fs::read(count).unwrap().len())
}

/// Each changes one thing that a render reads.
fn edit(s: &Scenario, rng: &mut fastrand::Rng) {
    // There are few values, so that an edit often returns to what the cache has seen.
    let (value, app) = (rng.choice(["a", "b", "c"]).unwrap(), rng.choice(["one", "two"]).unwrap());
    let chart = |more: &str| format!("{{sources: [{{chart: charts/web, valuesFiles: [values/{app}.yaml]{more}}}]");
    let (path, text) = match rng.usize(..13) {
        0 => ("charts/web/values.yaml".into(), format!("default: {value}")),
        1 => ("charts/web/files/text".into(), value.into()),
        2 => ("charts/web/.helmignore".into(), if rng.bool() { "files/" } else { "" }.into()),
        3 => {
            ("charts/web/Chart.yaml".into(), format!("apiVersion: v2\nname: web\nversion: 1.0.0\nappVersion: {value}"))
        }
        4 => ("charts/web/templates/_name.tpl".into(), format!("{{{{ define \"name\" }}}}{value}{{{{ end }}}}")),
        5 => (format!("values/{app}.yaml"), format!("own: {value}\nfrom: ${{vars.zone}}")),
        6 => (format!("apps/{app}.yaml"), format!("{}, namespace: {value}}}", chart(""))),
        7 => (
            format!("apps/{app}.yaml"),
            format!("{}}}", chart(&format!(", release: {app}-{value}, values: {{own: {value}}}"))),
        ),
        8 => (
            format!("apps/{app}.yaml"),
            format!("{}, patches: [{{path: patch.yaml, target: {{kind: ConfigMap}}}}]}}", chart("")),
        ),
        9 => ("patch.yaml".into(), format!("[{{op: add, path: /data/patched, value: {value}}}]")),
        10 => (format!("clusters/{}.yaml", rng.choice(["east", "west"]).unwrap()), format!("vars: {{zone: {value}}}")),
        11 => ("base/map.yaml".into(), manifest("base", &format!("{value} ${{vars.zone}}"))),
        _ => ("apps/overlay/kustomization.yaml".into(), format!("resources: [../../base]\nnamePrefix: {value}-")),
    };
    s.write(&path, text);
}

#[test]
fn after_random_edits_and_damage_the_cache_gives_what_a_fresh_render_gives() {
    let s = Scenario::offline("cache-property");
    let empty = s.commit();
    let seen = r#"list .Values .Release.Namespace .Chart.AppVersion .Capabilities.KubeVersion.Minor (.Files.Get "files/text") (include "name" .)"#;
    write_chart(&s, "web", seen);
    s.remove("apps/web.yaml");
    s.write("charts/web/templates/_name.tpl", "{{ define \"name\" }}{{ end }}");
    for app in ["one", "two"] {
        s.write(&format!("values/{app}.yaml"), "{}");
        s.write_spec(app, &format!("sources: [{{chart: charts/web, valuesFiles: [values/{app}.yaml]}}]"));
    }
    s.write("patch.yaml", "[{op: add, path: /data/patched, value: first}]");
    s.write("base/map.yaml", manifest("base", "first"));
    s.write("base/kustomization.yaml", "resources: [map.yaml]");
    s.write("apps/overlay/kustomization.yaml", "resources: [../../base]");
    ["east", "west"].iter().for_each(|it| drop(s.write(&format!("clusters/{it}.yaml"), "vars: {zone: a}")));

    // `render` uses no cache, and a diff against nothing has every line that it has.
    let lines = |text: &str, mark: &str| {
        let mut lines: Vec<String> =
            text.lines().filter_map(|line| Some(line.trim_start().strip_prefix(mark)?.trim().into())).collect();
        lines.retain(|line| !["", "---"].contains(&&**line));
        lines.sort();
        lines
    };
    let (mut rng, mut last) = (fastrand::Rng::with_seed(1), String::new());
    s.commit();
    for step in 0..25 {
        (0..2).for_each(|_| edit(&s, &mut rng));
        if let Some(entry) = rng.choice(entries(&s)).filter(|_| step % 3 == 0) {
            let other = fs::read(rng.choice(entries(&s)).unwrap()).unwrap();
            fs::write(entry, &other[..if rng.bool() { other.len() } else { rng.usize(..other.len()) }]).unwrap();
        }
        let flags = format!("--cluster {} --kube-version 1.{}", rng.choice(["east", "west"]).unwrap(), rng.u8(33..35));
        let fresh = s.trueup(&format!("render {flags}")).ok().stdout;
        let cached = s.trueup(&format!("diff --base {empty} {flags}")).exits(1).stdout;
        assert_eq!(lines(&cached, "+"), lines(&fresh, ""), "step {step}");
        last = flags;
    }
    s.commit();
    for step in 0..15 {
        let before = s.trueup(&format!("render {last}")).ok().stdout;
        edit(&s, &mut rng);
        let has_changed = s.trueup(&format!("render {last}")).ok().stdout != before;
        assert_eq!(s.trueup(&format!("diff --base HEAD {last}")).code, i32::from(has_changed), "step {step}");
        s.commit();
    }
}

#[test]
fn only_a_change_or_another_helm_is_rendered_again() {
    let s = Scenario::offline("cache-hits");
    for app in ["one", "two", "three"] {
        write_chart(&s, app, ".Values");
    }
    s.commit();
    assert_eq!(["check", "check", "diff --base HEAD"].map(|words| counting(&s, words, "").1), [3, 0, 0]);
    s.write("charts/two/values.yaml", "new: value");
    let (diff, renders) = counting(&s, "diff --base HEAD", "");
    assert_eq!((diff.says("new").code, renders, counting(&s, "check", "").1), (1, 1, 0));

    let version = s.write("../version", "v4.2.0");
    let shim = format!("[ $1 = version ] && exec cat {}", version.display());
    assert_eq!([(); 2].map(|()| counting(&s, "check", &shim).1), [3, 0]);
    s.write("../version", "v4.2.1");
    assert_eq!(counting(&s, "check", &shim).1, 3);
}

#[test]
fn a_cached_check_says_what_a_fresh_one_says_of_pins_warnings_and_unused_files() {
    let s = Scenario::offline("cache-check");
    let www = s.serve_www();
    write_chart(&s, "web", ".Values");
    s.write("../www/map.yaml", manifest("pinned", "a"));
    let spec = |more: &str| format!("{{sources: [{{chart: charts/web}}, {{url: '{}/map.yaml'}}]{more}}}", www.url);
    s.write_spec("web", &spec(""));
    s.write("clusters/one.yaml", "{}");
    s.trueup("lock").ok();
    assert_eq!([(); 2].map(|()| counting(&s, "check", "").1), [1, 0]);

    s.write("../www/map.yaml", manifest("web", "b"));
    s.trueup("update").ok();
    s.trueup("check").exits(1).says("is also declared");
    s.write("../www/map.yaml", manifest("pinned", "a"));
    s.trueup("update").ok();
    s.trueup("check").ok();

    s.write("apps/own/Chart.yaml", "apiVersion: v2\nname: own\nversion: 1.0.0\n");
    s.write("apps/own/templates/map.yaml", manifest("own", "a"));
    s.trueup("check").ok().says("0 warnings");
    s.write("apps/own/spare.yaml", manifest("spare", "a"));
    s.trueup("check").ok().says("spare.yaml is not used");
    s.write("clusters/one.yaml", "# apps/own/spare.yaml\n{}");
    s.trueup("check").ok().says("0 warnings");
    s.remove("trueup.lock");
    s.trueup("check").exits(1).says("is not pinned");
}

#[test]
fn another_root_of_the_repository_or_a_link_out_of_it_is_not_answered_from_the_cache() {
    let s = Scenario::offline("cache-roots");
    for (root, resource) in [("staging", "map.yaml"), ("prod", "missing.yaml")] {
        s.write(&format!("{root}/apps/web/kustomization.yaml"), format!("resources: [{resource}]"));
        s.write(&format!("{root}/apps/web/map.yaml"), manifest("web", "a"));
    }
    s.trueup("check --path staging").ok();
    s.trueup("check --path prod").exits(1).says("missing.yaml");

    write_chart(&s, "web", ".Values");
    s.trueup("check").ok();
    let charts = s.write("README", "").with_file_name("charts");
    fs::rename(&charts, s.dir.join("outside")).unwrap();
    std::os::unix::fs::symlink("../outside", charts).unwrap();
    s.trueup("check").exits(1).says("leads outside the repository");
}

#[test]
fn what_is_secret_looked_up_or_random_never_reaches_the_disk() {
    let s = Scenario::offline("cache-secrets");
    for (app, expression) in
        [("random", "randAlphaNum 8"), ("time", "now"), ("lookup", r#"lookup "v1" "Secret" "a" "b""#)]
    {
        write_chart(&s, app, expression);
        let patch = "{target: {kind: ConfigMap}, patch: [{op: add, path: /data/more, value: x}]}";
        s.write_spec(app, &format!("{{sources: [{{chart: charts/{app}}}], patches: [{patch}]}}"));
    }
    write_chart(&s, "secret", ".Values");
    s.write_spec(
        "secret",
        "{varsFrom: [{secret: a/b}], sources: [{chart: charts/secret, values: {token: '${vars.token}'}}]}",
    );
    s.app("built", &[config_map("built", "${vars.token}")]);
    s.write("apps/built/kustomization.yaml", "resources: [app.yaml]");
    s.write_spec("built", "varsFrom: [{secret: a/b}]");
    let check = format!("check --var-file {}", s.write("../vars.yaml", "token: hush").display());
    s.trueup(&check).ok().says("random: its chart's output is random");
    assert_eq!(entries(&s), Vec::<PathBuf>::new());
}

#[test]
fn a_daemon_that_has_found_an_app_unchanged_sees_each_kind_of_change_to_it() {
    let s = Scenario::new("cache-daemon");
    let www = s.serve_www();
    let settings = |value: &str| format!("defaults: {{namespace: {}, settle: 0s, vars: {{all: {value}}}}}", s.ns);
    let generator = |value: &str| format!("each: {{list: [{{name: x, size: {value}}}]}}");
    s.write("trueup.yaml", settings("a"));
    s.write("clusters/one.yaml", "vars: {zone: a}");
    s.write_spec("web", "{vars: {own: a}, needs: [base], sources: [{path: files}]}");
    s.write("files/map.yaml", manifest("web", "${vars.all}${vars.zone}${vars.own}a"));
    s.app("base", &[config_map("base", "a")]);
    s.write_spec("made", &generator("a"));
    s.app("made", &[config_map("made", "${each.size}")]);
    s.write("../www/map.yaml", manifest("pinned", "a"));
    s.write_spec("pinned", &format!("sources: [{{url: {}/map.yaml}}]", www.url));
    s.trueup("lock").ok();
    s.commit();
    let _daemon = s.daemon();
    let rest = || {
        s.write("README", s.git("rev-parse HEAD"));
        s.await_healthy(&s.commit());
    };
    let change = |edit: &dyn Fn(), name: &str, expected: &str| {
        rest();
        edit();
        s.await_healthy(&s.commit());
        assert_eq!(s.live_key(name), expected);
    };
    rest();
    change(&|| drop(s.write("trueup.yaml", settings("b"))), "web", "baaa");
    change(&|| s.replace("clusters/one.yaml", ": a", ": b"), "web", "bbaa");
    change(&|| s.replace("apps/web.yaml", "own: a", "own: b"), "web", "bbba");
    change(&|| s.replace("files/map.yaml", "}a", "}b"), "web", "bbbb");
    change(&|| s.app("web", &[config_map("folder", "b")]), "folder", "b");
    change(&|| s.write_spec("made", &generator("b")), "made", "b");
    s.write("../www/map.yaml", manifest("pinned", "b"));
    change(&|| drop(s.trueup("update").ok()), "pinned", "b");
    rest();
    s.remove("apps/base");
    s.commit();
    s.await_verdict("web", "Blocked/InvalidSpec");
}
