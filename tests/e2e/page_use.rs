//! Finding one's way round the page: by keyboard, on a phone, over a slow link, and while the daemon is in trouble.

use std::time::Duration;

use crate::page::{APP_NAMES, serving_apps};
use crate::support::browser::{Browser, FAST_LINK, SLOW_LINK};
use crate::support::console::Service;
use crate::support::fixtures::config_map;
use crate::support::serving::{exchange, get};
use crate::support::shapes::{claim, create_lazy_class};
use crate::support::*;

const LONG: &str = "a-name-that-is-far-too-long-for-one-line-of-a-tile";

#[test]
fn the_keyboard_reaches_the_app_that_was_typed_and_comes_back_to_the_list_as_it_was() {
    let (s, serving) = serving_apps("page-keys", &["api", "web-a", "web-b", "web-c"]);
    let mut browser = Browser::start(&s);
    for link in [SLOW_LINK, FAST_LINK] {
        browser.set_link(Some(link));
        browser.open(&serving.page, "");
        browser.await_text("Every app is Healthy");
        browser.press("/");
        browser.leave(|browser| {
            browser.type_text("web-b");
            browser.press("Enter");
            browser.press("Enter");
        });
        assert_eq!(browser.eval("document.querySelector('h1').innerText"), "web-b");
        browser.await_true(
            r"/Healthy \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC/.test(document.getElementById('history').innerText)",
        );

        browser.open(&serving.page, "?q=web");
        for key in ["/", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp"] {
            browser.press(key);
        }
        browser.await_true("document.activeElement.id == 'app/default/web-b'");
        let ways_up: [fn(&mut Browser); 3] =
            [|it| it.press("Escape"), |it| it.click("#trail a"), |it| drop(it.eval("history.back()"))];
        for up in ways_up {
            browser.press("Enter");
            browser.await_true("document.getElementById('history') != null && document.readyState == 'complete'");
            up(&mut browser);
            browser.await_true(&format!(
                "{APP_NAMES} == 'web-a,web-b,web-c' && document.activeElement.id == 'app/default/web-b'"
            ));
        }
        browser.press("?");
        browser.await_text("The next app");
    }
}

#[test]
fn what_is_kept_blocked_or_in_a_cycle_is_found_and_leads_somewhere() {
    let (s, serving) = serving_apps("page-faults", &["db", &format!("{LONG}-1"), &format!("{LONG}-2")]);
    create_lazy_class(&s);
    s.app("db", &[config_map("db", "one"), claim("ledger", &s.ns)]);
    s.await_healthy(&s.commit());
    s.app("db", &[config_map("db", "one")]);
    for (app, spec) in
        [("broken", "nmespace: typo"), ("front", "needs: [broken]"), ("hen", "needs: [egg]"), ("egg", "needs: [hen]")]
    {
        s.app(app, &[config_map(app, "one")]);
        s.write_spec(app, spec);
    }
    s.commit();
    let mut browser = Browser::start(&s);
    browser.set_link(Some(SLOW_LINK));
    browser.emulate(390, 800, "light");
    browser.open(&serving.page, "");
    browser.await_text("1 only blocked by another app");
    browser.await_true("document.getElementById('only-Kept').innerText.replace(/\\s+/, ' ') == '1 kept'");
    let tiles = "[...document.querySelectorAll('.tiles .name')]";
    browser.await_true(&format!("{tiles}.length == 3 && {tiles}.every(name => name.scrollWidth <= name.clientWidth)"));
    // No part of an edge lies behind a node, where it would seem to end.
    let is_clear = "[...document.querySelectorAll('.edge')].every(edge => [...Array(99).keys()].every(step => {
        const point = edge.getPointAtLength(edge.getTotalLength() * (step + 1) / 100);
        return point.x >= 0 && [...document.querySelectorAll('.node rect')].map(rect => rect.getBBox()).every(box =>
            point.x < box.x + 1 || point.x > box.x + box.width - 1 || point.y < box.y || point.y > box.y + box.height) }))";
    browser.await_true(&format!("document.querySelectorAll('.edge').length == 3 && {is_clear}"));
    browser.keep_picture("faults");

    browser.press("/");
    browser.type_text("ledger");
    browser.await_text("trueup prune db --yes deletes it for good");
    assert_eq!(browser.eval(APP_NAMES), "");

    browser.open(&serving.page, "?app=front");
    browser.follow("#cause .message a");
    assert_eq!(browser.eval("document.querySelector('h1').innerText"), "broken");
    browser.visit(&format!("http://{}/no/such/page", serving.page));
    browser.follow("#notice a");

    browser.set_link(None);
    browser.await_text("Offline");
    assert_eq!(browser.eval("document.documentElement.scrollWidth"), 390);
    browser.set_link(Some(SLOW_LINK));
    browser.await_live();
}

