//! What the last release installed, this binary takes over without disturbing it.

use std::collections::BTreeSet;

use crate::support::charts::{demo_repository, demo_spec};
use crate::support::fixtures::*;
use crate::support::shapes::*;
use crate::support::upstream::manifest;
use crate::support::*;

/// The apps that are at rest when the release is killed, and their verdicts.
const AT_REST: [(&str, &str); 8] = [
    ("shop", "Healthy"),
    ("jobs", "Healthy"),
    ("web", "Healthy"),
    ("api", "RolledBack/Requested"),
    ("tuned", "Suspended/Suspended"),
    ("db", "Healthy"),
    ("pinned", "Healthy"),
    ("large", "Healthy"),
];
const JOBS: [&str; 5] = ["prepare", "announce", "seed", "expiring", "migrate"];

/// A cluster as the release left it, killed while the hook `migrate` of the app `migrating` runs.
struct Installation {
    s: Scenario,
    commit: String,
    lock: String,
    password: Value,
    kept: Value,
    histories: Vec<Value>,
    /// How many requests had been made by then.
    requests: usize,
    _servers: [Server; 3],
}

/// The hook ends once `gate` serves the file `go`.
fn write_migrating(s: &Scenario, gate: &Server, value: &str) {
    let migrate = job("migrate", &format!("until wget -q -O- {}/go; do sleep 1; done", gate.url));
    let objects =
        [hook(migrate, "pre-upgrade"), config_map("migrating", value), marker_hook("migrated", "post-upgrade")];
    write_app_chart(s, "migrating", &objects);
}

fn write_shop(s: &Scenario, value: &str) {
    let objects = [
        hook(job("prepare", "true"), "pre-install,pre-upgrade"),
        opaque_secret("login", "{{ randAlphaNum 24 }}"),
        config_map("shop", value),
        hook(job("announce", "true"), "post-install,post-upgrade"),
    ];
    write_app_chart(s, "shop", &objects);
}

/// The manifests go into chunks. So does the record itself, as it names each of the chart's values.
fn write_large(s: &Scenario, value: &str) {
    write_app_chart(s, "large", &[config_map("large", value), config_map("bulk", &noise(200_000))]);
    let names = noise(700_000);
    let values: Vec<_> = (0..names.len()).step_by(700).map(|at| format!("k{}: 1\n", &names[at..at + 700])).collect();
    s.write("values/large.yaml", values.concat());
    s.write_spec("large", "sources: [{chart: charts/large, valuesFiles: [values/large.yaml]}]");
}

/// Pins a chart, a URL and a git repository.
fn write_pinned(s: &Scenario) -> [Server; 2] {
    s.ship("one");
    s.write("../www/fetched.yaml", manifest("fetched", "one"));
    let (www, (git, address)) = (demo_repository(s, &["1.0.0"]), s.serve_repo());
    let others = format!("- url: {}/fetched.yaml\n- {{git: '{address}', ref: main, path: deploy}}", www.url);
    s.write_spec("pinned", &format!("{}\n{others}", demo_spec(&www, "1.x")));
    s.released("lock").ok();
    [www, git]
}

fn histories(history: impl Fn(&str) -> Run) -> Vec<Value> {
    let entry = |it: &Value| json!([it["revision"], it["healthyAt"], it["live"], it["sources"]]);
    let of = |app| history(&format!("history {app} -o json")).ok().json();
    AT_REST
        .iter()
        .map(|(app, _)| json!({*app: of(app).as_array().unwrap().iter().map(entry).collect::<Value>()}))
        .collect()
}

fn kept(report: &Report) -> Value {
    let entry = |it: &Value| json!([it["app"], it["object"], it["reason"], it["prunable"]]);
    report.json["kept"].as_array().unwrap().iter().map(entry).collect()
}

fn lease_holder(s: &Scenario) -> Value {
    s.get(&format!("lease/trueup -n {}", s.state_ns))["spec"]["holderIdentity"].clone()
}

