//! Files encrypted by the real `sops`, with age.

use std::fs;
use std::path::PathBuf;

use crate::support::authoring::locate;
use crate::support::charts::{map_template, write_chart};
use crate::support::fixtures::*;
use crate::support::upstream::{base64_of, manifest};
use crate::support::*;

const PLAIN: &str = "quiet-otter-swims";
const ONLY_DATA: &str = "--encrypted-regex ^(data|stringData)$";

struct Key {
    file: PathBuf,
    recipient: String,
}

impl Key {
    fn generate(s: &Scenario, name: &str) -> Self {
        let file = s.dir.join(name);
        run(s.program("age-keygen").arg("-o").arg(&file)).ok();
        let recipient = run(s.program("age-keygen").arg("-y").arg(&file)).ok().stdout.trim().into();
        Self { file, recipient }
    }

    /// Writes `text` to `path` in the repository, encrypted.
    fn encrypt(&self, s: &Scenario, path: &str, text: &str, flags: &str) -> PathBuf {
        let file = s.write(path, text);
        let mut sops = s.program("sops");
        run(sops.args(["--encrypt", "--in-place", "--age", &self.recipient]).args(flags.split_whitespace()).arg(path))
            .ok();
        file
    }

    fn trueup(&self, s: &Scenario, words: &str) -> Run {
        run(s.command(words).env("SOPS_AGE_KEY_FILE", &self.file))
    }
}

fn with_key(s: Scenario) -> (Scenario, Key) {
    let key = Key::generate(&s, "age.key");
    (s, key)
}

fn secret(password: &str) -> String {
    format!(
        "# the login\napiVersion: v1\nkind: Secret\nmetadata:\n  name: login\nstringData:\n  password: {password}\n"
    )
}

#[track_caller]
fn discreet(run: Run) -> Run {
    run.never_says(PLAIN).never_says(&base64_of(PLAIN))
}

#[test]
fn every_type_of_value_and_every_way_to_choose_fields_is_decrypted() {
    let (s, key) = with_key(Scenario::offline("sops-types"));
    let yaml = "apiVersion: example.test/v1\nkind: Thing\nmetadata: {name: thing}\nspec:\n  # a comment\n  \
                text: |\n    two\n    lines\n  digits: '007'\n  empty: ''\n  count: 12345\n  ratio: 1.5\n  \
                flag: true\n  list: [a, {deep: naïve}]\n  shown_unencrypted: clear\n";
    let spec = json!({"text": "two\nlines\n", "digits": "007", "empty": "", "count": 12345, "ratio": 1.5, "flag": true,
                      "list": ["a", {"deep": "naïve"}], "shown_unencrypted": "clear"});
    let json = json!({"apiVersion": "example.test/v1", "kind": "Thing", "metadata": {"name": "thing"}, "spec": spec});
    for (file, text, flags) in [
        ("thing.yaml", yaml, ""),
        ("thing.yaml", yaml, "--encrypted-regex ^spec$"),
        ("thing.yaml", yaml, "--unencrypted-regex ^(apiVersion|kind|metadata)$"),
        ("thing.yaml", yaml, "--encrypted-regex ^spec$ --mac-only-encrypted"),
        ("thing.json", json.to_string().as_str(), ""),
    ] {
        s.remove("apps/web");
        key.encrypt(&s, &format!("apps/web/{file}"), text, flags);
        let objects = key.trueup(&s, "render -o json --show-secrets").ok().json_lines();
        assert_eq!(objects[0]["spec"], spec, "{file} {flags}");
        assert!(objects[0]["sops"].is_null());
    }
}

#[test]
fn a_file_of_several_documents_is_decrypted_with_the_key_in_the_config() {
    let (s, key) = with_key(Scenario::offline("sops-documents"));
    key.encrypt(&s, "apps/web/all.yaml", &[manifest("a", "first"), manifest("b", "second")].join("---\n"), ONLY_DATA);
    let flag = s.config_flag(&format!("ageKeyFile: {}", key.file.display()));
    assert_eq!(s.rendered_keys(&format!("{flag} --show-secrets")), ["a=first", "b=second"]);
    assert_eq!(s.rendered_keys(&flag), ["a=***", "b=***"]);
}

