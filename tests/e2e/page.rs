//! The status page, in a real browser against a real daemon.

use crate::support::browser::{Browser, SLOW_LINK};
use crate::support::console::Service;
use crate::support::fixtures::{config_map, deployment};
use crate::support::identity::Issuer;
use crate::support::serving::{Serving, exchange, get, post};
use crate::support::shapes::service;
use crate::support::upstream::{manifest, sha256};
use crate::support::*;

pub const MARKUP: &str = "<marquee id=injected>boom</marquee><script>window.injected=1</script>";
pub const APP_NAMES: &str = "[...document.querySelectorAll('a.app .name')].map(name => name.textContent).join()";

/// A daemon whose apps each hold one ConfigMap and are Healthy.
pub fn serving_apps(name: &str, apps: &[&str]) -> (Scenario, Serving) {
    let s = Scenario::new(name);
    for app in apps {
        s.app(app, &[config_map(app, "one")]);
    }
    let commit = s.commit();
    let serving = Serving::start(&s, &s.url(), "300ms", "{}");
    s.await_healthy(&commit);
    (s, serving)
}

#[test]
fn the_page_is_read_only_and_refuses_a_foreign_host() {
    let (_s, serving) = serving_apps("page-http", &["web"]);
    for path in ["/", "/api/status"] {
        let foreign = exchange(&serving.page, &format!("GET {path} HTTP/1.1\r\nHost: rebound.example.test\r\n\r\n"));
        assert_eq!(foreign.status, 403);
        assert_eq!(post(&serving.page, path, &[], "").status, 405);
    }
    assert!(get(&serving.page, "/").head.contains("default-src 'none'"));
    assert_eq!(get(&serving.page, "/?cluster=default&app=absent").status, 404);

    let document = |path: &str| serde_json::from_str::<Value>(&get(&serving.page, path).body).unwrap();
    until("the API has the app", || document("/api/status")["clusters"][0]["apps"][0]["state"] == "Healthy");
    let app = document("/api/status?cluster=default&app=web");
    assert_eq!(app["resources"][0]["object"], "ConfigMap/page-http/web");
}

#[test]
fn updates_arrive_live_and_keep_the_filter_and_the_focus() {
    let (s, serving) = serving_apps("page-live", &["db", "web-a", "web-b"]);
    let mut browser = Browser::start(&s);
    browser.set_link(Some(SLOW_LINK));
    browser.open(&serving.page, "");
    browser.await_text("Every app is Healthy");
    browser.press("/");
    browser.type_text("web");
    browser.await_true(&format!("{APP_NAMES} == 'web-a,web-b' && location.search == '?q=web'"));
    browser.press("ArrowDown");
    browser.press("j");

    s.write_spec("web-b", "nmespace: typo");
    s.commit();
    browser.await_true(&format!("{APP_NAMES} == 'web-b,web-a'"));
    assert_eq!(browser.eval("document.activeElement.id"), "app/default/web-b");
    assert_eq!(browser.eval("document.getElementById('filter').value"), "web");
    browser.press("Enter");
    browser.await_true("document.getElementById('cause').textContent.includes('nmespace')");

    browser.open(&serving.page, "?q=invalidspec");
    assert_eq!(browser.eval(APP_NAMES), "web-b");
    serving.daemon.stop();
    browser.await_text("Offline");
}

#[test]
fn markup_from_logs_and_from_git_stays_text() {
    let (s, serving) = serving_apps("page-markup", &["web"]);
    let mut browser = Browser::start(&s);
    browser.open(&serving.page, "");
    s.app("web", &[deployment("web", &format!("echo '{MARKUP}'; exit 1"))]);
    s.write_spec("typo", &format!("'{MARKUP}': 1"));
    s.commit();
    browser.await_text("2 apps need attention");
    browser.await_text(MARKUP);
    assert_eq!(browser.eval("typeof window.injected"), "undefined");
    for app in ["web", "typo"] {
        browser.open(&serving.page, &format!("?cluster=default&app={app}"));
        browser.await_text(MARKUP);
        assert_eq!(browser.eval("typeof window.injected"), "undefined");
    }
}

/// A platform on one cluster, all Healthy, with `payments` built from a pinned download.
fn write_platform(s: &Scenario, downloads: &Server) {
    let apps = [
        ("calico", ""),
        ("cert-manager", "calico"),
        ("postgres", "calico"),
        ("prometheus", "calico"),
        ("ingress", "cert-manager"),
        ("grafana", "prometheus"),
        ("storefront", "ingress, payments"),
        ("external-dns", ""),
        ("metrics-server", ""),
        ("backups", ""),
    ];
    for (app, needs) in apps {
        s.app(app, &[config_map(app, "one")]);
        s.write_spec(app, &format!("needs: [{needs}]"));
    }
    let download = manifest("payments-rules", "one");
    s.write("../www/payments/v2.4.1/rules.yaml", &download);
    let source = format!("{{url: '{}/payments/v2.4.1/rules.yaml', sha256: '{}'}}", downloads.url, sha256(&download));
    s.write_spec("payments", &format!("needs: [postgres]\nsources: [{source}]"));
    s.app("payments", &[deployment("payments", ""), service("payments")]);
    s.write("clusters/prod.yaml", "{}\n");
}

#[test]
fn a_platform_in_trouble_shows_its_cause_and_its_graph_on_any_screen() {
    let s = Scenario::new("shop");
    let downloads = s.serve_www();
    write_platform(&s, &downloads);
    s.commit();
    let (issuer, front) = (Issuer::start(&s), Service::start());
    let roles = json!([{"groups": ["on-call"], "can": ["operate", "logs"]}]);
    let login = front.login(&s, json!({"issuer": issuer.server.url, "clientId": "trueup"}), roles);
    let serving = front.add(&s, &json!({"clusters": [{"name": "prod"}], "login": login}));
    let mut browser = Browser::start(&s);
    browser.visit(&format!("{}/icon.svg", front.url()));
    browser.eval(&format!("document.cookie = {}", json!(issuer.session(&front.address, "on-call"))));
    browser.open(&serving.page, "");
    browser.await_text("Every app is Healthy");

    let failure = "echo 'payments 2.4.1 starting'; echo 'fatal: column invoices.currency does not exist'; exit 1";
    s.app("payments", &[deployment("payments", failure), service("payments")]);
    s.app("storefront", &[config_map("storefront", "two")]);
    s.write_spec("backups", "suspend: true");
    s.commit();
    browser.await_text("invoices.currency");
    browser.await_true("document.getElementById('node/prod/payments').dataset.state == 'Degraded'");
    browser.await_true(&format!("{APP_NAMES}.startsWith('payments,storefront,backups')"));

    let app = "?cluster=prod&app=payments";
    let views = [("light", 1200, "light", ""), ("dark", 1200, "dark", ""), ("phone", 390, "light", "")];
    let app_views = [("app-phone", 390, "dark", app), ("app", 1200, "light", app)];
    for (name, width, scheme, query) in views.into_iter().chain(app_views) {
        browser.emulate(width, 800, scheme);
        browser.open(&serving.page, query);
        browser.await_text("invoices.currency");
        assert_eq!(browser.eval("document.documentElement.scrollWidth"), width, "{name} scrolls sideways");
        let is_dark = browser.eval("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128");
        assert_eq!(is_dark, scheme == "dark");
        browser.keep_picture(name);
    }
    for words in ["Service/shop/payments", "v2.4.1/rules.yaml"] {
        browser.await_text(words);
    }
    browser.await_true("document.querySelectorAll('#history li').length == 1");
}