#[test]
fn an_open_tab_sees_the_apps_through_a_standby_a_restart_and_a_lost_remote() {
    let (s, service) = (Scenario::new("page-replicas"), Service::start());
    s.app("web", &[config_map("web", "one")]);
    let (commit, leader) = (s.commit(), service.add(&s, &json!({})));
    s.await_healthy(&commit);
    let standby = service.add(&s, &json!({}));
    until("the standby has judged the app", || standby.api_status("")["apps"][0]["state"] == "Healthy");
    assert_eq!(standby.api_status("")["duty"], "StandingBy");
    assert!(!get(&standby.operations, "/metrics").body.contains("trueup_app_state{"));
    until("both give one page", || get(&leader.page, "/").header("etag") == get(&standby.page, "/").header("etag"));

    let mut browser = Browser::start(&s);
    browser.open(&standby.page, "");
    s.write_spec("web", "nmespace: typo");
    s.commit();
    browser.await_text("nmespace");

    browser.open(&service.address, "");
    browser.eval("window.stayed = true");
    leader.daemon.stop();
    standby.daemon.stop();
    browser.await_text("Offline");
    s.remove("apps/web.yaml");
    s.commit();
    let _again = service.add(&s, &json!({}));
    browser.await_text("Every app is Healthy");
    std::fs::rename(s.repo.join(".git"), s.dir.join("away")).unwrap();
    browser.await_text("New commits are not arriving");
    assert_eq!(browser.eval("window.stayed"), true);
}

#[test]
fn a_cluster_that_cannot_be_reached_is_never_passed_over_in_silence() {
    let (s, service) = (Scenario::new("page-unreachable"), Service::start());
    s.app("web", &[config_map("web", "one")]);
    for cluster in ["near", "far"] {
        s.write(&format!("clusters/{cluster}.yaml"), "{}\n");
    }
    s.commit();
    let far = s.kubeconfig_at(&crate::support::upstream::unused_address());
    let _replica = service.add(&s, &json!({"clusters": [{"name": "near"}, {"name": "far", "kubeconfig": far}]}));
    let mut browser = Browser::start(&s);
    browser.open(&service.address, "?state=Held");
    browser.await_text("1 cluster needs attention");
    browser.await_text("Not being driven");
}

#[test]
fn a_client_that_has_the_page_is_answered_only_once_it_changes() {
    let (s, serving) = serving_apps("page-waits", &["web"]);
    let path = "/api/status?cluster=default&app=web";
    until("the API has the app", || get(&serving.page, path).body.contains("\"state\":\"Healthy\""));
    let (page, tag) = (serving.page.clone(), get(&serving.page, path).header("etag").to_owned());
    let (sender, answers) = std::sync::mpsc::channel();
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nPrefer: wait\r\nIf-None-Match: {tag}\r\n\r\n");
    std::thread::spawn(move || sender.send(exchange(&page, &request)));
    assert!(answers.recv_timeout(Duration::from_secs(1)).is_err());
    s.trueup("suspend web").ok();
    assert!(answers.recv().unwrap().body.contains("suspend"));
}
