use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::admin::object_path;
use super::lab::LAZY_GC;
use super::{Background, Lab, Report, Run, Value, eventually, run};

/// One test's world: a git repository, a cache, and an installation of its own on a cluster.
pub struct Scenario {
    /// The test's name, which is also the namespace that its apps and `kubectl` default to.
    pub ns: String,
    /// Where trueup keeps its records.
    pub state_ns: String,
    /// Scratch space, which holds `repo`, `cache`, `home` and `kubeconfig`.
    pub dir: PathBuf,
    /// A git work tree on branch `main`.
    pub repo: PathBuf,
    lab: Option<Arc<Lab>>,
    logs: AtomicUsize,
    _scratch: tempfile::TempDir,
}

/// A request from this scenario's trueup, as the API server audited it.
#[derive(Debug)]
pub struct Request {
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    pub code: u64,
}

impl Request {
    pub fn is_write(&self) -> bool {
        // A review is a question, and the server stores nothing.
        let is_question = self.dry_run || self.resource == "selfsubjectreviews";
        !is_question && !["get", "list", "watch"].contains(&self.verb.as_str())
    }
}

impl Scenario {
    /// On the cluster that tests share. `name` must be unique among them.
    pub fn new(name: &str) -> Self {
        Self::build(name, Some(Lab::shared()))
    }

    /// On a cluster of the test's own, for tests that disturb a whole cluster.
    pub fn on(name: &str, lab: Arc<Lab>) -> Self {
        Self::build(name, Some(lab))
    }

    /// With no cluster.
    pub fn offline(name: &str) -> Self {
        Self::build(name, None)
    }

    fn build(name: &str, lab: Option<Arc<Lab>>) -> Self {
        let scratch = tempfile::Builder::new().prefix("trueup-test").tempdir().unwrap();
        let dir = scratch.path().to_owned();
        if let Some(lab) = &lab {
            lab.enter();
            lab.issue_kubeconfig(name, &dir);
        }
        let (repo, state_ns) = (dir.join("repo"), format!("{name}-state"));
        let scenario = Self { ns: name.into(), state_ns, dir, repo, lab, logs: 0.into(), _scratch: scratch };
        scenario.write("../home/.gitconfig", "[user]\nname = test\nemail = test@example.test\n");
        scenario.write("trueup.yaml", format!("defaults: {{namespace: {name}, settle: 1s}}\n"));
        scenario.git("init -q -b main");
        scenario
    }

    pub fn lab(&self) -> &Arc<Lab> {
        self.lab.as_ref().expect("this scenario has no cluster")
    }

    /// Writes a file, relative to the repository, and gives its full path.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = path.strip_prefix("../").map_or_else(|| self.repo.join(path), |outside| self.dir.join(outside));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Makes `objects` the content of `apps/NAME/app.yaml`.
    pub fn app(&self, name: &str, objects: &[Value]) {
        let documents: Vec<_> = objects.iter().map(|object| format!("{object:#}\n")).collect();
        self.write(&format!("apps/{name}/app.yaml"), documents.join("---\n"));
    }

    pub fn remove(&self, path: &str) {
        run(Command::new("rm").arg("-rf").arg(self.repo.join(path))).ok();
    }

    /// Copies a file or a folder's content to `path` in the repository.
    pub fn copy(&self, from: &Path, path: &str) {
        let to = self.repo.join(path);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        run(Command::new("cp").args(["-rT", "--no-preserve=mode"]).arg(from).arg(to)).ok();
    }

    /// Commits step `step` of the case in `tests/fixtures/cases` that has this scenario's name.
    /// A step with `apps` is a whole repository. Otherwise its folders `a` and `b` are apps, or it is the app `case`.
    pub fn commit_case(&self, step: u32) -> String {
        let from = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/cases/{}/{step}", self.ns));
        if from.join("apps").exists() {
            self.remove("apps");
            self.copy(&from.join("apps"), "apps");
            return self.commit();
        }
        let split = from.join("a").exists() || from.join("b").exists();
        for app in ["apps/a", "apps/b", "apps/case"] {
            self.remove(app);
        }
        self.copy(&from, if split { "apps" } else { "apps/case" });
        self.commit()
    }

    /// Commits everything, and gives the commit's id.
    pub fn commit(&self) -> String {
        self.git("add -A");
        self.git("commit -q --allow-empty -m change");
        self.git("rev-parse HEAD")
    }

