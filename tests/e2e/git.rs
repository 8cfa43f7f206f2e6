//! git, as the main repository and as a source.

use std::fs;
use std::path::Path;

use crate::support::authoring::files_under;
use crate::support::fixtures::*;
use crate::support::sshd::{Sshd, ssh_key, ssh_key_of_type};
use crate::support::tls::Tls;
use crate::support::upstream::{behind_login, manifest, unused_address};
use crate::support::*;

fn commit_value(s: &Scenario, value: &str) -> String {
    s.app("web", &[config_map("web", value)]);
    s.commit()
}

fn with_one_commit(name: &str) -> Scenario {
    let s = Scenario::offline(name);
    commit_value(&s, "one");
    s
}

/// Serves the repository at `/repo` to the user `ci` with the password `quiet-otter`.
fn private_server(s: &Scenario) -> Server {
    let root = s.dir.clone();
    Server::start(move |request| behind_login("quiet-otter", request, || Reply::git(&root, request)))
}

fn ssh_flag(s: &Scenario, key: &Path, known_hosts: &str) -> String {
    let file = s.write("../known_hosts", known_hosts);
    let entry = json!({"host": "127.0.0.1", "sshKeyFile": key, "knownHostsFile": file});
    s.config_flag(&format!("credentials: [{entry}]"))
}

fn damage_cache(s: &Scenario) {
    let files = files_under(&s.dir.join("cache"));
    assert!(!files.is_empty());
    for file in files {
        fs::remove_file(&file).unwrap();
        fs::write(file, "damaged").unwrap();
    }
}

#[test]
fn a_ref_is_a_branch_a_tag_or_a_commit_and_defaults_to_the_remotes_head() {
    let s = with_one_commit("git-refs");
    let first = s.git("rev-parse HEAD");
    commit_value(&s, "light");
    s.git("tag light");
    commit_value(&s, "annotated");
    s.git("tag -a -m release v1");
    commit_value(&s, "main");
    s.git("checkout -q -b feature/trunk");
    commit_value(&s, "trunk");
    let (_server, http) = s.serve_repo();
    for repo in [s.url(), http] {
        assert_eq!(s.rendered_keys(&repo), ["web=trunk"]);
        for (name, value) in [(first.as_str(), "one"), ("main", "main"), ("light", "light"), ("v1", "annotated")] {
            assert_eq!(s.rendered_keys(&format!("{repo} --ref {name}")), [format!("web={value}")]);
        }
        s.trueup(&format!("render {repo} --ref absent")).exits(2).says("absent");
    }
    assert_eq!(s.rendered_keys(". --ref v1"), ["web=annotated"]);
}

#[test]
fn a_force_push_and_a_moved_annotated_tag_are_followed() {
    let s = with_one_commit("git-rewritten");
    let (_server, url) = s.serve_repo();
    for value in ["before", "after"] {
        s.app("web", &[config_map("web", value)]);
        s.git("commit -q -a --amend -m rewritten");
        s.git("tag -f -a -m release v1");
        assert_eq!(s.rendered_keys(&url), [format!("web={value}")]);
        assert_eq!(s.rendered_keys(&format!("{url} --ref v1")), [format!("web={value}")]);
    }
}

#[test]
fn a_submodule_is_read_at_its_recorded_commit() {
    let (s, team) = (Scenario::offline("git-submodule"), Scenario::offline("git-submodule-team"));
    team.ship("recorded");
    let (_team_server, team_url) = team.serve_repo();
    s.git(&format!("submodule add -q {team_url} modules/team"));
    s.write_spec("web", "sources: [{path: modules/team/deploy}]");
    s.commit();
    team.ship("later");
    let (_server, url) = s.serve_repo();
    assert_eq!(s.rendered_keys(&url), ["shipped=recorded"]);

    let user = Scenario::offline("git-submodule-user");
    user.write_spec("web", &format!("sources: [{{git: '{url}', ref: main, path: modules/team/deploy}}]"));
    user.trueup("lock").ok();
    assert_eq!(user.rendered_keys(""), ["shipped=recorded"]);
}

#[test]
fn a_damaged_cache_is_fetched_again() {
    let s = with_one_commit("git-damaged");
    let (_server, url) = s.serve_repo();
    assert_eq!(s.rendered_keys(&url), ["web=one"]);
    damage_cache(&s);
    assert_eq!(s.rendered_keys(&url), ["web=one"]);
}

