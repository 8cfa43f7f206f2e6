//! Teams that add, change and remove apps from their own repository, and what they are refused.

use std::sync::{Arc, Mutex};

use crate::support::charts::*;
use crate::support::fixtures::*;
use crate::support::shapes::{await_gone, with};
use crate::support::upstream::manifest;
use crate::support::*;

#[derive(Clone, Copy)]
enum Service {
    Up,
    Down,
    Hanging,
}

/// The example's platform, with the teams `shop` and `bank`. Each has the namespace NAME-TEAM and an app `web`.
struct Platform {
    s: Scenario,
    shop: Scenario,
    bank: Scenario,
    server: Server,
    service: Arc<Mutex<Service>>,
}

impl Platform {
    fn new(name: &str) -> Self {
        let (s, service) = (Scenario::new(name), Arc::new(Mutex::new(Service::Up)));
        let (root, state) = (s.dir.clone(), service.clone());
        let server = Server::start(move |request| match (*state.lock().unwrap(), request.path.starts_with("/shop/")) {
            _ if request.path == "/shop/moved.yaml" => Reply::new(302, "").header("Location", "/bank/secret.yaml"),
            (Service::Down, true) => Reply::new(503, "down"),
            (Service::Hanging, true) => Reply::endless(),
            _ if request.path.ends_with(".yaml") => Reply::new(200, manifest("fetched", "bank's")),
            _ => Reply::git(&root, request),
        });
        s.copy_example("teams/platform");
        s.write(
            "trueup.yaml",
            format!(
                "defaults: {{namespace: {name}, settle: 1s, vars: {{domain: example.test, token: platforms-own}}}}\n"
            ),
        );
        s.write_spec(
            "access",
            &format!("each: {{list: [{{name: {name}-shop}}, {{name: {name}-bank}}]}}\nnamespace: '${{each.name}}'"),
        );
        let [shop, bank] = ["shop", "bank"].map(|team| {
            let (own, url) = (Scenario::offline(team), format!("{}/{team}", server.url));
            own.remove("trueup.yaml");
            own.app("web", &[config_map("web", &format!("{team}.${{vars.domain}}"))]);
            own.commit();
            s.link(&format!("../{team}/deploy.git"), own.repo.join(".git"));
            let each = format!("each: {{repository: {{git: '{url}/deploy.git', ref: main}}, allowSources: ['{url}/']}}");
            let rest = format!("serviceAccount: {name}-{team}/deployer\nneeds: [access-{name}-{team}]\nvars: {{domain: '${{vars.domain}}'}}");
            s.write_spec(team, &format!("{each}\n{rest}"));
            own
        });
        s.app("base", &[config_map("base", "one")]);
        s.commit();
        Self { s, shop, bank, server, service }
    }

    fn object(&self, team: &str, name: &str) -> String {
        format!("configmap/{name} -n {}-{team}", self.s.ns)
    }

    fn key(&self, team: &str, name: &str) -> Value {
        self.s.get(&self.object(team, name))["data"]["key"].clone()
    }

    /// Commits the app `shop.try` as `write` leaves it, and expects it alone to be refused.
    #[track_caller]
    fn refuses(&self, verdict: &str, words: &str, write: impl FnOnce(&Scenario)) {
        self.shop.remove("apps/try");
        self.shop.remove("apps/try.yaml");
        write(&self.shop);
        self.shop.commit();
        let report = self.s.sync().has("shop.try", verdict).tells("shop.try", words);
        assert!(!report.story("shop.try").contains("platforms-own"));
        report.has("shop.web", "Healthy").has("bank.web", "Healthy").has("base", "Healthy");
    }
}

#[test]
fn a_team_adds_changes_and_removes_apps_with_no_commit_here() {
    let p = Platform::new("tenant-life");
    let _daemon = p.s.daemon();
    p.s.await_verdict("shop.web", "Healthy");
    assert_eq!(p.key("shop", "web"), "shop.example.test");

    p.shop.app("db", &[config_map("db", "one")]);
    p.shop.write_spec("web", "needs: [db]");
    p.shop.app("web", &[config_map("web", "two")]);
    let commit = p.shop.commit();
    let report = p.s.await_status("web has the team's commit", |it| {
        it.app("shop.web")["revision"] == *commit && it.verdict("shop.web") == "Healthy"
    });
    assert_eq!(report.app("shop.web")["needs"], json!(["access-tenant-life-shop", "shop.db"]));
    assert_eq!([p.key("shop", "web"), p.key("shop", "db")], ["two", "one"]);

    p.shop.remove("apps/web");
    p.shop.remove("apps/web.yaml");
    p.shop.commit();
    await_gone(&p.s, &p.object("shop", "web"));
    assert_eq!(p.key("bank", "web"), "bank.example.test");
}