    /// Runs git in the repository. The words are split at spaces.
    #[track_caller]
    pub fn git(&self, words: &str) -> String {
        run(self.program("git").args(words.split_whitespace())).ok().stdout.trim().into()
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.repo.display())
    }

    pub fn empty_cache(&self) {
        let _ = fs::remove_dir_all(self.dir.join("cache"));
    }

    /// Any program, in the repository, with this scenario's home, cache and kubeconfig.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command
            .current_dir(&self.repo)
            .env("HOME", self.dir.join("home"))
            .env("XDG_CACHE_HOME", self.dir.join("cache"))
            .env("KUBECONFIG", self.dir.join("kubeconfig"))
            .env("TRUEUP_STATE_NAMESPACE", &self.state_ns)
            .env_remove("SSH_AUTH_SOCK");
        command
    }

    /// The binary under test. The words are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_trueup"));
        command.args(words.split_whitespace());
        command
    }

    pub fn trueup(&self, words: &str) -> Run {
        run(&mut self.command(words))
    }

    /// Syncs the last commit, allowing time for a busy machine.
    #[track_caller]
    pub fn sync(&self) -> Report {
        self.sync_with("--timeout 120s")
    }

    #[track_caller]
    pub fn sync_with(&self, flags: &str) -> Report {
        Report::of(self.trueup(&format!("sync {} -o json {flags}", self.url())))
    }

    #[track_caller]
    pub fn status(&self) -> Report {
        Report::of(self.trueup("status -o json"))
    }

    /// Waits until `status` gives the app this [`Report::verdict`].
    #[track_caller]
    pub fn await_verdict(&self, app: &str, verdict: &str) -> Report {
        self.await_status(&format!("{app} is {verdict}"), |report| report.verdict(app) == verdict)
    }

    /// Waits until `commit` is in force and every app is Healthy.
    #[track_caller]
    pub fn await_healthy(&self, commit: &str) -> Report {
        self.await_status("all is Healthy", |report| {
            report.json["revision"] == commit && report.run.code == 0 && !report.has_held_change()
        })
    }

    #[track_caller]
    pub fn await_status(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
        eventually(what, || {
            let run = self.trueup("status -o json");
            let report = if run.code < 2 { Report::of(run) } else { return Err(run.text()) };
            if holds(&report) { Ok(report) } else { Err(report.run.text()) }
        })
    }

    pub fn background(&self, command: &mut Command) -> Background {
        Background::start(command, self.dir.join(format!("{}.log", self.logs.fetch_add(1, Ordering::Relaxed))))
    }

    /// `trueup run` on the repository.
    pub fn daemon(&self) -> Background {
        self.background(&mut self.command(&format!("run {} --poll 300ms", self.url())))
    }

    /// kubectl as an administrator, in this scenario's namespace unless `args` has another `-n`.
    pub fn try_kubectl(&self, args: &[&str]) -> Run {
        let mut command = self.program("kubectl");
        command.envs([LAZY_GC]);
        run(command.env("KUBECONFIG", self.lab().dir.join("admin.conf")).args(["-n", &self.ns]).args(args))
    }

    /// The words are split at spaces, so write JSON without any.
    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(&words.split_whitespace().collect::<Vec<_>>()).ok().stdout
    }

    /// Runs `kubectl VERB -f` on `objects`, as a person would.
    #[track_caller]
    pub fn by_hand(&self, verb: &str, objects: &[Value]) {
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.kubectl(&format!("{verb} -f {}", self.write("../by-hand.json", list.to_string()).display()));
    }

    /// The live object, such as `deployment/web` or `secret/login -n other`; null if there is none.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        if let Some(path) = object_path(what, &self.ns) {
            return self.lab().read(&path);
        }
        let text = self.kubectl(&format!("get {what} -o json --ignore-not-found --show-managed-fields"));
        serde_json::from_str(&text).unwrap_or_default()
    }

    #[track_caller]
    pub fn exists(&self, what: &str) -> bool {
        !self.get(what).is_null()
    }

    #[track_caller]
    pub fn uid(&self, what: &str) -> String {
        self.get(what)["metadata"]["uid"].as_str().unwrap_or_else(|| panic!("there is no {what}")).into()
    }

    /// Every finished request made with this scenario's kubeconfig, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        let log = fs::read_to_string(self.lab().dir.join("audit.log")).unwrap();
        let mark = format!("\"{}\"", self.ns);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        log.lines()
            .filter(|line| line.contains(&mark))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|event| event["stage"] == "ResponseComplete" && event["user"]["groups"].to_string().contains(&mark))
            .map(|event| Request {
                verb: text(&event["verb"]),
                resource: text(&event["objectRef"]["resource"]),
                namespace: text(&event["objectRef"]["namespace"]),
                name: text(&event["objectRef"]["name"]),
                dry_run: text(&event["requestURI"]).contains("dryRun="),
                code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            })
            .collect()
    }

    /// The writes, the Lease aside, that `action` causes, as `verb resource/name`.
    pub fn writes_during(&self, action: impl FnOnce()) -> Vec<String> {
        let before = self.requests().len();
        action();
        let writes = self.requests().into_iter().skip(before).filter(|r| r.is_write() && r.resource != "leases");
        writes.map(|request| format!("{} {}/{}", request.verb, request.resource, request.name)).collect()
    }

    /// Everything outside the state namespace that trueup has asked to delete, as `resource/name`.
    pub fn deletions(&self) -> Vec<String> {
        let deletes = self.requests().into_iter().filter(|r| r.verb == "delete" && r.namespace != self.state_ns);
        deletes.map(|request| format!("{}/{}", request.resource, request.name)).collect()
    }
}

impl Drop for Scenario {
    /// Frees the shared node's pod slots and processor for the tests that follow.
    fn drop(&mut self) {
        if let Some(lab) = &self.lab {
            lab.delete_workloads(&self.ns);
        }
    }
}
