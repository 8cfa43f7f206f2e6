//! Previews: on a real Gitea, and on servers that answer as GitHub's and GitLab's documentation says.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::support::charts::*;
use crate::support::fixtures::*;
use crate::support::gitea::Gitea;
use crate::support::serving::Serving;
use crate::support::shapes::{await_gone, claim, create_lazy_class, with};
use crate::support::upstream::manifest;
use crate::support::*;

/// The example's platform, whose previews are named after the scenario. `more` are further keys of `pullRequests`.
fn set_up(s: &Scenario, repository: &str, forge: &str, more: &str) {
    s.copy_example("previews");
    s.replace("apps/preview.yaml", "https://git.example.com/shop/web.git", repository);
    s.replace("apps/preview.yaml", "forge: gitea", &format!("forge: {forge}\n    {more}"));
    s.replace("apps/preview.yaml", "serviceAccount:", &format!("name: '{}-${{each.name}}'\nserviceAccount:", s.ns));
    s.app("base", &[config_map("base", "zero")]);
    s.commit();
}

#[test]
fn a_labelled_pull_request_on_gitea_has_a_preview_until_it_is_closed() {
    let (s, team) = (Scenario::new("pr-gitea"), Scenario::offline("pr-gitea-team"));
    let gitea = Gitea::start(&s);
    team.ship("main");
    gitea.push(&team);
    team.git("checkout -q -b feature");
    let push = || {
        let commit = team.commit();
        gitea.push_branch(&team, "feature");
        commit
    };
    create_lazy_class(&s);
    team.write("deploy/app.yaml", manifest("shipped", "${host}"));
    team.write("deploy/disk.yaml", claim("disk", &s.ns).to_string());
    let first = push();
    let label =
        gitea.api("POST", "repos/ci/team/labels", &json!({"name": "preview", "color": "#00aa00"}))["id"].clone();
    let number = eventually("Gitea knows the branch", || {
        let made = gitea.api("POST", "repos/ci/team/pulls", &json!({"title": "a", "head": "feature", "base": "main"}));
        made["number"].as_u64().ok_or(made.to_string())
    });
    assert_eq!(number, 1);
    set_up(&s, &gitea.url, "gitea", "");
    s.replace("apps/preview.yaml", "deployer", "pr-gitea/deployer");
    s.commit();
    let token = s.write("../token", gitea.new_token()).display().to_string();
    let login = format!("credentials: [{{host: '{}', username: ci, passwordFile: {token}}}]", gitea.host);
    let notify = format!("notify: [{{type: gitea, apiUrl: 'http://{}/api/v1', tokenFile: {token}}}]", gitea.host);
    let _serving = Serving::start(&s, &s.url(), "1s", &format!("{login}\n{notify}"));
    s.await_verdict("base", "Healthy");
    let await_status = |commit: &str, state: &str, words: &str| {
        eventually(&format!("the commit's status is {state}"), || {
            let shown = gitea.api("GET", &format!("repos/ci/team/commits/{commit}/status"), &Value::Null);
            let last = &shown["statuses"][0];
            let is_it =
                shown["state"] == state && last["description"].as_str().is_some_and(|text| text.contains(words));
            is_it.then(|| assert_eq!(last["context"], "trueup/default/pr-gitea-1")).ok_or(shown.to_string())
        })
    };
    let shipped = || s.get("configmap/shipped -n pr-gitea-1")["data"]["key"].clone();

    assert!(!s.exists("namespace/pr-gitea-1"));
    gitea.api("POST", "repos/ci/team/issues/1/labels", &json!({"labels": [label]}));
    await_status(&first, "success", "Healthy");
    assert_eq!(shipped(), "pr-1.preview.example.com");

    team.write("deploy/app.yaml", manifest("shipped", "two"));
    await_status(&push(), "success", "Healthy");
    assert_eq!(shipped(), "two");

    team.write("deploy/more.yaml", with(config_map("theirs", "one"), "/metadata/namespace", "pr-gitea").to_string());
    let refused = push();
    await_status(&refused, "failure", "outside the preview's Namespace");
    let all = gitea.api("GET", &format!("repos/ci/team/commits/{refused}/statuses"), &Value::Null);
    assert!(!all.to_string().contains("success"), "{all}");

    gitea.api("PATCH", "repos/ci/team/pulls/1", &json!({"state": "closed"}));
    await_gone(&s, "namespace/pr-gitea-1");
    let report = s.await_status("the app is gone", |report| report.app("pr-gitea-1").is_null());
    assert_eq!(report.kept("PersistentVolumeClaim/pr-gitea-1/disk"), None);
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Trouble {
    #[default]
    None,
    /// A pull request falls between two pages.
    Shifting(u64),
    SecondPageFails,
    Cut,
    Limited,
}

#[derive(Clone)]
struct Proposal {
    is_open: bool,
    is_labelled: bool,
    is_fork: bool,
    commit: String,
}

#[derive(Default)]
struct Forge {
    all: BTreeMap<u64, Proposal>,
    trouble: Trouble,
}

impl Forge {
    fn shown(&self, is_gitlab: bool, number: u64) -> Value {
        let Proposal { is_open, is_labelled, is_fork, commit } = &self.all[&number];
        let (labels, source) = (Vec::from_iter(is_labelled.then_some("preview")), 7 + u8::from(*is_fork));
        let branch = "fix/${vars.host}";
        if is_gitlab {
            return json!({"id": 900 + number, "iid": number, "state": if *is_open { "opened" } else { "merged" }, "labels": labels,
                          "sha": commit, "source_branch": branch, "source_project_id": source, "target_project_id": 7});
        }
        json!({"id": 900 + number, "number": number, "state": if *is_open { "open" } else { "closed" },
               "labels": labels.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
               "head": {"sha": commit, "ref": branch, "repo": {"id": source}}, "base": {"repo": {"id": 7}}})
    }

    fn answer(&self, is_gitlab: bool, request: &Received) -> Reply {
        let collection =
            if is_gitlab { "/api/projects/shop%2Fweb/merge_requests" } else { "/api/repos/shop/web/pulls" };
        let Some(rest) = request.path.strip_prefix(collection) else { return Reply::new(404, "{}") };
        match self.trouble {
            _ if request.header("authorization") != Some("Bearer forge-token") => return Reply::new(401, "{}"),
            Trouble::Limited if is_gitlab => return Reply::new(429, "Retry later").header("Retry-After", "3600"),
            Trouble::Limited => {
                return Reply::new(403, "{}")
                    .header("x-ratelimit-remaining", "0")
                    .header("x-ratelimit-reset", "4102444800");
            }
            _ => {}
        }
        if let Some(number) = rest.strip_prefix('/') {
            return Reply::new(200, self.shown(is_gitlab, number.parse().unwrap()).to_string());
        }
        let page: usize = rest.rsplit("&page=").next().unwrap().parse().unwrap();
        let open =
            self.all.iter().rev().filter(|(number, it)| it.is_open && self.trouble != Trouble::Shifting(**number));
        let open: Vec<Value> = open.map(|(number, _)| self.shown(is_gitlab, *number)).collect();
        let body = json!(open.chunks(100).nth(page - 1).unwrap_or_default()).to_string();
        match (self.trouble, open.len() > page * 100, is_gitlab) {
            (Trouble::SecondPageFails, ..) if page == 2 => Reply::new(502, "Bad Gateway"),
            (Trouble::Cut, ..) => Reply::new(200, &body[..body.len() / 2]),
            (_, false, _) => Reply::new(200, body),
            (_, true, true) => Reply::new(200, body).header("X-Next-Page", &(page + 1).to_string()),
            (_, true, false) => {
                Reply::new(200, body).header("Link", &format!("<{collection}?page={}>; rel=\"next\"", page + 1))
            }
        }
    }
}

/// A forge with 120 open pull requests, of which 1 and 2 are labelled, and 2 is from a fork.
struct Stage {
    s: Scenario,
    team: Scenario,
    forge: Arc<Mutex<Forge>>,
    server: Server,
    flag: String,
}

impl Stage {
    fn new(name: &str, kind: &str) -> Self {
        let (s, team) = (Scenario::new(name), Scenario::offline("team"));
        let commit = team.ship("one");
        let proposal = |number| {
            (number, Proposal { is_open: true, is_labelled: number < 3, is_fork: number == 2, commit: commit.clone() })
        };
        let forge = Arc::new(Mutex::new(Forge { all: (1..=120).map(proposal).collect(), ..Forge::default() }));
        team.link("../shop/web.git", team.repo.join(".git"));
        let (root, state, is_gitlab) = (team.dir.clone(), forge.clone(), kind == "gitlab");
        let server = Server::start(move |request| match request.path.starts_with("/api/") {
            true => state.lock().unwrap().answer(is_gitlab, request),
            false => Reply::git(&root, request),
        });
        set_up(&s, &format!("{}/shop/web.git", server.url), kind, &format!("apiUrl: {}/api", server.url));
        let flag = s.login_flag(server.url.trim_start_matches("http://"), "ci", "forge-token");
        Self { s, team, forge, server, flag }
    }

    fn sync(&self) -> Report {
        self.s.sync_with(&self.flag)
    }

    fn change(&self, change: impl FnOnce(&mut Proposal)) {
        change(self.forge.lock().unwrap().all.get_mut(&1).unwrap());
    }
}

fn only_a_whole_answer_ends_a_preview(name: &str, kind: &str, end: impl FnOnce(&mut Proposal)) {
    let (stage, app) = (Stage::new(name, kind), format!("{name}-1"));
    let (s, trouble) = (&stage.s, |trouble| stage.forge.lock().unwrap().trouble = trouble);
    assert!(stage.sync().all_healthy().has(&app, "Healthy").app(&format!("{name}-2")).is_null());
    trouble(Trouble::Shifting(1));
    stage.sync().all_healthy().has(&app, "Healthy");
    for (what, words) in
        [(Trouble::SecondPageFails, "502"), (Trouble::Cut, "whole JSON"), (Trouble::Limited, "limits the rate")]
    {
        trouble(what);
        stage.sync().has("preview", "Blocked/FetchFailed").tells("preview", words).has(&app, "Healthy");
    }

    let asked = || stage.server.received().iter().filter(|request| request.path.starts_with("/api/")).count();
    let before = asked();
    let daemon = s.background(&mut s.command(&format!("run {} --poll 1s {}", s.url(), stage.flag)));
    for value in ["one", "two", "three"] {
        s.app("base", &[config_map("base", value)]);
        s.commit();
        until("the platform's commit is applied", || s.live_key("base") == value);
    }
    daemon.stop();
    assert_eq!(asked(), before + 1);
    assert!(s.exists(&format!("configmap/shipped -n {app}")));

    trouble(Trouble::None);
    stage.change(end);
    assert!(stage.sync().all_healthy().app(&app).is_null());
    await_gone(s, &format!("namespace/{app}"));
}

#[test]
fn github_is_read_through_its_pages_and_limits() {
    only_a_whole_answer_ends_a_preview("pr-github", "github", |it| it.is_labelled = false);
}

#[test]
fn gitlab_is_read_through_its_pages_and_limits() {
    only_a_whole_answer_ends_a_preview("pr-gitlab", "gitlab", |it| it.is_open = false);
}

#[test]
fn a_pull_request_reaches_nothing_outside_its_namespace() {
    let stage = Stage::new("pr-reach", "github");
    let (s, team, app) = (&stage.s, &stage.team, "pr-reach-1");
    s.write("clusters/default.yaml", "vars: {token: platforms-own}\n");
    s.replace("apps/preview.yaml", "vars:\n", "vars:\n  branch: '${each.branch}'\n");
    s.commit();
    let push = |file: &str, text: &str| {
        team.remove("deploy");
        team.write(&format!("deploy/{file}"), text);
        if file.starts_with("templates/") {
            team.write("deploy/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
        }
        let commit = team.commit();
        stage.change(|it| it.commit = commit);
        stage.sync().has("base", "Healthy")
    };
    let lookup = |namespace: &str| {
        map_template(".Release.Name", &format!(r#"lookup "v1" "Secret" "{namespace}" "vault" | len"#))
    };
    push("templates/a.yaml", &lookup(app)).all_healthy();
    push("a.yaml", &manifest("shipped", "${branch}")).all_healthy();
    assert_eq!(s.get("configmap/shipped -n pr-reach-1")["data"]["key"], "fix/${vars.host}");

    let rbac = "rbac.authorization.k8s.io";
    let binding = |name: &str| {
        json!({"apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": {"name": name},
               "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
               "subjects": [{"kind": "ServiceAccount", "name": "default"}]})
    };
    let elsewhere = with(config_map("a", "one"), "/metadata/namespace", "pr-reach-2");
    for (file, text, verdict, words) in [
        ("a.yaml", elsewhere.to_string(), "NotAllowed", "outside"),
        ("a.yaml", namespace(app).to_string(), "NotAllowed", "outside"),
        ("a.yaml", binding("trueup-preview").to_string(), "NotAllowed", "trueup's own"),
        ("a.yaml", binding("more").to_string(), "Rejected", "forbidden"),
        ("a.yaml", manifest("a", "${token}"), "RenderFailed", "token"),
        ("templates/a.yaml", lookup("pr-reach"), "RenderFailed", "forbidden"),
        (
            "kustomization.yaml",
            format!("resources: ['{}/bank/web.git//deploy?ref=main']", stage.server.url),
            "NotAllowed",
            "allowSources",
        ),
    ] {
        let report = push(file, &text).has(app, &format!("Blocked/{verdict}")).tells(app, words);
        assert!(!report.story(app).contains("platforms-own"));
    }

    s.kubectl("create secret generic vault --from-literal secret=platforms-own");
    s.write("clusters/default.yaml", "varsFrom: [{secret: pr-reach/vault}]\n");
    s.replace("apps/preview.yaml", "${each.branch}", "${vars.secret}");
    s.commit();
    push("a.yaml", &manifest("shipped", "${branch}")).has(app, "Blocked/NotAllowed").tells(app, "Secret");
}

#[test]
fn a_preview_gets_no_namespace_that_exists_and_cannot_outstay_its_pull_request() {
    let stage = Stage::new("pr-taken", "github");
    let (s, app) = (&stage.s, "pr-taken-1");
    s.write("trueup.yaml", "defaults: {namespace: pr-taken, prune: false}");
    s.commit();
    let kept = with(config_map("shipped", "one"), "/metadata/annotations", json!({"helm.sh/resource-policy": "keep"}));
    stage.team.write("deploy/app.yaml", kept.to_string());
    let commit = stage.team.commit();
    stage.change(|it| it.commit = commit);
    s.kubectl(&format!("create namespace {app}"));
    stage.sync().has(app, "Blocked/NotAllowed").tells(app, "exists already");
    assert!(!s.exists(&format!("rolebinding/trueup-preview -n {app}")));

    s.replace("apps/preview.yaml", "serviceAccount:", "namespace: 'pr-free-${each.name}'\nserviceAccount:");
    s.commit();
    stage.sync().all_healthy();
    stage.change(|it| it.is_open = false);
    stage.sync();
    await_gone(s, "namespace/pr-free-1");
    assert!(s.exists(&format!("namespace/{app}")));
}