impl Installation {
    /// `last` is the released command that is killed, with `REPO` for the repository.
    fn new(name: &str, last: &str) -> Self {
        let s = Scenario::new(name);
        let root = s.dir.join("gate");
        let gate = Server::start_at("10.244.0.1:0", move |request| Reply::file(&root, request));
        let [www, git] = write_pinned(&s);
        write_shop(&s, "one");
        s.app("jobs", &[job("seed", "true"), with(job("expiring", "true"), "/spec/ttlSecondsAfterFinished", 0)]);
        create_lazy_class(&s);
        s.app("db", &[deployment("db", ""), claim("data", &s.ns)]);
        write_migrating(&s, &gate, "one");
        write_large(&s, "one");
        for app in ["web", "api", "tuned"] {
            write_settings(&s, app, "one");
        }
        s.released_sync().all_healthy();

        s.app("db", &[deployment("db", "")]);
        write_large(&s, "two");
        for app in ["web", "api"] {
            write_settings(&s, app, "two");
        }
        s.released_sync().all_healthy();
        write_settings(&s, "web", "three");
        let report = s.released_sync().all_healthy();
        assert_eq!(report.kept(&format!("PersistentVolumeClaim/{name}/data")), Some("HoldsData"));
        assert!(s.get(&format!("secret/app.large -n {}", s.state_ns))["data"]["chunked"].is_string());
        await_gone(&s, "job/expiring");

        s.released("rollback api").ok();
        s.released("suspend tuned").ok();
        s.kubectl(r#"patch configmap/tuned -p {"data":{"key":"by-hand"}}"#);

        write_migrating(&s, &gate, "two");
        let commit = s.commit();
        let release = s.background(&mut s.released_command(&last.replace("REPO", &s.url())));
        until("the hook runs", || !gate.received().is_empty());
        drop(release);

        Self {
            commit,
            lock: s.lock_text(),
            password: s.get("secret/login")["data"].clone(),
            kept: kept(&Report::of(s.released("status -o json"))),
            histories: histories(|words| s.released(words)),
            requests: s.requests().len(),
            _servers: [gate, www, git],
            s,
        }
    }

    /// Starts this binary with an empty cache, and lets the hook end only once it has taken over.
    fn hand_over(&self, start: impl FnOnce() -> Background) -> Background {
        let s = &self.s;
        s.empty_cache();
        self.assert_reported_alike();
        assert_eq!(s.status().app("migrating")["state"], "Progressing");

        let (released, before) = (lease_holder(s), s.requests().len());
        let successor = start();
        until("the Lease has passed on", || lease_holder(s) != released);
        until("the Jobs are read", || s.requests().iter().skip(before).any(|it| it.resource == "jobs"));
        assert_eq!(setting(s, "migrating"), "one");
        s.write("../gate/go", "");
        successor
    }

    fn assert_reported_alike(&self) {
        let report = AT_REST.iter().fold(self.s.status(), |report, (app, verdict)| report.has(app, verdict));
        assert_eq!(kept(&report), self.kept);
        assert_eq!(histories(|words| self.s.trueup(words)), self.histories);
    }

    /// `also` names the ConfigMaps that the test itself has added to git.
    fn assert_only_the_rollout_was_finished(&self, also: &[&str]) {
        let s = &self.s;
        let writes =
            s.requests().into_iter().skip(self.requests).filter(|it| it.is_write() && it.namespace != s.state_ns);
        let written: BTreeSet<_> = writes.map(|it| format!("{}/{}", it.resource, it.name)).collect();
        let expected = ["migrating", "migrated"].iter().chain(also).map(|name| format!("configmaps/{name}"));
        assert_eq!(written, expected.collect());
        assert_eq!(["migrating", "api", "tuned"].map(|name| setting(s, name)), ["two", "one", "by-hand"]);
        self.assert_nothing_ran_again();
        self.assert_reported_alike();
    }

    fn assert_nothing_ran_again(&self) {
        assert_eq!(JOBS.map(|name| (name, job_runs(&self.s, name))), JOBS.map(|name| (name, 1)));
        assert_eq!(self.s.get("secret/login")["data"], self.password);
    }

    fn assert_the_lock_is_accepted(&self) {
        let s = &self.s;
        s.empty_cache();
        assert_eq!(s.rendered_keys("--app pinned"), ["fetched=one", "pinned-demo=1.0.0", "shipped=one"]);
        assert_eq!(s.trueup("lock -o json").ok().json()["changes"], json!([]));
        assert_eq!(s.lock_text(), self.lock);
    }

    /// All of this needs the manifests that the release stored. `settle` waits until every app is Healthy.
    fn assert_the_records_can_be_acted_on(&self, settle: impl Fn()) {
        let s = &self.s;
        s.trueup("rollback web").ok();
        s.trueup("rollback large").ok();
        assert_eq!(["web", "large"].map(|name| setting(s, name)), ["two", "one"]);

        s.kubectl("delete secret/login");
        let apps = ["web", "large", "api", "tuned"];
        for app in apps {
            s.trueup(&format!("resume {app}")).ok();
        }
        settle();
        for (app, value) in apps.into_iter().zip(["three", "two", "two", "one"]) {
            await_field(s, &format!("configmap/{app}"), "/data/key", value);
        }
        until("the Secret is repaired", || s.exists("secret/login"));
        self.assert_nothing_ran_again();
    }

    /// A changed chart draws its random values again, as under Helm. The rollback needs those that the release stored.
    fn assert_the_chart_upgrades_and_rolls_back(&self, settle: impl Fn()) {
        let s = &self.s;
        write_shop(s, "two");
        s.commit();
        settle();
        assert_eq!(setting(s, "shop"), "two");
        assert_eq!(["prepare", "announce"].map(|name| job_runs(s, name)), [2, 2]);
        assert_ne!(s.get("secret/login")["data"], self.password);
        s.trueup("rollback shop").ok();
        assert_eq!(setting(s, "shop"), "one");
        assert_eq!(s.get("secret/login")["data"], self.password);
    }
}

#[test]
fn sync_takes_over_from_the_release_and_only_finishes_its_rollout() {
    let installation = Installation::new("upgrade-sync", "sync REPO");
    let s = &installation.s;
    let mut sync = installation.hand_over(|| s.background(&mut s.command(&format!("sync {}", s.url()))));
    // An app that is rolled back is not Healthy.
    assert_eq!(sync.wait(), 1, "{}", sync.log());
    assert_eq!(s.status().has("migrating", "Healthy").json["revision"], installation.commit);
    installation.assert_only_the_rollout_was_finished(&[]);
    installation.assert_the_lock_is_accepted();
    let settle = || drop(s.sync().all_healthy());
    installation.assert_the_records_can_be_acted_on(settle);
    installation.assert_the_chart_upgrades_and_rolls_back(settle);
}

#[test]
fn a_daemon_takes_over_from_the_release_and_only_finishes_its_rollout() {
    let installation = Installation::new("upgrade-daemon", "run REPO --poll 300ms");
    let s = &installation.s;
    let daemon = installation.hand_over(|| s.daemon());
    s.await_verdict("migrating", "Healthy");
    catch_up(s);
    installation.assert_only_the_rollout_was_finished(&["canary"]);
    let settle = || drop(s.await_healthy(&s.git("rev-parse HEAD")));
    installation.assert_the_records_can_be_acted_on(settle);
    installation.assert_the_chart_upgrades_and_rolls_back(settle);
    daemon.stop();
}