#[test]
fn an_unreachable_remote_changes_nothing_in_the_cluster() {
    let s = Scenario::new("git-unreachable");
    commit_value(&s, "one");
    s.sync().all_healthy();
    let address = unused_address();
    let writes = s.writes_during(|| {
        assert_eq!(s.trueup(&format!("sync http://{address}/repo.git -o json")).exits(2).says(&address).stdout, "");
        s.remove(".git");
        s.trueup(&format!("sync {}", s.url())).exits(2);
    });
    assert!(writes.is_empty(), "{writes:?}");
    s.status().all_healthy();
}

#[test]
fn http_credentials_come_from_the_config() {
    let s = with_one_commit("git-http-login");
    let server = private_server(&s);
    let url = format!("{}/repo", server.url);
    s.trueup(&format!("render {url}")).exits(2).says(&server.host);
    s.trueup(&format!("render {url} {}", s.login_flag(&server.host, "ci", "wrong-otter"))).exits(2).never_says("otter");
    s.trueup(&format!("render {url} {}", s.login_flag("other.example.test", "ci", "quiet-otter"))).exits(2);
    assert_eq!(s.rendered_keys(&format!("{url} {}", s.login_flag("127.0.0.1", "ci", "quiet-otter"))), ["web=one"]);
}

#[test]
fn https_needs_a_trusted_authority_and_the_right_name() {
    let s = with_one_commit("git-https");
    let (server, _) = s.serve_repo();
    let front = Tls::start(&s, &server);
    let url = format!("{}/project.git", front.url);
    s.trueup(&format!("render {url}")).exits(2).says("certificate").says("caFile");
    let flag = s.config_flag(&format!("caFile: {}", front.authority.display()));
    assert_eq!(s.rendered_keys(&format!("{url} {flag}")), ["web=one"]);
    s.trueup(&format!("render {} {flag}", url.replace("127.0.0.1", "localhost"))).exits(2).says("host name");
    fs::write(&front.authority, "not a certificate").unwrap();
    s.trueup(&format!("render {url} {flag}")).exits(2).says("no PEM certificate");
}

#[test]
fn http_credentials_come_from_gits_credential_helper() {
    let s = with_one_commit("git-http-helper");
    let server = private_server(&s);
    s.write("../home/.git-credentials", format!("http://ci:quiet-otter@{}\n", server.host));
    s.git("config --global credential.helper store");
    assert_eq!(s.rendered_keys(&format!("{}/repo", server.url)), ["web=one"]);
}

#[test]
fn ssh_needs_the_right_host_key_and_the_right_client_key() {
    let s = with_one_commit("git-ssh");
    let sshd = Sshd::start(&s);
    let (other_key, other_public) = ssh_key(&s, "other-key");
    let render = |key: &Path, known_hosts: &str| {
        s.trueup(&format!("render {} -o json {}", sshd.url, ssh_flag(&s, key, known_hosts)))
    };
    render(&sshd.client_key, "").exits(2).says("host key").says("127.0.0.1");
    render(&sshd.client_key, &sshd.known_as(&other_public)).exits(2).says("host key").says("127.0.0.1");
    render(&other_key, &sshd.known_as(&sshd.host_key)).exits(2).says("127.0.0.1");
    assert_eq!(render(&sshd.client_key, &sshd.known_as(&sshd.host_key)).ok().keys(), ["web=one"]);
}

#[test]
fn ssh_uses_the_agent_and_the_users_hashed_known_hosts() {
    let s = with_one_commit("git-ssh-agent");
    let sshd = Sshd::start(&s);
    let socket = s.dir.join("agent");
    let _agent = s.background(s.program("ssh-agent").args(["-D", "-a"]).arg(&socket));
    until("the agent holds the key", || {
        run(s.program("ssh-add").arg(&sshd.client_key).env("SSH_AUTH_SOCK", &socket)).code == 0
    });
    let render = || run(s.command(&format!("render {} -o json", sshd.url)).env("SSH_AUTH_SOCK", &socket));
    render().exits(2).says("host key");
    let known_hosts = s.write("../home/.ssh/known_hosts", sshd.known_as(&sshd.host_key));
    run(s.program("ssh-keygen").args(["-H", "-f"]).arg(known_hosts)).ok();
    assert_eq!(render().ok().keys(), ["web=one"]);
}

