//! Input past a documented limit is refused, and the message gives the limit.

use std::fs::{self, File};

use crate::support::authoring::{files_under, locate};
use crate::support::charts::write_chart;
use crate::support::upstream::{manifest, sha256, tar_gz};
use crate::support::*;

const THING: &str = "apiVersion: example.test/v1\nkind: Thing\nmetadata: {name: thing}\n";

#[track_caller]
fn assert_refused(s: &Scenario, app: &str, limit: &str) {
    let run = s.trueup(&format!("render --app {app}")).exits(1);
    assert!(run.stderr.replace(',', "").contains(limit), "no {limit:?} in:\n{}", run.stderr);
}

/// Serves `archive`, and makes it the pinned source of the app `web`.
fn serve_archive(s: &Scenario, archive: &[u8]) -> Server {
    s.write("../www/a.tar.gz", archive);
    let server = s.serve_www();
    s.write_spec("web", &format!("sources:\n- url: {}/a.tar.gz\n  sha256: {}", server.url, sha256(archive)));
    server
}

/// An archive of `count` files that each hold `mebibytes` of zeros.
fn zeros(s: &Scenario, count: usize, mebibytes: u64) -> Vec<u8> {
    for index in 0..count {
        File::create(s.write(&format!("../zeros/{index}.yaml"), "")).unwrap().set_len(mebibytes << 20).unwrap();
    }
    run(s.program("tar").args(["-I", "gzip -1", "-cf", "../zeros.tar.gz", "-C", "../zeros", "."])).ok();
    fs::read(s.dir.join("zeros.tar.gz")).unwrap()
}

#[test]
fn yaml_may_be_deep_but_not_without_end() {
    let s = Scenario::offline("limit-depth");
    let nested = |depth: usize| format!("{THING}spec: {}{}\n", "[".repeat(depth), "]".repeat(depth));
    s.write("apps/web/thing.yaml", nested(90));
    s.trueup("render").ok();
    s.write("apps/web/thing.yaml", nested(130));
    assert_refused(&s, "web", "limit of 100");
    s.write("apps/web/thing.yaml", nested(100_000));
    s.trueup("render").exits(1).says("apps/web/thing.yaml");
}

