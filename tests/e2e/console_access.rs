//! Who gets what from each of the console's routes.

use cookie::{Cookie, CookieJar, Key};
use sha2::{Digest, Sha512};

use crate::support::console::{SESSION_KEY, Service};
use crate::support::fixtures::*;
use crate::support::identity::{Issuer, get_as};
use crate::support::jwt::RsaKey;
use crate::support::serving::{Answer, Serving, get, post};
use crate::support::shapes::*;
use crate::support::*;

struct Console {
    s: Scenario,
    issuer: Issuer,
    service: Service,
    config: Value,
    replica: Serving,
}

impl Console {
    /// Commits what `write` writes, and waits until that is Healthy.
    fn start(name: &str, write: impl FnOnce(&Scenario)) -> Self {
        let (s, service) = (Scenario::new(name), Service::start());
        let issuer = Issuer::start(&s);
        let all = ["operate", "logs", "approve", "delete"];
        let roles = json!([
            {"groups": ["sre"], "can": all},
            {"groups": ["operators"], "can": ["operate", "approve"]},
            {"groups": ["staff"], "can": ["view"]},
            {"groups": ["shop"], "apps": ["shop.*"], "can": all},
            {"groups": ["elsewhere"], "clusters": ["staging"], "can": all},
        ]);
        let config =
            json!({"login": service.login(&s, json!({"issuer": issuer.server.url, "clientId": "trueup"}), roles)});
        write(&s);
        let (commit, replica) = (s.commit(), service.add(&s, &config));
        s.await_healthy(&commit);
        Self { s, issuer, service, config, replica }
    }

    fn session(&self, group: &str) -> String {
        self.issuer.session(&self.service.address, group)
    }

    fn get(&self, path: &str, cookie: &str) -> Answer {
        get_as(&self.service.address, path, cookie)
    }

    #[track_caller]
    fn await_page(&self, path: &str, cookie: &str, words: &str) -> String {
        eventually(&format!("{path} says {words:?}"), || {
            let page = self.get(path, cookie).body;
            if page.contains(words) { Ok(page) } else { Err(page) }
        })
    }

    /// What the dialog for `query` would send.
    #[track_caller]
    fn form(&self, query: &str, cookie: &str) -> String {
        let dialog = self.await_page(&format!("/?{query}"), cookie, "name=\"basis\"");
        format!("{query}&basis={}", &dialog.split_once("name=\"basis\" value=\"").unwrap().1[..32])
    }

    fn send(&self, form: &str, cookie: &str) -> Answer {
        post(
            &self.service.address,
            "/request",
            &[format!("Origin: {}", self.service.url()), format!("Cookie: {cookie}")],
            form,
        )
    }

