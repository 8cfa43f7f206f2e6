//! How bytes are fetched: credentials, proxies, certificates, retries and the cache.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::authoring::files_under;
use crate::support::charts::publish_chart;
use crate::support::tls::Tls;
use crate::support::upstream::{behind_login, manifest, sha256};
use crate::support::*;

fn pin(s: &Scenario, app: &str, url: &str, content: &str) {
    s.write_spec(app, &format!("sources:\n- url: {url}\n  sha256: {}", sha256(content)));
}

/// Makes `BASE/web.yaml`, which must hold [`web`], the source of the app `web`.
fn pin_web(s: &Scenario, base: &str) {
    pin(s, "web", &format!("{base}/web.yaml"), &manifest("web", "one"));
}

fn web() -> Reply {
    Reply::new(200, manifest("web", "one"))
}

/// Pins `count` apps, `app-N`, that each download 300 kB that compresses poorly.
fn pin_bulky(s: &Scenario, server: &Server, count: u64) {
    for index in 0..count {
        let (name, mut random) = (format!("app-{index}"), fastrand::Rng::with_seed(index));
        let noise: String = (0..300_000).map(|_| random.alphanumeric()).collect();
        let content = format!("# {noise}\n{}", manifest(&name, "x"));
        s.write(&format!("../www/{name}.yaml"), &content);
        pin(s, &name, &format!("{}/{name}.yaml", server.url), &content);
    }
}

#[test]
fn a_404_says_which_app_which_url_and_what_to_do() {
    let s = Scenario::offline("get-404");
    let server = s.serve_www();
    let url = format!("{}/gone.yaml", server.url);
    pin(&s, "shop", &url, "gone");
    let fault = &s.trueup("check -o json").exits(1).says("404").says(&url).json()["faults"][0];
    assert_eq!(fault["app"], "shop");
    assert_eq!(fault["reason"], "FetchFailed");
    assert!(fault["hint"].is_string(), "{fault:#}");
    assert_eq!(server.received().len(), 1);

    s.write_spec("shop", &format!("sources:\n- url: {url}"));
    s.trueup("lock").exits(1).says("shop").says(&url).says("404");
}

#[test]
fn a_passing_failure_is_retried_and_a_lasting_one_is_given_up() {
    let s = Scenario::offline("get-retries");
    let down = Server::start(|_| Reply::new(503, "down"));
    pin_web(&s, &down.url);
    s.check_fault("web", "FetchFailed").says("503");
    assert!((2..=10).contains(&down.received().len()), "{:?}", down.received());

    let calls = AtomicUsize::new(0);
    let flaky =
        Server::start(move |_| if calls.fetch_add(1, Ordering::SeqCst) < 2 { Reply::new(503, "busy") } else { web() });
    pin_web(&s, &flaky.url);
    assert_eq!(s.rendered_keys(""), ["web=one"]);
    assert_eq!(flaky.received().len(), 3);
}

#[test]
fn downloads_run_in_parallel() {
    let s = Scenario::offline("get-parallel");
    let arrived = AtomicUsize::new(0);
    let server = Server::start(move |request| {
        arrived.fetch_add(1, Ordering::SeqCst);
        until("both requests are open", || arrived.load(Ordering::SeqCst) >= 2);
        Reply::new(200, manifest(&request.path[1..2], "x"))
    });
    for name in ["a", "b"] {
        s.write_spec(name, &format!("sources:\n- url: {}/{name}.yaml", server.url));
    }
    s.trueup("lock").ok();
    assert_eq!(server.received().len(), 2);
}

#[test]
fn a_credential_goes_only_to_its_own_host_redirects_included() {
    let s = Scenario::offline("get-redirect");
    let storage = Server::start(|_| web());
    let target = format!("{}/web.yaml", storage.url);
    let front = Server::start(move |request| {
        behind_login("quiet-otter", request, || Reply::new(302, "").header("Location", &target))
    });
    pin_web(&s, &front.url);
    s.check_fault("web", "FetchFailed").says("401");
    assert_eq!(s.rendered_keys(&s.login_flag(&front.host, "ci", "quiet-otter")), ["web=one"]);
    let received = storage.received();
    assert_eq!(received.len(), 1);
    assert_eq!(received[0].header("authorization"), None);
}

#[test]
fn a_redirect_loop_ends() {
    let s = Scenario::offline("get-loop");
    let server = Server::start(|_| Reply::new(302, "").header("Location", "/web.yaml"));
    pin_web(&s, &server.url);
    s.check_fault("web", "FetchFailed").says("redirect");
}