#[test]
fn a_team_writes_and_reads_nothing_outside_its_account() {
    let p = Platform::new("tenant-reach");
    p.s.sync().all_healthy();
    p.s.kubectl("create secret generic vault --from-literal token=platforms-own");
    let in_bank = |name: &str| with(config_map(name, "taken"), "/metadata/namespace", "tenant-reach-bank");
    let harmless = |team: &Scenario, spec: &str| {
        team.app("try", &[config_map("try", "one")]);
        team.write_spec("try", spec);
    };
    p.refuses("Blocked/Rejected", "forbidden", |team| team.app("try", &[in_bank("new")]));
    p.refuses("Blocked/Rejected", "forbidden", |team| team.app("try", &[widget_crd("tenant-reach.example.test")]));
    p.refuses("Blocked/Rejected", "tenant-reach-shop:deployer", |team| {
        harmless(team, "namespace: tenant-reach-bank\nserviceAccount: tenant-reach-bank/deployer")
    });
    p.refuses("Blocked/OwnedByAnotherApp", "bank.web", |team| team.app("try", &[in_bank("web")]));
    p.refuses("Blocked/RenderFailed", "token", |team| team.app("try", &[config_map("try", "${vars.token}")]));
    p.refuses("Blocked/NotAllowed", "varsFrom", |team| harmless(team, "varsFrom: [{secret: tenant-reach/vault}]"));
    p.refuses("Blocked/NotAllowed", "name", |team| harmless(team, "name: bank.web"));
    p.refuses("Blocked/RenderFailed", "may not read", |team| harmless(team, "expect: [Secret/tenant-reach/vault]"));
    p.refuses("Blocked/RenderFailed", "forbidden", |team| {
        write_chart(
            team,
            "apps/try",
            "1.0.0",
            &map_template(".Release.Name", r#"lookup "v1" "Secret" "tenant-reach" "vault" | toJson"#),
        )
    });
    p.refuses("Blocked/NotAllowed", "no decryption", |team| {
        team.app(
            "try",
            &[with(
                config_map("try", "ENC[AES256_GCM,data:AA==]"),
                "/sops",
                json!({"mac": "ENC[x]", "version": "3.9.0"}),
            )],
        )
    });
    assert_eq!(p.key("bank", "web"), "bank.example.test");
    assert!(!p.s.exists(&p.object("bank", "new")) && !p.s.exists(&p.object("bank", "try")));
}

#[test]
fn a_team_fetches_only_from_its_allowed_sources() {
    let p = Platform::new("tenant-fetch");
    let (url, bank) = (&p.server.url, format!("{}/bank/deploy.git", p.server.url));
    let digest = upstream::sha256(manifest("fetched", "bank's"));
    p.s.write_spec("cached", &format!("sources: [{{url: '{url}/platform/secret.yaml', sha256: {digest}}}]"));
    p.s.commit();
    p.s.sync().all_healthy();
    let source = |keys: String| move |team: &Scenario| team.write_spec("try", &format!("sources: [{{{keys}}}]"));
    for keys in [
        format!("git: '{bank}', path: apps/web, follow: true"),
        format!("git: '{url}/shop/../bank/deploy.git', path: apps/web, follow: true"),
        format!("git: '{}', path: apps/base, follow: true", p.s.url()),
        format!("url: '{url}/bank/secret.yaml', sha256: {digest}"),
        // The platform has these bytes in its cache.
        format!("url: '{url}/shop/moved.yaml', sha256: {digest}"),
    ] {
        p.refuses("Blocked/NotAllowed", "allowSources", source(keys));
    }
    p.refuses("Blocked/NotAllowed", "allowSources", |team| {
        team.write("apps/try/kustomization.yaml", format!("resources: ['{bank}//apps/web?ref=main']"));
    });
    p.refuses("Blocked/NotAllowed", "allowSources", |team| {
        source(format!("url: '{url}/shop/own.yaml'"))(team);
        team.trueup("lock").ok();
        team.replace(
            "trueup.lock",
            &format!("address: \"{url}/shop/own.yaml"),
            &format!("address: \"{url}/bank/secret.yaml"),
        );
    });
    assert!(p.server.received().iter().all(|request| request.path != "/bank/secret.yaml"));

    p.shop.write_spec("try", &format!("each: {{repository: {{git: '{bank}'}}}}"));
    p.shop.commit();
    p.s.sync().has("shop", "Blocked/NotAllowed").has("shop.web", "Healthy").has("bank.web", "Healthy");
}

#[test]
fn a_team_cannot_keep_rights_that_are_revoked() {
    let p = Platform::new("tenant-revoke");
    p.s.sync().all_healthy();
    let binding = "rolebinding/deployer -n tenant-revoke-shop";
    let mut copy = p.s.get(binding);
    copy["metadata"] = json!({"name": "deployer"});
    p.shop.app("hold", &[copy]);
    p.shop.write("apps/broken/a.yaml", "{");
    p.shop.commit();
    p.s.sync().has("shop.hold", "Blocked/OwnedByAnotherApp");

    p.s.replace("apps/access.yaml", "{name: tenant-revoke-shop}, ", "");
    p.s.replace("apps/shop.yaml", "needs: [access-tenant-revoke-shop]", "");
    p.s.commit();
    p.s.sync();
    await_gone(&p.s, binding);
    p.shop.app("web", &[config_map("web", "after")]);
    p.shop.commit();
    p.s.sync().has("shop.web", "Blocked/Rejected").tells("shop.web", "forbidden").has("bank.web", "Healthy");
    assert!(p.key("shop", "web") == "shop.example.test" && !p.s.exists(binding));
}

#[test]
fn a_repository_that_is_down_or_hangs_removes_nothing_and_delays_no_one() {
    let p = Platform::new("tenant-down");
    let daemon = p.s.daemon();
    p.s.await_verdict("shop.web", "Healthy");
    *p.service.lock().unwrap() = Service::Down;
    p.s.await_verdict("shop", "Blocked/FetchFailed").tells("shop", "503").has("shop.web", "Healthy");
    daemon.stop();

    *p.service.lock().unwrap() = Service::Hanging;
    p.s.app("base", &[config_map("next", "two")]);
    p.s.commit();
    let daemon = p.s.daemon();
    await_gone(&p.s, "configmap/base");
    p.s.kubectl(&format!("delete {}", p.object("shop", "web")));
    until("the team's object is repaired from its record", || p.s.exists(&p.object("shop", "web")));
    daemon.stop();

    *p.service.lock().unwrap() = Service::Up;
    p.s.sync().all_healthy();
    assert_eq!(p.s.deletions().iter().filter(|it| it.contains("configmaps")).count(), 1, "{:?}", p.s.deletions());
}

#[test]
fn the_platforms_limits_hold_while_a_teams_repository_is_down() {
    let p = Platform::new("tenant-impose");
    p.s.sync().all_healthy();
    *p.service.lock().unwrap() = Service::Down;
    p.s.replace("apps/shop.yaml", "shop/deployer", "shop/nobody");
    p.s.commit();
    p.s.kubectl(&format!("delete {}", p.object("shop", "web")));
    p.s.sync_with("--timeout 2s").has("shop.web", "Degraded/Drifted").tells("shop.web", "nobody");

    p.s.write("clusters/default.yaml", "overrides: {shop.web: {suspend: true}}");
    p.s.commit();
    p.s.sync().has("shop.web", "Suspended/Suspended");
}

#[test]
fn a_team_is_told_of_its_own_mistakes_and_keeps_what_its_generator_loses() {
    let p = Platform::new("tenant-inner");
    p.shop.write("trueup.yaml", "defaults: {needs: [web]}");
    p.shop.write_spec("part", "each: {folders: parts/*}");
    ["a", "b"].iter().for_each(|name| drop(p.shop.write(&format!("parts/{name}/a.yaml"), manifest(name, "one"))));
    p.shop.commit();
    p.s.sync().all_healthy();

    p.shop.write("parts/README", "");
    p.shop.write_spec("part", "each: {folders: 'parts/z*'}");
    p.shop.write_spec("web", "\nneeds: [bsae]");
    p.shop.commit();
    let report = p.s.sync().has("shop.web", "Blocked/InvalidSpec").tells("shop.web", "apps/web.yaml:2");
    assert!(!report.story("shop.web").contains("base"));
    assert_eq!(report.kept("ConfigMap/tenant-inner-shop/a"), Some("NoAppRemains"));
}

#[test]
fn an_app_is_handed_to_a_team_with_its_objects() {
    let p = Platform::new("tenant-hand");
    let object = with(config_map("old", "one"), "/metadata/namespace", "tenant-hand-shop");
    p.s.app("old", std::slice::from_ref(&object));
    p.s.write_spec("old", "prune: false");
    p.s.commit();
    p.s.sync().all_healthy();
    let uid = p.s.uid(&p.object("shop", "old"));

    p.shop.app("new", &[object]);
    p.shop.commit();
    p.s.sync().has("shop.new", "Blocked/OwnedByAnotherApp").tells("shop.new", "trueup forget");
    p.s.remove("apps/old");
    p.s.remove("apps/old.yaml");
    p.s.commit();
    p.s.sync().has("shop.new", "Blocked/OwnedByAnotherApp");
    p.s.trueup("forget old").ok();
    p.s.sync().all_healthy();
    assert_eq!(p.s.uid(&p.object("shop", "old")), uid);
}

#[test]
fn one_teams_hanging_downloads_delay_no_other_team() {
    let p = Platform::new("tenant-hang");
    let slow = Server::start(|_| Reply::endless());
    p.s.replace("apps/shop.yaml", "allowSources: [", &format!("allowSources: ['{}/', ", slow.url));
    p.s.commit();
    for number in 0..16 {
        let source = format!("{{url: '{}/{number}.yaml', sha256: '{number:064}'}}", slow.url);
        p.shop.write_spec(&format!("slow-{number}"), &format!("sources: [{source}]"));
    }
    p.shop.commit();
    let _daemon = p.s.daemon();
    until("the downloads have begun", || !slow.received().is_empty());
    p.bank.app("web", &[config_map("web", "two")]);
    p.bank.commit();
    until("the other team's commit is applied", || {
        p.s.exists(&p.object("bank", "web")) && p.key("bank", "web") == "two"
    });
    assert_eq!(slow.received().len(), 2);
}
