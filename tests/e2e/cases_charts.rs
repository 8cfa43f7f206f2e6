//! Charts that rely on what `helm install` does beyond `helm template`.

use crate::support::charts::{map_template, write_chart};
use crate::support::shapes::{converge, job_runs, setting, sync_case};
use crate::support::*;

#[test]
fn a_number_that_helm_prints_with_an_exponent_is_named() {
    let s = Scenario::new("big-number");
    sync_case(&s, 1).tells("demo", "maxBytes");
    assert!(s.trueup("check").text().contains("maxBytes"));
    s.write_spec("demo", "sources: [{chart: apps/demo, values: {maxBytes: '25000000', unused: 3000000}}]");
    assert!(!s.trueup("check").text().contains("exponent"));
}

#[test]
fn a_hook_with_only_a_generate_name_runs_once_for_each_change() {
    let s = Scenario::new("generate-name");
    sync_case(&s, 1);
    let jobs = s.kubectl("get jobs -o name");
    let name = jobs.trim().trim_start_matches("job.batch/");
    s.sync().all_healthy();
    assert!(name.starts_with("prepare-") && job_runs(&s, name) == 1, "{jobs}");
    sync_case(&s, 2);
    assert_eq!((s.kubectl("get jobs -o name"), job_runs(&s, name)), (jobs.clone(), 2));
}

#[test]
fn what_an_install_only_hook_made_stays() {
    let s = Scenario::new("install-only-hook");
    sync_case(&s, 1);
    let login = s.get("secret/login");
    assert_eq!(sync_case(&s, 2).json["kept"], json!([]));
    assert_eq!(s.get("secret/login"), login);
}