#[test]
fn a_secret_reaches_the_cluster_and_no_output() {
    let (s, key) = with_key(Scenario::new("sops-cluster"));
    key.encrypt(&s, "apps/web/login.yaml", &secret(PLAIN), ONLY_DATA);
    discreet(key.trueup(&s, "diff").exits(1));
    for words in ["render", "render -o json", "check", "sync", "status web", "history web"] {
        discreet(key.trueup(&s, words).ok());
    }
    assert_eq!(s.get("secret/login")["data"], json!({"password": base64_of(PLAIN)}));

    key.encrypt(&s, "apps/web/login.yaml", &secret("loud-heron-flies"), ONLY_DATA);
    let diff = discreet(key.trueup(&s, "diff").exits(1)).says("password");
    diff.never_says("loud-heron-flies").never_says(&base64_of("loud-heron-flies"));
    assert_eq!(run(s.program("grep").args(["-rl", PLAIN]).arg(&s.dir)).stdout, "");
}

#[test]
fn an_error_that_quotes_a_decrypted_value_is_masked() {
    let (s, key) = with_key(Scenario::new("sops-errors"));
    let mut refused = config_map("refused", "x");
    refused["metadata"]["labels"] = json!({"token": format!("{PLAIN}!")});
    key.encrypt(&s, "apps/refused/a.json", &refused.to_string(), "--encrypted-regex ^labels$");
    write_chart(&s, "charts/demo", "1.0.0", r#"{{ fail (print "cannot use " .Values.password) }}"#);
    key.encrypt(&s, "apps/chart/values.yaml", &format!("password: {PLAIN}\n"), "");
    s.write_spec("chart", "sources: [{chart: charts/demo, valuesFiles: [apps/chart/values.yaml]}]");
    let report = Report::of(discreet(key.trueup(&s, "sync -o json").exits(1)));
    let report = report.has("refused", "Blocked/Rejected").tells("refused", "***");
    report.has("chart", "Blocked/RenderFailed").tells("chart", "cannot use ***");
    discreet(s.trueup("status refused").exits(1));
    discreet(s.trueup("status chart").exits(1));
}

#[test]
fn helm_and_kustomize_get_plain_text_that_is_never_on_disk() {
    let (s, key) = with_key(Scenario::offline("sops-programs"));
    let template = map_template("\"raw\"", ".Values.password") + &map_template("\"coded\"", "b64enc .Values.password");
    write_chart(&s, "charts/demo", "1.0.0", &template);
    key.encrypt(&s, "apps/chart/values.yaml", &format!("password: {PLAIN}\n"), "");
    s.write_spec("chart", "sources: [{chart: charts/demo, valuesFiles: [apps/chart/values.yaml]}]");
    key.encrypt(&s, "apps/overlay/a.yaml", &manifest("listed", PLAIN), ONLY_DATA);
    key.encrypt(&s, "apps/overlay/a.env", &format!("key={PLAIN}\n"), "");
    key.encrypt(&s, "apps/overlay/a.bin", PLAIN, "");
    let generators = "configMapGenerator: [{name: dotenv, envs: [a.env]}, {name: binary, files: [key=a.bin]}]";
    let options = "generatorOptions: {disableNameSuffixHash: true}";
    s.write("apps/overlay/kustomization.yaml", format!("resources: [a.yaml]\n{generators}\n{options}\n"));

    // Each program is wrapped, to search the disk at the moment that it starts.
    fs::create_dir(s.dir.join("tmp")).unwrap();
    let dir = s.dir.display();
    let search = format!("{} -rlsD skip {PLAIN} {dir} --exclude-dir bin >>{dir}/found", locate("grep").display());
    let [_, path] = ["helm", "kustomize"]
        .map(|name| s.path_with_script(name, &format!("{search}\nexec {} \"$@\"", locate(name).display())));
    let render = |flags: &str| {
        let mut command = s.command(&format!("render -o json {flags}"));
        run(command.env("SOPS_AGE_KEY_FILE", &key.file).env("PATH", &path).env("TMPDIR", s.dir.join("tmp"))).ok()
    };
    let coded = base64_of(PLAIN);
    let expected = [("binary", PLAIN), ("coded", coded.as_str()), ("dotenv", PLAIN), ("listed", PLAIN), ("raw", PLAIN)];
    assert_eq!(render("--show-secrets").keys(), expected.map(|(name, value)| format!("{name}={value}")));
    discreet(render(""));
    run(s.program("sh").args(["-c", &search]));
    assert_eq!(fs::read_to_string(s.dir.join("found")).unwrap(), "");
}

#[test]
fn a_file_that_was_tampered_with_is_refused() {
    let (s, key) = with_key(Scenario::offline("sops-tampered"));
    let file = key.encrypt(&s, "apps/web/login.yaml", &format!("{}  spare: other\n", secret(PLAIN)), ONLY_DATA);
    let text = fs::read_to_string(&file).unwrap();
    let shortened: Vec<_> = text.lines().filter(|line| !line.contains("spare:")).collect();
    for (edited, words) in [
        (text.replace("name: login", "name: renamed"), "MAC"),
        (shortened.join("\n"), "MAC"),
        (text.replace("password:", "moved:"), "decrypt"),
    ] {
        fs::write(&file, edited).unwrap();
        discreet(key.trueup(&s, "render --show-secrets").exits(1)).says("apps/web/login.yaml").says(words);
    }
}

#[test]
fn a_missing_key_a_wrong_key_and_another_key_type_are_each_explained() {
    let (s, key) = with_key(Scenario::offline("sops-keys"));
    let file = key.encrypt(&s, "apps/web/a.json", &manifest("web", PLAIN), ONLY_DATA);
    run(s.command("render").env_remove("SOPS_AGE_KEY_FILE")).exits(1).says("apps/web/a.json").says("SOPS_AGE_KEY_FILE");
    Key::generate(&s, "other.key").trueup(&s, "render").exits(1).says(&key.recipient).never_says("AGE-SECRET-KEY");

    let mut encrypted: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    encrypted["sops"].as_object_mut().unwrap().remove("age");
    encrypted["sops"]["pgp"] = json!([{"fp": "A".repeat(40), "created_at": "2025-01-01T00:00:00Z", "enc": "x"}]);
    fs::write(&file, encrypted.to_string()).unwrap();
    let refusal = key.trueup(&s, "render").exits(1).says("apps/web/a.json");
    assert!(refusal.stderr.to_lowercase().contains("pgp"), "{}", refusal.stderr);
}

#[test]
fn another_teams_repository_is_not_decrypted_with_our_key() {
    let ((s, key), team) = (with_key(Scenario::offline("sops-foreign")), Scenario::offline("sops-foreign-team"));
    key.encrypt(&team, "deploy/login.yaml", &secret(PLAIN), ONLY_DATA);
    team.commit();
    let (_server, url) = team.serve_repo();
    s.write_spec("web", &format!("sources: [{{git: '{url}', ref: main, path: deploy, follow: true}}]"));
    discreet(key.trueup(&s, "render --show-secrets").exits(1)).says("login.yaml");
}

#[test]
fn a_value_stays_masked_when_it_is_wrapped_or_escaped() {
    let (s, key) = with_key(Scenario::offline("sops-forms"));
    key.encrypt(&s, "apps/long/a.env", &format!("key={}\n", PLAIN.repeat(8)), "");
    s.write("apps/long/kustomization.yaml", "secretGenerator: [{name: long, envs: [a.env]}]\n");
    let forms = [
        "toJson .Values.word",
        "urlquery .Values.word",
        "print .Values.pin",
        r#"print "Basic " (b64enc (print "me:" .Values.word))"#,
    ];
    let template: String =
        forms.iter().enumerate().map(|(index, form)| map_template(&format!("\"form-{index}\""), form)).collect();
    write_chart(&s, "apps/chart", "1.0.0", &template);
    key.encrypt(&s, "apps/chart/values.yaml", "word: quiet&otter\npin: 123456789\n", "");
    assert!(key.trueup(&s, "render -o json --show-secrets").ok().keys().contains(&"form-1=quiet%26otter".into()));
    let render = key.trueup(&s, "render -o json").ok();
    assert_eq!(render.keys(), ["form-0=\"***\"", "form-1=***", "form-2=***", "form-3=***"]);
    assert_eq!(render.json_lines()[4]["data"]["key"], "***");
}

#[test]
fn an_ini_file_is_decrypted_as_sops_would_print_it() {
    let (s, key) = with_key(Scenario::offline("sops-ini"));
    let text = format!("top = 1\n[database]\npassword = {PLAIN}\nurl = `a;b`\npem = \"\"\"a\nb\"\"\"\n[empty]\n");
    key.encrypt(&s, "apps/web/login.ini", &text, "");
    s.write("apps/web/kustomization.yaml", "secretGenerator: [{name: login, files: [login.ini]}]\n");
    let expected = run(s.program("sops").args(["decrypt", "apps/web/login.ini"]).env("SOPS_AGE_KEY_FILE", &key.file));
    let secret = &key.trueup(&s, "render -o json --show-secrets").ok().json_lines()[0];
    assert_eq!(secret["data"]["login.ini"].as_str().unwrap().replace('\n', ""), base64_of(&expected.ok().stdout));
}

#[test]
fn a_generator_gets_each_format_as_sops_would_give_it() {
    let (s, key) = with_key(Scenario::offline("sops-generator"));
    key.encrypt(&s, "apps/web/login.env", &format!("pem=BEGIN\\n{PLAIN}\\nEND\n"), "");
    key.encrypt(&s, "apps/web/conf.enc", "z: 1\non: 2\n", "--input-type yaml --output-type yaml");
    key.encrypt(&s, "apps/web/blob", "some bytes", "");
    let generator = "secretGenerator: [{name: login, envs: [login.env], files: [conf.enc, blob]}]\n";
    s.write("apps/web/kustomization.yaml", generator);
    let expected = [format!("BEGIN\\n{PLAIN}\\nEND"), "z: 1\n\"on\": 2\n".into(), "some bytes".into()]
        .map(|text| base64_of(&text));
    let secret = &key.trueup(&s, "render -o json --show-secrets").ok().json_lines()[0];
    assert_eq!(secret["data"], json!({"pem": expected[0], "conf.enc": expected[1], "blob": expected[2]}));
    key.trueup(&s, "render").ok().never_says(PLAIN).never_says(&expected[0]);
}

#[test]
fn a_value_stays_masked_when_a_chart_folds_quotes_or_indents_it() {
    let (s, key) = with_key(Scenario::offline("sops-reflowed"));
    let values = json!({"conf": {"quoted": "!otter'swims", "long": "otter swims ".repeat(12) + "far", "lines": "a\npw=otter\n"}});
    key.encrypt(&s, "values.json", &values.to_string(), "");
    write_chart(&s, "charts/web", "1.0.0", &map_template(".Release.Name", "toYaml .Values.conf"));
    s.write_spec("web", "sources: [{chart: charts/web, valuesFiles: [values.json]}]");
    key.trueup(&s, "render").ok().says("quoted:").never_says("otter").never_says("swims");
}

#[test]
fn a_secret_that_has_lost_its_sops_block_is_refused_and_a_closing_comment_is_no_object() {
    let (s, key) = with_key(Scenario::offline("sops-lost-block"));
    let file = key.encrypt(&s, "apps/web/login.yaml", &format!("{}---\n# the end\n", secret(PLAIN)), ONLY_DATA);
    key.trueup(&s, "check").ok();
    fs::write(&file, fs::read_to_string(&file).unwrap().split("sops:").next().unwrap()).unwrap();
    key.trueup(&s, "check").exits(1).says("login.yaml").says("still encrypted");
}

#[test]
fn a_signal_leaves_no_decrypted_file_behind() {
    let (s, key) = with_key(Scenario::offline("sops-signal"));
    key.encrypt(&s, "apps/web/login.yaml", &secret(PLAIN), ONLY_DATA);
    s.write("apps/web/kustomization.yaml", "resources: [login.yaml]\n");
    let noted = s.dir.join("folder");
    let script = format!("echo \"$2\" >{}; while [ -d \"$2\" ] && [ -e {0} ]; do sleep 0.1; done", noted.display());
    let path = s.path_with_script("kustomize", &script);
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let mut check = s.background(s.command("check").env("SOPS_AGE_KEY_FILE", &key.file).env("PATH", &path));
        let folder = eventually("kustomize runs", || {
            let text = fs::read_to_string(&noted).unwrap_or_default();
            Some(PathBuf::from(text.trim())).filter(|folder| folder.exists()).ok_or_else(|| check.log())
        });
        check.signal(signal);
        assert_eq!((check.wait(), folder.exists()), (status, false));
    }
}

#[test]
fn a_merge_key_survives_encryption() {
    let (s, key) = with_key(Scenario::offline("sops-merge"));
    let spec = "spec:\n  base: &base {host: db, port: 1}\n  own:\n    <<: *base\n    port: 2\n";
    key.encrypt(
        &s,
        "apps/web/a.yaml",
        &format!("apiVersion: example.test/v1\nkind: Thing\nmetadata: {{name: a}}\n{spec}"),
        "",
    );
    let thing = &key.trueup(&s, "render -o json --show-secrets").ok().json_lines()[0];
    assert_eq!(thing["spec"]["own"], json!({"host": "db", "port": 2}));
}