#[test]
fn aliases_may_not_multiply_without_end() {
    let s = Scenario::offline("limit-aliases");
    let level = |n: usize| format!("  l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 10].join(", "));
    let levels: Vec<_> = (1..12).map(level).collect();
    s.write("apps/web/thing.yaml", format!("{THING}spec:\n  l0: &l0 x\n{}", levels.concat()));
    assert_refused(&s, "web", "1000000");
}

#[test]
fn an_app_may_not_hold_more_than_ten_thousand_objects() {
    let s = Scenario::offline("limit-objects");
    let documents: Vec<_> = (0..10_001).map(|index| manifest(&format!("map-{index}"), "x")).collect();
    s.write("apps/web/all.yaml", documents.join("---\n"));
    assert_refused(&s, "web", "10000");
}

#[test]
fn a_download_that_is_too_large_is_refused() {
    let s = Scenario::offline("limit-download");
    let server = Server::start(|_| Reply::new(200, vec![0_u8; 257 << 20]));
    s.write_spec("web", &format!("sources:\n- url: {}/a.yaml\n  sha256: {}", server.url, sha256("other")));
    assert_refused(&s, "web", "256 MiB");
    assert_eq!(server.received().len(), 1);
}

#[test]
fn an_archive_that_unpacks_too_large_is_refused() {
    for (count, mebibytes, limit) in [(1, 65, "64 MiB"), (9, 60, "512 MiB")] {
        let s = Scenario::offline("limit-unpacked");
        let _server = serve_archive(&s, &zeros(&s, count, mebibytes));
        assert_refused(&s, "web", limit);
    }
}

#[test]
fn an_archive_with_too_many_entries_is_refused() {
    let s = Scenario::offline("limit-entries");
    let names: Vec<_> = (0..100_001).map(|index| format!("{index}.txt")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
    let _server = serve_archive(&s, &tar_gz(&files));
    assert_refused(&s, "web", "100000");
}

#[test]
fn an_archive_cannot_write_outside_its_folder() {
    let s = Scenario::offline("limit-escape");
    let temporary = s.dir.join("tmp/deep");
    fs::create_dir_all(&temporary).unwrap();
    let archive = tar_gz(&[("kustomization.yaml", "resources: []\n"), ("../../escaped.yaml", &manifest("out", "x"))]);
    let _server = serve_archive(&s, &archive);
    run(s.command("render").env("TMPDIR", temporary)).exits(1).says("escaped.yaml");
    assert!(!files_under(&s.dir).iter().any(|file| file.ends_with("escaped.yaml")));
}

#[test]
fn a_render_that_does_not_end_is_stopped() {
    let s = Scenario::offline("limit-time");
    write_chart(&s, "apps/web", "1.0.0", "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}");
    run(s.command("render").env("TRUEUP_RENDER_TIMEOUT", "2s")).exits(1).says("helm").says("2s");
}

/// Renders with the process's memory capped, and expects `web` alone to be refused.
#[track_caller]
fn assert_over_budget(s: &Scenario, limit: &str) {
    s.write("apps/other/a.yaml", manifest("other", "x"));
    let mut capped = s.program("prlimit");
    let run = run(capped.args(["--data=1073741824", env!("CARGO_BIN_EXE_trueup"), "check", "-o", "json"])).exits(1);
    let faults = run.json()["faults"].as_array().unwrap().clone();
    assert!(matches!(&faults[..], [only] if only["app"] == "web" && only.to_string().contains(limit)), "{faults:?}");
}

#[test]
fn a_variable_may_not_multiply_past_the_apps_budget() {
    let s = Scenario::offline("limit-variable");
    s.write("clusters/default.yaml", format!("vars: {{big: {}}}\n", "x".repeat(2 << 20)));
    let uses = ["${vars.big}"; 3000];
    for (separator, limit) in [("", "16 MiB"), ("\n- ", "512 MiB")] {
        s.write("apps/web/thing.yaml", format!("{THING}spec:\n- {}\n", uses.join(separator)));
        assert_over_budget(&s, limit);
    }
    s.remove("apps/web");
    write_chart(&s, "charts/web", "1.0.0", "");
    s.write_spec(
        "web",
        &format!("sources:\n- chart: charts/web\n  values:\n    list:\n    - {}", uses.join("\n    - ")),
    );
    assert_over_budget(&s, "512 MiB");
}

#[test]
fn the_aliases_of_many_files_share_the_apps_budget() {
    let s = Scenario::offline("limit-shared-aliases");
    let spec = format!("spec:\n  a: &a {}\n  b: [{}]\n", "x".repeat(60_000), ["*a"; 1000].join(", "));
    let names: Vec<String> = (0..100).map(|index| format!("thing-{index}.yaml")).collect();
    for name in &names {
        s.write(&format!("apps/web/{name}"), THING.replace("thing}", &format!("{name}}}")) + &spec);
    }
    assert_over_budget(&s, "512 MiB");
    s.write("apps/web/kustomization.yaml", json!({"resources": names}).to_string());
    assert_over_budget(&s, "kustomize ran out of memory");
}

#[test]
fn helm_and_kustomize_see_none_of_trueups_environment() {
    let s = Scenario::offline("limit-environment");
    write_chart(&s, "apps/chart", "1.0.0", &manifest("chart", "x"));
    s.write("apps/overlay/kustomization.yaml", "configMapGenerator: [{name: overlay}]\n");
    let seen = s.dir.join("seen");
    let wrap = |name: &str| {
        s.path_with_script(
            name,
            &format!("(echo ran {name}; env) >>{}; exec {} \"$@\"", seen.display(), locate(name).display()),
        )
    };
    wrap("helm");
    run(s.command("render").env("PATH", wrap("kustomize")).env("VAULT_TOKEN", "quiet-otter")).ok();
    let seen = fs::read_to_string(seen).unwrap();
    assert!(seen.contains("ran helm") && seen.contains("ran kustomize") && !seen.contains("otter"), "{seen}");
}

#[test]
fn many_apps_that_expand_do_not_do_so_at_once() {
    let s = Scenario::offline("limit-many");
    s.write("clusters/default.yaml", format!("vars: {{big: {}}}\n", "x".repeat(2 << 20)));
    for index in 0..8 {
        s.write(&format!("apps/app-{index}/a.yaml"), format!("{THING}spec:\n{}", "- ${vars.big}\n".repeat(3000)));
    }
    let mut capped = s.program("prlimit");
    run(capped.args(["--data=1073741824", env!("CARGO_BIN_EXE_trueup"), "check"])).exits(1).says("8 faults");
}