#[test]
fn the_environment_names_a_proxy_and_its_exceptions() {
    // The lab's bridge gives the origin an address other than loopback, which clients may never proxy.
    let s = Scenario::new("get-proxy");
    let (origin, proxy) = (Server::start_at("10.244.0.1:0", |_| web()), Server::start(|_| web()));
    pin_web(&s, &origin.url);
    for (exceptions, expected) in [("other.example.test", (1, 0)), ("10.244.0.1", (1, 1))] {
        s.empty_cache();
        let mut render = s.command("render");
        render.envs([("http_proxy", &proxy.url), ("HTTP_PROXY", &proxy.url)]);
        run(render.envs([("no_proxy", exceptions), ("NO_PROXY", exceptions)])).ok();
        assert_eq!((proxy.received().len(), origin.received().len()), expected);
    }
    assert_eq!(proxy.received()[0].path, format!("{}/web.yaml", origin.url));
}

#[test]
fn a_private_ca_is_trusted_only_when_given() {
    let s = Scenario::offline("get-private-ca");
    let server = Server::start(|_| web());
    let front = Tls::start(&s, &server);
    pin_web(&s, &front.url);
    s.check_fault("web", "FetchFailed").says("certificate");
    assert_eq!(s.rendered_keys(&s.config_flag(&format!("caFile: {}", front.authority.display()))), ["web=one"]);
}

#[test]
fn the_cache_keeps_to_its_size() {
    let s = Scenario::offline("get-cache-size");
    let server = s.serve_www();
    pin_bulky(&s, &server, 10);
    let flag = s.config_flag("cacheSize: 1MiB");
    for index in 0..10 {
        assert_eq!(s.rendered_keys(&format!("{flag} --app app-{index}")), [format!("app-{index}=x")]);
    }
    let size: u64 = files_under(&s.dir.join("cache")).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(size > 0 && size <= 1 << 20, "{size}");
}

#[test]
fn several_processes_share_one_cache() {
    let s = Scenario::offline("get-shared-cache");
    let server = s.serve_www();
    pin_bulky(&s, &server, 4);
    s.commit();
    let flags = format!("{} {}", s.url(), s.config_flag("cacheSize: 1MiB"));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(s.rendered_keys(&flags), ["app-0=x", "app-1=x", "app-2=x", "app-3=x"]));
        }
    });
}

#[test]
fn a_download_that_stalls_is_given_up_and_tried_again() {
    let s = Scenario::offline("get-stall");
    let calls = AtomicUsize::new(0);
    let server = Server::start(move |_| {
        if calls.fetch_add(1, Ordering::SeqCst) == 0 {
            until("it is asked again", || calls.load(Ordering::SeqCst) > 1);
        }
        web()
    });
    pin_web(&s, &server.url);
    assert_eq!(s.rendered_keys(""), ["web=one"]);
    assert_eq!(server.received().len(), 2);
}

#[test]
fn a_chart_index_is_downloaded_once_for_all_its_charts_and_not_again_while_unchanged() {
    let s = Scenario::offline("download-index");
    let root = s.dir.join("www");
    let server = Server::start(move |request| {
        if request.path != "/index.yaml" {
            return Reply::file(&root, request);
        }
        let tag = format!("\"{}\"", sha256(Reply::file(&root, request).body));
        if request.header("if-none-match") == Some(&tag) {
            return Reply::new(304, "");
        }
        assert_eq!(request.header("accept-encoding"), Some("gzip"));
        let packed = std::process::Command::new("gzip").arg("-c").arg(root.join("index.yaml")).output().unwrap();
        Reply::new(200, packed.stdout).header("Content-Encoding", "gzip").header("ETag", &tag)
    });
    for name in ["a", "b", "c"] {
        publish_chart(&s, name, &["1.0.0"]);
        s.write_spec(name, &format!("sources: [{{chart: {name}, repo: '{}'}}]", server.url));
    }
    let conditional = || {
        let requests = server.received().into_iter().filter(|request| request.path == "/index.yaml");
        requests.map(|request| request.header("if-none-match").is_some()).collect::<Vec<_>>()
    };
    s.trueup("lock").ok();
    s.trueup("update").ok();
    assert_eq!(conditional(), [false, true]);
    publish_chart(&s, "b", &["1.1.0"]);
    s.trueup("update").ok();
    assert_eq!(s.rendered_keys(""), ["a-a=1.0.0", "b-b=1.1.0", "c-c=1.0.0"]);
}
