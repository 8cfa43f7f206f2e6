//! Records that are damaged or lost cost as little as they can.

use crate::support::fixtures::*;
use crate::support::shapes::*;
use crate::support::upstream::base64_of;
use crate::support::*;

/// Overwrites all the data of the app's record, and leaves its metadata.
fn damage_record(s: &Scenario, app: &str) {
    let patch = json!([{"op": "replace", "path": "/data", "value": {"record": base64_of("garbage")}}]);
    s.kubectl(&format!("patch secret/app.{app} -n {} --type json -p {patch}", s.state_ns));
}

/// Gives `web` and `tuned` the Healthy revisions `one` and `two`.
fn converge_twice(s: &Scenario) {
    for value in ["one", "two"] {
        write_settings(s, "web", value);
        write_settings(s, "tuned", value);
        converge(s);
    }
}

/// Rolls `web` back, and suspends `tuned` to edit it by hand.
fn hold_both(s: &Scenario) {
    s.trueup("rollback web").ok();
    s.trueup("suspend tuned").ok();
    s.kubectl(r#"patch configmap/tuned -p {"data":{"key":"by-hand"}}"#);
}

#[track_caller]
fn assert_both_held(s: &Scenario) {
    assert_eq!(["web", "tuned"].map(|name| setting(s, name)), ["one", "by-hand"], "a hold was lost");
}

#[track_caller]
fn assert_both_resume(s: &Scenario) {
    s.trueup("resume web").ok();
    s.trueup("resume tuned").ok();
    s.sync().all_healthy();
    assert_eq!(["web", "tuned"].map(|name| setting(s, name)), ["two", "two"]);
}

#[track_caller]
fn assert_did_its_job(run: Run) -> Report {
    assert!(run.code < 2, "one damaged record stopped the command:\n{}", run.text());
    Report::of(run)
}

#[test]
fn a_damaged_record_stops_no_other_app_and_its_own_is_adopted_again() {
    let s = Scenario::new("damaged-record");
    write_settings(&s, "web", "one");
    write_settings(&s, "other", "one");
    converge(&s);
    let uid = s.uid("configmap/web");
    damage_record(&s, "web");

    // Data that a newer release wrote may be just as unreadable, and must not be taken for damage.
    let mark = |format: u32| {
        s.kubectl(&format!("annotate secret/app.web trueup/format={format} --overwrite -n {}", s.state_ns));
    };
    mark(99);
    let writes = s.writes_during(|| drop(s.trueup(&format!("sync {}", s.url())).exits(2).says("newer")));
    assert!(writes.is_empty(), "{writes:?}");
    mark(1);

    for words in ["status -o json", "status other -o json"] {
        assert_did_its_job(s.trueup(words)).has("other", "Healthy");
    }
    write_settings(&s, "other", "two");
    converge(&s).tells("web", "damaged");
    s.status().all_healthy();
    assert_eq!((setting(&s, "other"), s.uid("configmap/web")), (json!("two"), uid));
    assert!(s.deletions().is_empty(), "{:?}", s.deletions());
}

#[test]
fn a_held_app_whose_record_is_damaged_is_suspended_until_it_is_resumed() {
    let s = Scenario::new("damaged-held");
    converge_twice(&s);
    hold_both(&s);
    damage_record(&s, "web");
    damage_record(&s, "tuned");

    // The second sync reads the records that the first has written.
    for value in ["one", "two"] {
        write_settings(&s, "other", value);
        s.commit();
        let synced = assert_did_its_job(s.trueup(&format!("sync {} -o json --timeout 120s", s.url())));
        for report in [synced, s.status()] {
            let states = ["web", "tuned", "other"].map(|app| report.app(app)["state"].clone());
            assert_eq!(states, ["Suspended", "Suspended", "Healthy"], "{}", report.run.text());
        }
        assert_eq!(setting(&s, "other"), value);
        assert_both_held(&s);
    }
    assert_both_resume(&s);
}

#[test]
fn a_daemon_writes_a_damaged_record_again_from_memory() {
    let s = Scenario::new("damaged-daemon");
    converge_twice(&s);
    let daemon = s.daemon();
    catch_up(&s);
    let history = s.trueup("history web -o json").ok().stdout;

    damage_record(&s, "web");
    eventually("the history is back", || {
        let run = s.trueup("history web -o json");
        if run.stdout == history { Ok(()) } else { Err(run.text()) }
    });
    catch_up(&s).has("web", "Healthy");
    daemon.stop();
    s.trueup("rollback web").ok();
    assert_eq!(setting(&s, "web"), "one");
}

fn chunks(s: &Scenario) -> String {
    s.kubectl(&format!("get secrets -l trueup/record=chunk -o name -n {}", s.state_ns))
}

/// Deletes the chunks and then the ConfigMap `settings`, under a daemon that has never rendered their app.
fn assert_repaired_without_chunks(s: &Scenario) {
    assert!(!chunks(s).is_empty());
    let daemon = s.daemon();
    catch_up(s).has("web", "Healthy");

    s.kubectl(&format!("delete secrets -l trueup/record=chunk --wait=false -n {}", s.state_ns));
    s.kubectl("delete configmap/settings --wait=false");
    await_field(s, "configmap/settings", "/data/key", "one");
    until("the chunks are back", || !chunks(s).is_empty());
    s.await_verdict("web", "Healthy");
    catch_up(s);
    daemon.stop();

    // With git away, only the new chunks can say what to repair.
    s.empty_cache();
    std::fs::rename(s.repo.join(".git"), s.dir.join("git-away")).unwrap();
    s.kubectl("delete configmap/settings");
    let _daemon = s.daemon();
    await_field(s, "configmap/settings", "/data/key", "one");
}

#[test]
fn an_app_whose_chunks_are_lost_is_rendered_again_and_repaired() {
    let s = Scenario::new("lost-chunks");
    s.app("web", &[config_map("settings", "one"), config_map("bulk", &noise(200_000))]);
    converge(&s);
    assert_repaired_without_chunks(&s);
}

#[test]
fn a_chart_whose_chunks_are_lost_is_repaired_and_keeps_its_generated_password() {
    let s = Scenario::new("lost-chunks-chart");
    let login = opaque_secret("login", "{{ randAlphaNum 24 }}");
    write_app_chart(&s, "web", &[config_map("settings", "one"), config_map("bulk", &noise(200_000)), login]);
    converge(&s);
    let login = s.get("secret/login");
    assert_repaired_without_chunks(&s);
    assert_eq!(s.get("secret/login")["data"], login["data"]);
}

#[test]
fn a_rollback_and_a_suspension_outlast_the_state_namespace() {
    let s = Scenario::new("lost-namespace");
    converge_twice(&s);
    let daemon = s.daemon();
    catch_up(&s);
    hold_both(&s);

    let namespace = format!("namespace/{}", s.state_ns);
    let uid = s.uid(&namespace);
    s.kubectl(&format!("delete {namespace} --wait=false"));
    until("the namespace is made again", || s.get(&namespace)["metadata"]["uid"].as_str().is_some_and(|it| it != uid));
    for object in ["lease/trueup", "secret/app.web", "secret/app.tuned", "secret/cluster"] {
        until(&format!("{object} is back"), || s.exists(&format!("{object} -n {}", s.state_ns)));
    }
    let report = catch_up(&s);
    assert_both_held(&s);
    report.has("web", "RolledBack/Requested").has("tuned", "Suspended/Suspended");
    daemon.stop();

    s.sync().has("web", "RolledBack/Requested").has("tuned", "Suspended/Suspended");
    assert_both_held(&s);
    assert_both_resume(&s);
}