    /// The same session, as if it had `minutes` left.
    fn aged(&self, session: &str, minutes: i64) -> String {
        let key = Key::from(&Sha512::digest(format!("cookie {} {SESSION_KEY}", self.issuer.server.url)));
        let (mut jar, now) = (CookieJar::new(), jiff::Timestamp::now());
        let mut cookie = jar.private(&key).decrypt(Cookie::parse(session.to_owned()).unwrap()).unwrap();
        let mut content: Value = serde_json::from_str(cookie.value()).unwrap();
        let left = content["ends"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().duration_since(now);
        assert!((50..=60).contains(&left.as_mins()), "{left:?}");
        content["ends"] = json!(now + jiff::SignedDuration::from_mins(minutes));
        cookie.set_value(content.to_string());
        jar.private_mut(&key).add(cookie);
        jar.delta().next().unwrap().stripped().to_string()
    }
}

fn pod_of(s: &Scenario, name: &str) -> String {
    format!("Pod/{}/{}", s.ns, s.kubectl(&format!("get pod -l app={name} -o jsonpath={{.items[0].metadata.name}}")))
}

#[test]
fn every_route_gives_only_what_a_role_grants() {
    let console = Console::start("console-routes", |s| {
        create_lazy_class(s);
        s.app(
            "vault",
            &[deployment("strongroom", "echo the-combination"), config_map("plan", "one"), claim("gold", &s.ns)],
        );
        s.app("shop.web", &[deployment("web", "echo a-customer")]);
        s.write_spec("shop.web", "needs: [vault]");
    });
    let s = &console.s;
    let write_vault =
        |plan: &str| s.app("vault", &[deployment("strongroom", "echo the-combination"), config_map("plan", plan)]);
    write_vault("two");
    s.await_healthy(&s.commit());
    write_vault("three");
    s.write_spec("vault", "gates: {approval: true}");
    s.commit();
    s.await_verdict("vault", "Held/AwaitsApproval");
    s.trueup("hold vault").ok();

    let [sre, viewer, shop, elsewhere, no_role] =
        ["sre", "staff", "shop", "elsewhere", "guests"].map(|it| console.session(it));
    let (expired, forged) = (console.aged(&sre, -1), format!("{}AAAA", &sre[..sre.len() - 4]));
    assert_eq!(console.get("/", &console.aged(&sre, 1)).status, 200);
    let (vault, pod) = ("cluster=default&app=vault", pod_of(s, "strongroom"));
    let actions = ["approve", "rollback", "unhold", "hold", "suspend", "prune"].map(|ask| format!("{vault}&ask={ask}"));
    let forms = actions.each_ref().map(|query| console.form(query, &sre));
    let views = [
        (format!("/api/status?{vault}"), 200),
        (format!("/?{vault}"), 200),
        ("/?app=vault".into(), 200),
        (format!("/?{vault}&object={pod}"), 200),
        (format!("/?{vault}&from=previous&to=live"), 200),
        (format!("/?{vault}&from=live&to=waiting"), 200),
        (format!("/?{vault}&log={pod}"), 403),
    ];
    let dialogs = actions.iter().map(|query| (format!("/?{query}"), 403));
    for (path, for_viewer) in views.into_iter().chain(dialogs) {
        let unknown = if path.starts_with("/api") { 401 } else { 303 };
        let cookies = [&sre, &viewer, &shop, &elsewhere, &no_role, "", &expired, &forged];
        let answers = cookies.map(|cookie| console.get(&path, cookie));
        assert_eq!(
            answers.each_ref().map(|it| it.status),
            [200, for_viewer, 404, 404, 403, unknown, unknown, unknown],
            "{path}"
        );
        assert!(answers[2..].iter().all(|it| !it.body.contains("strongroom")), "{path}");
    }
    assert!(console.get(&format!("/?{vault}&log={pod}"), &sre).body.contains("the-combination"));
    assert_eq!([get(&console.service.address, "/api/status").status, console.get("/", &expired).status], [401, 303]);

    // The other team's pod is in the same namespace, and its app is one that this team's needs.
    let own = "/?cluster=default&app=shop.web";
    assert!(console.get(&format!("{own}&log={}", pod_of(s, "web")), &shop).body.contains("a-customer"));
    for view in [format!("log={pod}"), format!("object={pod}"), format!("object=Secret/{}/app.vault", s.state_ns)] {
        assert!(console.get(&format!("{own}&{view}"), &shop).body.contains("no such object now"), "{view}");
    }
    for path in ["/", "/?state=Kept", "/?q=o", "/api/status", "/api/status?cluster=default&app=shop.web", own] {
        let page = console.get(path, &shop).body;
        assert!(["vault", "strongroom", "gold"].iter().all(|word| !page.contains(word)), "{path}: {page}");
    }
    assert!(console.get("/", &shop).body.contains("1 app on 1 cluster"));
    assert!(console.get("/", &elsewhere).body.contains("0 apps on 0 clusters"));

    let writes = s.writes_during(|| {
        for form in forms.iter().map(|form| format!("{form}&typed=vault")) {
            let cookies = [&viewer, &shop, &elsewhere, &no_role, "", &expired];
            assert_eq!(
                cookies.map(|cookie| console.send(&form, cookie).status),
                [403, 404, 404, 403, 401, 401],
                "{form}"
            );
            for origin in
                ["Origin: http://evil.example.test", "Origin: http://127.0.0.1:1", "Origin: null", "X-No: origin"]
            {
                let headers = [origin.into(), format!("Cookie: {sre}")];
                assert_eq!(
                    ["/request", "/logout"].map(|it| post(&console.service.address, it, &headers, &form).status),
                    [403; 2]
                );
            }
            assert_eq!(console.get(&format!("/request?{form}"), &sre).status, 405);
        }
        assert_eq!([&viewer, "", &shop].map(|cookie| console.send("ask=fetch", cookie).status), [403, 401, 303]);
    });
    assert_eq!(writes, Vec::<String>::new());

    let mut config = console.config.clone();
    config["login"]["roles"].as_array_mut().unwrap().remove(0);
    s.config_flag(&config.to_string());
    until("a role that is taken away has ended", || console.get("/", &sre).status == 403);
}

#[test]
fn a_token_that_is_wrong_in_any_way_gives_no_session() {
    let console = Console::start("console-tokens", |s| write_settings(s, "web", "one"));
    let (issuer, address) = (&console.issuer, &console.service.address);
    let stranger = RsaKey::generate(&console.s, "stranger.key");
    let changed =
        |key: &str, value: Value| issuer.sign_in_with(address, "sre", |it| issuer.sign(&with(it, key, value)));
    let unsigned =
        |claims: Value| format!("{}.", issuer.key.sign(&json!({"alg": "none"}), &claims).rsplit_once('.').unwrap().0);
    let answers = [
        (changed("/iss", json!("https://other.example.test")), "issuer"),
        (changed("/aud", json!("another-client")), "audience"),
        (changed("/aud", json!(["trueup", "another-client"])), "another client"),
        (changed("/nonce", json!("replayed")), "nonce"),
        (changed("/exp", json!(1_000_000)), "expired"),
        (issuer.sign_in_with(address, "sre", |claims| stranger.sign(&json!({"alg": "RS256"}), &claims)), "signature"),
        (issuer.sign_in_with(address, "sre", unsigned), "signature"),
        (get(address, "/callback?state=guessed&code=any"), "not begun in this browser"),
    ];
    for (answer, cause) in answers {
        assert!(answer.status == 401 && answer.cookie("trueup-session").is_none(), "{cause}");
        assert!(answer.body.to_lowercase().contains(cause), "{cause}: {}", answer.body);
    }
    let thin = issuer.sign_in_with(address, "thin", |mut claims| {
        claims.as_object_mut().unwrap().remove("groups");
        issuer.sign(&claims)
    });
    assert_eq!(thin.header("location"), format!("{}/?cluster=default", console.service.url()));
    assert!(thin.head.contains("HttpOnly; SameSite=Lax"));
    assert_eq!(console.get("/", &thin.cookie("trueup-session").unwrap()).status, 200);
    assert!(!console.replica.daemon.log().contains("eyJ"));
}

#[test]
fn a_standby_hands_each_request_to_the_holder_and_data_goes_only_once_its_app_is_typed() {
    let mut console = Console::start("console-requests", |s| {
        create_lazy_class(s);
        s.app("db", &[config_map("db", "one"), claim("first", &s.ns), claim("second", &s.ns)]);
    });
    let standby = console.service.add(&console.s, &console.config);
    let (sre, db) = (console.session("sre"), "cluster=default&app=db");
    let origin = format!("Origin: {}", console.service.url());
    console.service.address.clone_from(&standby.page);
    let send = |form: &str| post(&standby.page, "/request", &[origin.clone(), format!("Cookie: {sre}")], form);
    let (s, form) = (&console.s, |ask: &str| console.form(&format!("{db}&ask={ask}"), &sre));

    assert_eq!(send(&format!("{}&for=soon", form("suspend"))).status, 400);
    for (ask, undo) in [("suspend", "resume"), ("hold", "unhold")] {
        assert_eq!(send(&format!("{}&for=2h&reason=a+drill", form(ask))).status, 303);
        assert_eq!(send(&form(undo)).status, 303);
    }
    let requests = s.trueup("status db -o json").json()["apps"][0]["requests"].clone();
    let told: Vec<_> =
        requests.as_array().unwrap().iter().map(|it| json!([it["action"], it["by"], it["claimed"]])).collect();
    assert_eq!(told, ["unhold", "hold", "resume", "suspend"].map(|action| json!([action, "sre@example.test", false])));

    s.app("db", &[config_map("db", "one"), claim("second", &s.ns)]);
    s.commit();
    let only_first = form("prune");
    s.app("db", &[config_map("db", "one")]);
    s.commit();
    console.await_page("/?state=Kept", &sre, "2 objects kept");
    assert_eq!(send(&format!("{only_first}&typed=db")).status, 409);
    assert_eq!(["", "&typed=first"].map(|typed| send(&format!("{}{typed}", form("prune"))).status), [400; 2]);
    assert!(s.exists("pvc/first") && s.exists("pvc/second"));
    assert_eq!(send(&format!("{}&typed=db", form("prune"))).status, 303);
    await_gone(s, "pvc/first");
    await_gone(s, "pvc/second");
}

#[test]
fn the_holder_refuses_a_stale_request_and_trusts_no_name_that_is_not_signed_for() {
    let console = Console::start("console-mailbox", |s| write_settings(s, "web", "one"));
    let s = &console.s;
    let answer = |name: &str, more: &str, value: &str| {
        let asked = json!({"by": "ceo@example.test", "claimed": false, "at": "2027-01-01T00:00:00Z"}).to_string();
        let annotations =
            json!({"trueup/request": r#"{"action":"suspend","app":"web"}"#, "trueup/asked": asked, more: value});
        let metadata = json!({"name": name, "labels": {"trueup/record": "request"}, "annotations": annotations});
        let file =
            s.write("../request.json", json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}).to_string());
        s.kubectl(&format!("create -n {} -f {}", s.state_ns, file.display()));
        let read =
            || s.get(&format!("secret/{name} -n {}", s.state_ns))["metadata"]["annotations"]["trueup/answer"].clone();
        eventually("it is answered", || read().as_str().map(String::from).ok_or_else(String::new))
    };
    assert!(answer("request.1", "trueup/basis", &"0".repeat(32)).contains("has changed since you looked"));
    s.status().has("web", "Healthy");
    assert!(answer("request.2", "trueup/signature", &"0".repeat(64)).contains("Ok"));
    s.trueup("history web").says("ceo@example.test (claimed)");
}

#[test]
fn the_tree_follows_owners_through_an_operators_kinds_and_only_as_far_as_the_apps_account_may_read() {
    let group = "console-tree.example.test";
    let console = Console::start("console-tree", |s| s.app("db", &[widget_crd(group), widget(group, "cluster")]));
    let (s, sre) = (&console.s, console.session("sre"));
    let owned = |object: Value, owner: &str| {
        let uid = s.uid(&format!("widgets.{group}/{owner}"));
        let reference = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "name": owner, "uid": uid});
        with(object, "/metadata/ownerReferences", json!([reference]))
    };
    s.by_hand("create", &[owned(widget(group, "members"), "cluster")]);
    s.by_hand(
        "create",
        &[owned(workload("Pod", "member-0", pod_spec("")), "members"), workload("Pod", "stranger", pod_spec(""))],
    );
    let (app, pod) = ("/?cluster=default&app=db", format!("Pod/{}/member-0", s.ns));
    assert!(!console.await_page(app, &sre, &pod).contains("stranger"));
    assert!(console.get(&format!("{app}&object={pod}"), &sre).body.contains("Live manifest"));

    s.kubectl("create serviceaccount db");
    s.kubectl(&format!(
        "create clusterrole {group} --verb=* --resource=widgets.{group},customresourcedefinitions,namespaces"
    ));
    s.kubectl(&format!("create clusterrolebinding {group} --clusterrole={group} --serviceaccount={}:db", s.ns));
    s.write_spec("db", "serviceAccount: db");
    s.commit();
    assert!(!console.await_page(app, &sre, "pods is forbidden").contains("member-0"));
    for view in ["object", "log"] {
        assert!(console.get(&format!("{app}&{view}={pod}"), &sre).body.contains("is forbidden"));
    }
}

