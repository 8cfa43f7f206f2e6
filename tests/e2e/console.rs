//! People at work in the console, in a real browser, signed in at a real Gitea.

use crate::page::MARKUP;
use crate::support::browser::{Browser, FAST_LINK, SLOW_LINK};
use crate::support::console::Service;
use crate::support::fixtures::*;
use crate::support::fleet::Fleet;
use crate::support::gitea::Gitea;
use crate::support::shapes::*;
use crate::support::upstream::base64_of;
use crate::support::*;

const TOKEN: &str = "hush-1234-token";

fn login_at(s: &Scenario, gitea: &Gitea, service: &Service, can: &[&str]) -> Value {
    service.login(s, gitea.oidc_client(&service.url(), "sre"), json!([{"groups": ["sre"], "can": can}]))
}

/// Its pod prints a line whenever the file /tmp/say appears. It is never ready unless `is_well`.
fn write_payments(s: &Scenario, is_well: bool, password: &str) {
    let script = format!(
        "echo token is $TOKEN; echo '{MARKUP}'; (while sleep 0.3; do cat /tmp/say && rm /tmp/say; done 2>/dev/null) &"
    );
    let mut pod = pod_spec(&script);
    pod["containers"][0]["env"] = json!([{"name": "TOKEN", "value": "${vars.token}"}]);
    pod["containers"][0]["readinessProbe"] = json!({"exec": {"command": [is_well.to_string()]}, "periodSeconds": 1});
    s.app("payments", &[workload("Deployment", "payments", pod), opaque_secret("login", password)]);
    s.write_spec(
        "payments",
        &format!("varsFrom: [{{secret: {}/inputs}}]\ntimeout: {}", s.ns, if is_well { "5m" } else { "5s" }),
    );
}

#[track_caller]
fn assert_only_harmless_text(browser: &mut Browser) {
    let page = browser.eval("document.documentElement.outerHTML").to_string();
    for secret in [TOKEN, "first-password", "second-password"] {
        assert!(!page.contains(secret) && !page.contains(&base64_of(secret)), "{secret} in {page}");
    }
    assert_eq!(browser.eval("typeof window.injected + document.querySelectorAll('marquee').length"), "undefined0");
}

fn roll_back_from_a_failing_app(name: &str, link: u64) {
    let (s, service) = (Scenario::new(name), Service::start());
    let gitea = Gitea::start(&s);
    s.by_hand("create", &[namespace(name), with(opaque_secret("inputs", ""), "/stringData", json!({"token": TOKEN}))]);
    write_payments(&s, true, "first-password");
    let (first, config) = (s.commit(), json!({"login": login_at(&s, &gitea, &service, &["operate", "logs"])}));
    let _leader = service.add(&s, &config);
    s.await_healthy(&first);
    let _standby = service.add(&s, &config);
    write_payments(&s, false, "second-password");
    s.commit();

    let mut browser = Browser::start(&s);
    browser.sign_in(&service.url());
    browser.set_link(Some(link));
    browser.follow("[data-state=Degraded] a.app");
    browser.await_true("document.querySelector('#objects ul ul a.log') != null");
    browser.keep_picture("console-app");
    browser.follow("#objects [data-state=Progressing] a.log");
    browser.await_text("token is ***");
    browser.await_text(MARKUP);
    let pod = browser.eval("new URLSearchParams(location.search).get('log').split('/').pop()");
    s.try_kubectl(&["exec", pod.as_str().unwrap(), "--", "sh", "-c", "echo said just now > /tmp/say"]).ok();
    browser.await_text("said just now");
    assert_only_harmless_text(&mut browser);
    browser.keep_picture("console-log");

    browser.follow("#containers a:last-child");
    browser.await_text("Readiness probe failed");
    browser.await_text(MARKUP);
    assert_only_harmless_text(&mut browser);
    browser.follow("#trail a:last-of-type");
    browser.follow("#objects a[id^='object/Secret']");
    browser.await_text("Live manifest");
    assert_only_harmless_text(&mut browser);

    browser.follow("#trail a:last-of-type");
    browser.follow("#compare");
    browser.await_true("[...document.querySelectorAll('.added')].some(line => line.innerText.includes('false'))");
    browser.await_text("*** (after)");
    assert_only_harmless_text(&mut browser);
    browser.keep_picture("console-compare");

    browser.follow("#trail a:last-of-type");
    browser.eval("window.stayed = true");
    assert!(browser.ask("rollback").contains(&format!("{} is restored", &first[..7])));
    assert_only_harmless_text(&mut browser);
    browser.keep_picture("console-dialog");
    browser.type_text("it is never ready");
    browser.press("Enter");
    browser.await_true(
        "document.getElementById('summary').dataset.state == 'RolledBack' && !document.getElementById('dialog').open",
    );
    browser.await_true("[...document.querySelectorAll('#objects [data-state]')].map(row => row.dataset.state).join() == 'Healthy,Healthy,Healthy,Healthy'");
    browser.await_text("by ci@example.test, ");
    assert_eq!(browser.eval("window.stayed"), true);
    s.trueup("history payments").ok().says("it is never ready").never_says("claimed");
}