#[test]
fn a_git_source_stays_pinned_until_update_even_across_a_force_push() {
    let (s, team) = (Scenario::offline("git-source"), Scenario::offline("git-source-team"));
    team.write("shared/a.yaml", manifest("linked", "x"));
    team.link("deploy/link.yaml", "../shared/a.yaml");
    let first = team.ship("one");
    team.git("tag -a -m release v1");
    let (_server, url) = team.serve_repo();
    s.write_spec("web", &format!("sources: [{{git: '{url}', ref: v1, path: deploy}}]"));
    s.check_fault("web", "NotPinned");
    s.trueup("lock").ok();
    assert!(s.lock_text().contains(&first), "{}", s.lock_text());
    damage_cache(&s);
    assert_eq!(s.rendered_keys(""), ["linked=x", "shipped=one"]);

    team.write("deploy/app.yaml", manifest("shipped", "two"));
    team.git("commit -q -a --amend -m rewritten");
    team.git("tag -f -a -m release v1");
    s.trueup("lock").ok();
    assert_eq!(s.rendered_keys(""), ["linked=x", "shipped=one"]);
    s.trueup("update").ok().says(&first[..7]).says(&team.git("rev-parse HEAD")[..7]);
    assert_eq!(s.rendered_keys(""), ["linked=x", "shipped=two"]);
}

#[test]
fn a_full_commit_id_is_a_pin_by_itself() {
    let (s, team) = (Scenario::offline("git-commit-pin"), Scenario::offline("git-commit-pin-team"));
    let first = team.ship("one");
    team.ship("two");
    let server = private_server(&team);
    s.write_spec("web", &format!("sources: [{{git: '{}/repo', ref: '{first}', path: deploy}}]", server.url));
    s.check_fault("web", "FetchFailed");
    assert_eq!(s.rendered_keys(&s.login_flag(&server.host, "ci", "quiet-otter")), ["shipped=one"]);
}

#[test]
fn a_server_that_never_answers_is_given_up() {
    let s = Scenario::offline("git-silent");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut render = s.background(&mut s.command(&format!("render http://{}/repo", silent.local_addr().unwrap())));
    assert_eq!(render.wait(), 2);
    assert!(render.log().contains("timed out"), "{}", render.log());
}

#[test]
fn the_cache_holds_no_history_unless_an_earlier_commit_is_asked_for() {
    let s = Scenario::offline("git-shallow");
    let mut random = fastrand::Rng::with_seed(1);
    let first = commit_value(&s, &(0..500_000).map(|_| random.alphanumeric()).collect::<String>());
    let (_server, url) = s.serve_repo();
    let size = || files_under(&s.dir.join("cache")).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    // More commits than a mirror keeps packs, and some of them merges of what was never fetched.
    for round in 0..45 {
        if round % 10 == 1 {
            s.git(&format!("checkout -q --detach {first}"));
            s.write(&format!("side-{round}"), "x");
            let side = s.commit();
            s.git("checkout -q main");
            s.git(&format!("merge -q --no-edit {side}"));
        }
        commit_value(&s, &round.to_string());
        assert_eq!(s.rendered_keys(&url), [format!("web={round}")]);
        assert!(size() < 200_000, "{}", size());
    }
    s.trueup(&format!("diff {url} --base {first}")).exits(1).says("44");
    s.empty_cache();
    s.rendered_keys(&url);
    assert_eq!(s.rendered_keys(&format!("{url} --ref {}", s.git("rev-parse --short HEAD~1"))), ["web=43"]);
}