#[test]
fn an_lfs_pointer_blocks_the_app_that_would_use_it() {
    let s = Scenario::new("lfs-pointer");
    s.write(".gitattributes", "*.dat filter=lfs diff=lfs merge=lfs -text\n");
    s.commit_case(1);
    write_chart(&s, "apps/carries", "1.0.0", &map_template(r#""carries""#, "1"));
    write_chart(&s, "apps/reads", "1.0.0", &map_template(r#""reads""#, r#".Files.Get "words.dat""#));
    ["apps/carries/words.dat", "apps/reads/words.dat"]
        .iter()
        .for_each(|path| s.copy(&s.repo.join("apps/demo/words.dat"), path));
    s.commit();
    let report =
        s.sync().has("carries", "Healthy").has("demo", "Blocked/RenderFailed").has("reads", "Blocked/RenderFailed");
    report.tells("demo", "Git LFS").tells("demo", "words.dat").tells("reads", "apps/reads/words.dat");
    assert!(!s.exists("configmap/words"));
}

#[test]
fn resume_renders_a_lookup_again_and_keeps_what_was_generated() {
    let s = Scenario::new("lookup-stale");
    s.kubectl("create namespace lookup-stale");
    s.kubectl("create configmap origin --from-literal=host=old.example.test");
    s.commit_case(1);
    s.write("apps/demo/templates/more.yaml", map_template(r#""password""#, "randAlphaNum 16"));
    converge(&s);
    let (host, password) = (|| s.get("configmap/copy")["data"]["host"].take(), setting(&s, "password"));
    let set_host = |host: &str| s.kubectl(&format!(r#"patch configmap origin -p {{"data":{{"host":"{host}"}}}}"#));
    set_host("new.example.test");
    s.sync().all_healthy().tells("demo", "`trueup resume demo` renders it again");
    s.trueup("resume demo").ok();
    s.sync().all_healthy();
    assert_eq!(host(), "new.example.test");

    let _daemon = s.daemon();
    shapes::catch_up(&s);
    set_host("newer.example.test");
    s.trueup("resume demo").ok();
    until("the copy follows", || host() == "newer.example.test");
    assert_eq!(setting(&s, "password"), password);
}

#[test]
fn the_revision_rises_once_for_each_change() {
    let s = Scenario::new("release-revision");
    sync_case(&s, 1);
    sync_case(&s, 2);
    s.trueup("resume demo").ok();
    s.empty_cache();
    s.sync().all_healthy();
    assert_eq!(s.kubectl("get jobs -o name"), "job.batch/migrate-2\n");
}

#[test]
fn an_adopted_release_counts_on_and_its_subcharts_see_the_number() {
    let s = Scenario::new("revision-adopted");
    write_chart(&s, "charts/web", "1.0.0", &map_template(r#""parent""#, r#"print .Release.Revision "-" .Values.x"#));
    write_chart(&s, "charts/web/charts/sub", "1.0.0", &map_template(r#""sub""#, r#"tpl "{{ $.Release.Revision }}" ."#));
    for _ in 0..3 {
        run(s.program("helm").args([
            "upgrade",
            "--install",
            "web",
            "charts/web",
            "--set=x=a",
            "--create-namespace",
            "-n",
            &s.ns,
        ]))
        .ok();
    }
    for (value, revision) in [("a", "3"), ("b", "4")] {
        s.write_spec("web", &format!("sources: [{{chart: charts/web, values: {{x: {value}}}}}]"));
        converge(&s);
        assert_eq!(
            [setting(&s, "parent"), setting(&s, "sub")],
            [json!(format!("{revision}-{value}")), json!(revision)]
        );
    }
}

/// A chart that leaves out `guarded` if it exists and is not the release's own.
fn commit_guarded(s: &Scenario, value: &str) {
    let guard = r#"{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "guarded" }}
        {{- if or (not $live) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) .Release.Name) }}"#;
    let (main, guarded) = (map_template(r#""main""#, ".Release.Revision"), map_template(r#""guarded""#, ".Values.x"));
    let hook = shapes::marker_hook("hook", "pre-install,pre-upgrade");
    write_chart(s, "charts/web", "1.0.0", &format!("{main}{guard}\n{guarded}{{{{- end }}}}\n---\n{hook:#}\n"));
    s.write_spec("web", &format!("sources: [{{chart: charts/web, values: {{x: {value}}}}}]"));
    s.commit();
}

#[test]
fn a_chart_finds_helms_marks_on_its_own_objects() {
    let s = Scenario::new("ownership-marks");
    for value in ["a", "b"] {
        commit_guarded(&s, value);
        s.sync().all_healthy();
        assert_eq!(setting(&s, "guarded"), value);
    }
}

#[test]
fn a_chart_from_the_release_gets_its_marks_and_its_revision_with_its_next_change() {
    let s = Scenario::new("marks-upgrade");
    commit_guarded(&s, "a");
    s.released_sync().all_healthy();
    let guarded = s.uid("configmap/guarded");
    let writes = s.writes_during(|| {
        s.sync().all_healthy();
        s.trueup("resume web").ok();
        s.sync().all_healthy();
    });
    assert!(writes.iter().all(|write| write.contains(" secrets/")), "{writes:?}");

    commit_guarded(&s, "b");
    s.sync().all_healthy().tells("web", "kept for one more render");
    s.trueup("resume web").ok();
    s.sync().all_healthy();
    assert_eq!([setting(&s, "main"), setting(&s, "guarded")], ["2", "b"]);
    assert_eq!(s.uid("configmap/guarded"), guarded);
}

#[test]
fn helmignore_hides_what_it_hides_under_helm() {
    let s = Scenario::offline("helmignore");
    let files = map_template(".Chart.Name", r#".Files.Glob "*/**" | toJson | fromJson | keys | sortAlpha | toString"#);
    for folder in ["../packed", "charts/parent", "charts/parent/charts/plain"] {
        write_chart(&s, folder, "1.0.0", &files);
        for path in ["files/text.md", "files/data.txt", "files/cache/a.txt", "top/b.txt", "files/top/c.txt"] {
            s.write(&format!("{folder}/{path}"), "x");
        }
    }
    run(s.program("helm").args(["package", "../packed", "-d", "charts/parent/charts"])).ok();
    s.write("charts/parent/.helmignore", "# a comment\n*.md\n/parent-*.tgz\ncache/\n/top\n");
    run(s.program("helm").args(["package", "charts/parent", "-d", "charts"])).ok();
    for chart in ["charts/parent", "charts/parent-1.0.0.tgz"] {
        s.write_spec("web", &format!("sources: [{{path: {chart}}}]"));
        let by_helm = run(s.program("helm").args(["template", "web", chart])).ok().stdout;
        let maps: Vec<Value> = s.rendered_objects("").into_iter().filter(|it| it["kind"] == "ConfigMap").collect();
        assert_eq!(maps.len(), 3);
        for map in maps {
            let (name, listed) = (map["metadata"]["name"].as_str().unwrap(), map["data"]["key"].as_str().unwrap());
            assert!(
                by_helm.contains(&format!("name: {name}\ndata:\n  key: \"{listed}\"")),
                "{name}: {listed}\n{by_helm}"
            );
            assert_eq!(listed.contains("text.md"), name == "packed", "{name}: {listed}");
        }
    }
}