#[test]
fn a_dialog_shows_what_will_go_out_and_whatever_costs_data_needs_the_grant_to_delete() {
    let database = |replicas: u32| {
        let set = with(workload("StatefulSet", "db", pod_spec("")), "/spec/replicas", replicas);
        with(set, "/spec/persistentVolumeClaimRetentionPolicy", json!({"whenScaled": "Delete"}))
    };
    let console = Console::start("console-losses", |s| {
        create_lazy_class(s);
        write_settings(s, "web", "one");
        s.app("db", &[database(0)]);
        s.app("scratch", &[claim("scratch", &s.ns)]);
        s.write_spec("scratch", "disposable: true");
    });
    let (s, operator) = (&console.s, console.session("operators"));
    let ask = |app: &str, action: &str| format!("cluster=default&app={app}&ask={action}");
    write_settings(s, "web", "two");
    s.await_healthy(&s.commit());
    s.trueup("rollback web").ok();
    s.trueup("suspend db").ok();
    s.trueup("hold scratch").ok();
    let stale = console.form(&ask("web", "resume"), &operator);
    let standby = console.service.add(s, &console.config);

    write_settings(s, "web", "three");
    let templates = json!([with(claim("data", &s.ns), "/spec/storageClassName", "none")]);
    s.app("db", &[with(database(0), "/spec/volumeClaimTemplates", templates)]);
    s.kubectl("scale statefulset/db --replicas 1");
    s.remove("apps/scratch");
    s.remove("apps/scratch.yaml");
    s.commit();
    for replica in [&console.replica.page, &standby.page] {
        for (query, words) in [
            (ask("web", "resume"), "key: three"),
            (ask("db", "resume"), "data-db-0"),
            (ask("scratch", "unhold"), "disposable"),
        ] {
            until(words, || get_as(replica, &format!("/?{query}"), &operator).body.contains(words));
        }
    }
    assert_eq!(console.send(&stale, &operator).status, 409);
    for (app, action) in [("db", "resume"), ("scratch", "unhold"), ("scratch", "approve")] {
        let form = format!("{}&typed={app}", console.form(&ask(app, action), &operator));
        assert_eq!(console.send(&form, &operator).status, 403, "{form}");
    }
    assert_eq!(console.send(&console.form(&ask("web", "resume"), &operator), &operator).status, 303);
    await_field(s, "configmap/web", "/data/key", "three");
    assert!(s.exists("pvc/scratch"));
}

#[test]
fn a_team_deletes_what_is_kept_for_another_teams_fault_without_learning_whose() {
    let console = Console::start("console-kept", |s| {
        s.app("shop.web", &[config_map("web", "one"), config_map("old", "one")]);
        write_settings(s, "vault", "one");
    });
    let (s, shop) = (&console.s, console.session("shop"));
    s.write_spec("vault", "nmespace: typo");
    s.app("shop.web", &[config_map("web", "one")]);
    s.commit();
    let (app, prune) = ("/?cluster=default&app=shop.web", "cluster=default&app=shop.web&ask=prune");
    assert!(!console.await_page(app, &shop, "your roles do not show").contains("vault"));
    assert!(!console.await_page(&format!("/?{prune}"), &shop, "your roles do not show").contains("vault"));
    assert_eq!(console.send(&format!("{}&typed=shop.web", console.form(prune, &shop)), &shop).status, 303);
    await_gone(s, "configmap/old");
}