#[test]
fn ssh_accepts_the_host_keys_and_certificates_that_openssh_accepts() {
    let s = with_one_commit("git-ssh-host-keys");
    let [(rsa_file, rsa), (ecdsa_file, ecdsa)] = ["rsa", "ecdsa"].map(|kind| ssh_key_of_type(&s, kind, kind));
    let [(authority_file, authority), (_, stranger)] = ["authority", "stranger"].map(|name| ssh_key(&s, name));
    let certify = |flags: &str| {
        let mut keygen = s.program("ssh-keygen");
        run(keygen.args(["-q", "-h", "-I", "test", "-s"]).arg(&authority_file).args(flags.split(' ')).arg(&ecdsa_file))
            .ok();
    };
    certify("-n 127.0.0.1");
    let (rsa_file, ecdsa_file) = (rsa_file.display(), ecdsa_file.display());
    let sshd = Sshd::start_with(
        &s,
        &format!("HostKey {rsa_file}\nHostKey {ecdsa_file}\nHostCertificate {ecdsa_file}-cert.pub"),
    );
    s.write("../home/.ssh/known_hosts", "a line that cannot be read\n");
    let check = |known_hosts: String, refusal: Option<&str>| {
        let ours = s.trueup(&format!("render {} {}", sshd.url, ssh_flag(&s, &sshd.client_key, &known_hosts)));
        let ssh = "ssh -F /dev/null -o BatchMode=yes -o StrictHostKeyChecking=yes -o UserKnownHostsFile=../known_hosts";
        let ssh = format!("{ssh} -o UpdateHostKeys=no -i {}", sshd.client_key.display());
        let theirs = run(s.program("git").args(["ls-remote", &sshd.url]).env("GIT_SSH_COMMAND", ssh));
        assert_eq!(theirs.code == 0, refusal.is_none(), "{known_hosts}{}", theirs.text());
        match refusal {
            Some(words) => ours.exits(2).says(words),
            None => ours.ok(),
        };
    };
    let trusting = |key: &str| format!("@cert-authority {}", sshd.known_as(key));
    for key in [&rsa, &ecdsa] {
        check(format!("not a key\n{}", sshd.known_as(key)), None);
    }
    check(trusting(&authority), None);
    check(trusting(&stranger), Some("an authority that is not listed"));
    check(format!("{}@revoked * {authority}", trusting(&authority)), Some("is revoked"));
    // sshd reads its certificate again for each connection.
    certify("-n other.example.test");
    check(trusting(&authority), Some("for other hosts"));
    certify("-n 127.0.0.1 -V 20200101:20200102");
    check(trusting(&authority), Some("has expired"));
}

#[test]
fn git_uses_a_proxy_exactly_when_downloads_do() {
    let s = with_one_commit("git-proxy");
    let (origin, url) = s.serve_repo();
    let (proxy, front) = (Server::start(|_| Reply::new(403, "")), Tls::start(&s, &origin));
    let flag = s.config_flag(&format!("caFile: {}", front.authority.display()));
    let secure = format!("{}/project.git", front.url);
    let render = |url: &str, variable: &str, no_proxy: &str| {
        let mut command = s.command(&format!("render {url} {flag}"));
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        run(command.env(variable, &proxy.url).env("NO_PROXY", no_proxy))
    };
    for no_proxy in ["127.0.0.0/8", "localhost, 127.0.0.1"] {
        render(&secure, "HTTPS_PROXY", no_proxy).ok();
        render(&url, "http_proxy", no_proxy).ok();
    }
    assert!(proxy.received().is_empty());
    render(&secure, "HTTPS_PROXY", "").exits(2);
    render(&url, "http_proxy", "").exits(2);
    let asked: Vec<_> = proxy.received().into_iter().map(|it| format!("{} {}", it.method, it.path)).collect();
    let tunnel = format!("CONNECT {}", front.url.trim_start_matches("https://"));
    assert!(
        asked.contains(&tunnel) && asked.contains(&format!("GET {url}/info/refs?service=git-upload-pack")),
        "{asked:?}"
    );
}

#[test]
fn a_sha256_repository_is_rendered_locked_and_vendored() {
    let (s, team) = (Scenario::offline("git-sha256"), Scenario::offline("git-sha256-team"));
    team.remove(".git");
    team.git("init -q -b main --object-format=sha256");
    team.write_spec("own", "sources: [{path: deploy}]");
    let first = team.ship("one");
    let ((server, url), sshd) = (team.serve_repo(), Sshd::start(&team));
    assert_eq!(s.rendered_keys(&url), ["shipped=one"]);
    let flag = ssh_flag(&s, &sshd.client_key, &sshd.known_as(&sshd.host_key));
    assert_eq!(s.rendered_keys(&format!("{} {flag}", sshd.url)), ["shipped=one"]);

    s.write_spec("web", &format!("sources: [{{git: '{url}', ref: main, path: deploy}}]"));
    s.write_spec("pinned", &format!("namespace: other\nsources: [{{git: '{url}', ref: '{first}', path: deploy}}]"));
    team.ship("two");
    s.trueup("lock").ok();
    assert!(s.lock_text().contains(&team.git("rev-parse HEAD")), "{}", s.lock_text());
    s.trueup("vendor").ok();
    drop(server);
    team.remove(".git");
    s.empty_cache();
    assert_eq!(s.rendered_keys(""), ["shipped=one", "shipped=two"]);
}