#[test]
fn an_engineer_on_call_reads_a_pods_live_log_compares_and_rolls_back() {
    roll_back_from_a_failing_app("console-call", FAST_LINK);
}

#[test]
fn an_engineer_on_call_does_the_same_over_a_slow_link() {
    roll_back_from_a_failing_app("console-call-slow", SLOW_LINK);
}

#[test]
fn a_release_manager_approves_only_the_change_that_they_have_read() {
    let fleet = Fleet::new("console-release", "apps: ['*']\n");
    let (s, service) = (&fleet.staging, Service::start());
    let gitea = Gitea::start(s);
    write_settings(s, "blog", "one");
    write_settings(s, "shop", "one");
    let mut config = fleet.both();
    config["login"] = login_at(s, &gitea, &service, &["approve"]);
    let (first, _replica) = (s.commit(), service.add(s, &config));
    fleet.await_both(&first);
    for app in ["blog", "shop"] {
        s.write_spec(app, "gates: {approval: true}");
        write_settings(s, app, &format!("{app}-two"));
    }
    s.commit();

    let mut browser = Browser::start(s);
    browser.sign_in(&service.url());
    browser.set_link(Some(SLOW_LINK));
    browser.await_text("4 apps are Held");
    browser.follow("#only-Held");
    browser.keep_picture("console-held");
    for (cluster, app) in [("staging", "blog"), ("staging", "shop"), ("prod", "blog"), ("prod", "shop")] {
        browser.open(&service.address, "?state=Held");
        browser.follow(&format!("[id='item/{cluster}/{app}'] a.diff"));
        browser.await_text(&format!("key: {app}-two"));
    }
    assert!(browser.ask("approve").contains("shop-two"));
    write_settings(s, "shop", "shop-three");
    s.commit();
    browser.await_true("document.querySelector('main').textContent.includes('shop-three')");
    browser.press("Enter");
    browser.await_text("shop has changed since this dialog opened");
    assert_eq!(fleet.on_prod(|prod| setting(prod, "shop")), "one");

    browser.press("Escape");
    browser.await_true("!document.getElementById('dialog').open");
    assert!(browser.ask("approve").contains("shop-three"));
    browser.press("Enter");
    fleet.on_prod(|prod| {
        prod.await_verdict("shop", "Healthy").has("blog", "Held/AwaitsApproval");
        assert_eq!(setting(prod, "shop"), "shop-three");
        let approval = prod.trueup("history shop -o json").ok().json()[0]["approval"].clone();
        assert_eq!((&approval["by"], &approval["claimed"]), (&json!("ci@example.test"), &json!(false)));
    });
    assert_eq!(setting(s, "shop"), "one");
}

#[test]
fn sessions_outlast_the_providers_outage_and_its_new_key_is_taken_up() {
    let (s, service) = (Scenario::new("console-provider"), Service::start());
    let mut gitea = Gitea::start(&s);
    write_settings(&s, "web", "one");
    s.commit();
    let _replica = service.add(&s, &json!({"login": login_at(&s, &gitea, &service, &["operate"])}));
    let mut browser = Browser::start(&s);
    browser.sign_in(&format!("{}/?app=web", service.url()));
    assert_eq!(browser.eval("location.search"), "?app=web");

    gitea.stop();
    browser.ask("hold");
    browser.press("Enter");
    browser.await_text("no change will go out");
    browser.leave(|browser| browser.click("#person button"));
    browser.leave(|browser| browser.click("#sign-in"));
    browser.await_text("cannot be used");

    let key = s.dir.join("gitea/data/jwt/private.pem");
    let old_key = std::fs::read(&key).unwrap();
    std::fs::remove_file(&key).unwrap();
    gitea.resume();
    assert_ne!(std::fs::read(&key).unwrap(), old_key);
    browser.sign_in(&service.url());
    browser.await_text("Every app is Healthy");
}
