//! Every name that the last release offered is still there: commands, flags, keys, JSON fields, routes and metrics.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;

use crate::support::charts::{demo_repository, demo_spec, publish_chart};
use crate::support::fixtures::*;
use crate::support::serving::{Serving, get, post};
use crate::support::shapes::{await_field, claim, create_lazy_class};
use crate::support::*;

type Names = BTreeSet<String>;

fn lost(released: &Names, new: &Names) -> Result<(), String> {
    let lost: Vec<_> = released.difference(new).collect();
    if lost.is_empty() { Ok(()) } else { Err(format!("{lost:#?}")) }
}

#[track_caller]
fn assert_none_lost(what: &str, released: &Names, new: &Names) {
    assert!(!released.is_empty(), "the release shows nothing for {what}");
    if let Err(lost) = lost(released, new) {
        panic!("{what} has lost {lost}");
    }
}

/// The first group of each match.
fn matches(pattern: &str, text: &str) -> Names {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The path of each key that a schema allows, and of each word that it lists. Names of definitions do not count.
fn schema_keys(root: &Value, schema: &Value, path: &str) -> Names {
    let mut keys = Names::from([path.to_owned()]);
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let referred = schema["$ref"].as_str().map(|reference| root.pointer(&reference[1..]).unwrap());
    for alternative in ["anyOf", "oneOf", "allOf"].into_iter().flat_map(list).chain(referred) {
        keys.extend(schema_keys(root, alternative, path));
    }
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        keys.extend(schema_keys(root, property, &format!("{path}.{key}")));
    }
    for element in [&schema["items"], &schema["additionalProperties"]].into_iter().filter(|it| it.is_object()) {
        keys.extend(schema_keys(root, element, &format!("{path}[]")));
    }
    keys.extend(list("enum").chain(schema.get("const")).map(|word| format!("{path} = {word}")));
    keys
}

/// The path and type of each field, and the value of those that hold a name.
fn json_fields(value: &Value, path: &str) -> Names {
    let holds_a_name = [".state", ".reason", ".action", ".health", ".duty"].iter().any(|key| path.ends_with(key));
    let mut fields = Names::from([path.to_owned()]);
    match value {
        Value::Null => {}
        Value::String(name) if holds_a_name => fields.extend([format!("{path} = {name}")]),
        Value::String(_) => fields.extend([format!("{path}: string")]),
        Value::Number(_) => fields.extend([format!("{path}: number")]),
        Value::Bool(_) => fields.extend([format!("{path}: boolean")]),
        Value::Array(list) => fields.extend(list.iter().flat_map(|it| json_fields(it, &format!("{path}[]")))),
        Value::Object(map) => fields.extend(map.iter().flat_map(|(key, it)| json_fields(it, &format!("{path}.{key}")))),
    }
    fields
}

/// Of every JSON document in `text`.
fn printed_fields(text: &str) -> Names {
    serde_json::Deserializer::from_str(text).into_iter().flat_map(|value| json_fields(&value.unwrap(), "")).collect()
}

/// Runs the command with each binary. `undo` comes after each, so that both start alike.
#[track_caller]
fn assert_same_json(s: &Scenario, words: &str, undo: impl Fn()) {
    let words = format!("{words} -o json");
    let released = s.released(&words);
    undo();
    let new = s.trueup(&words);
    undo();
    assert_eq!(new.code, released.code, "{words}:\n{}\nThe release says:\n{}", new.text(), released.text());
    assert_none_lost(&words, &printed_fields(&released.stdout), &printed_fields(&new.stdout));
}

#[test]
fn every_released_command_and_flag_is_still_accepted() {
    let s = Scenario::offline("names-flags");
    let overview = s.released("--help").ok().stdout;
    let commands = matches(r"(?m)^  ([a-z]+)  ", &overview);
    assert!(commands.contains("sync") && commands.contains("completions"), "{commands:?}");
    let pattern = Regex::new(r"(?m)^ +(?:(-\w), )?(--[a-z-]+)( <)?").unwrap();
    for command in commands.iter().map(String::as_str).filter(|it| *it != "help").chain([""]) {
        let help = s.released(&format!("{command} --help")).ok().stdout;
        let flags: Vec<_> = pattern.captures_iter(&help).collect();
        assert!(flags.len() > 5, "{help}");
        for found in flags {
            // The parser stops at `--help`, but only after it has accepted all that comes before.
            let value = found.get(3).map_or("", |_| sample_value(&found[2]));
            for flag in [found.get(1), found.get(2)].into_iter().flatten() {
                s.trueup(&format!("{command} {} {value} --help", flag.as_str())).ok();
            }
        }
    }
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        s.trueup(&format!("completions {shell}")).ok();
    }
}

fn sample_value(flag: &str) -> &'static str {
    match flag {
        "--output" | "--log-format" => "json",
        "--timeout" | "--poll" => "1m",
        "--listen" | "--page" => "127.0.0.1:0",
        "--kube-version" => "1.34",
        _ => "name",
    }
}

#[test]
fn every_key_of_the_released_schemas_still_exists() {
    let s = Scenario::offline("names-schemas");
    for words in ["schema", "schema app", "schema cluster", "schema repository", "schema config"] {
        let [released, new] = [s.released(words), s.trueup(words)].map(|run| run.ok().json());
        let keys = schema_keys(&released, &released, "");
        assert!(keys.len() > 5, "{keys:?}");
        assert_none_lost(words, &keys, &schema_keys(&new, &new, ""));
    }
}

#[test]
fn commands_print_the_released_json_fields_and_exit_alike() {
    let s = Scenario::new("names-json");
    create_lazy_class(&s);
    let charts = demo_repository(&s, &["1.0.0"]);
    s.write_spec("pinned", &format!("{}\nneeds: [web]", demo_spec(&charts, "1.x")));
    s.app("web", &[config_map("settings", "one"), config_map("dropped", "one"), claim("data", &s.ns)]);
    s.app("failing", &[config_map("failing", "one")]);
    s.released("lock").ok();
    s.released_sync().all_healthy();
    let sync = format!("sync {} --timeout 120s", s.url());
    for words in ["status", "diff", "prune", "check", &sync] {
        assert_same_json(&s, words, || ());
    }

    s.app("web", &[config_map("settings", "two"), config_map("added", "one")]);
    s.app("failing", &[job("failing", "echo no such table; false")]);
    assert_same_json(&s, "diff", || ());
    s.released_sync().has("web", "Healthy").has("failing", "Degraded/JobFailed");
    for words in ["status", "status web", "status pinned", "history web", "history pinned", "prune", "graph", "render"]
    {
        assert_same_json(&s, words, || ());
    }
    for words in ["suspend web", "rollback web", "resume web"] {
        assert_same_json(&s, words, || {
            s.released("resume web").ok();
            s.released_sync();
        });
    }
    publish_chart(&s, "demo", &["1.1.0"]);
    assert_same_json(&s, "update", || drop(s.git("checkout trueup.lock")));
    assert_same_json(&s, "vendor", || s.remove("vendor"));

    s.write_spec("faulty", "timeuot: 1m");
    s.commit();
    for words in ["check", "diff", "diff --base HEAD~1", "health apps/failing/app.yaml", &sync, "status faulty"] {
        assert_same_json(&s, words, || ());
    }
    for words in ["status absent", "history absent", "rollback pinned", "forget web", "sync absent", "sync --absent"] {
        assert_eq!([s.released(words).code, s.trueup(words).code], [2, 2], "{words}");
    }
}

/// Starts a daemon, and gives each of its metrics something to count.
fn exercised_daemon(s: &Scenario, command: impl FnOnce(&str) -> Command, value: &str) -> Serving {
    let config = format!("webhookSecretFile: {}", s.write("../webhook", "secret").display());
    let serving = Serving::start_with(s, command(&format!("run {} --poll 300ms", s.url())), &config);
    let healthy = r#"trueup_app_state{cluster="default",app="web",state="Healthy",reason=""} 1"#;
    serving.await_metric(healthy);
    s.app("web", &[config_map("settings", value)]);
    s.await_healthy(&s.commit());
    until("a commit is timed", || get(&serving.operations, "/metrics").body.contains("push_to_healthy_seconds_count{"));
    s.kubectl("delete configmap/settings --wait=false");
    await_field(s, "configmap/settings", "/data/key", value);
    serving.await_metric(r#"trueup_drift_repairs_total{cluster="default"} 1"#);
    serving.await_metric(healthy);
    serving
}

/// Each route with its status, the fields of those that give JSON, and each metric with its type and labels.
fn served_names(serving: &Serving) -> Names {
    let (operations, page) = (&serving.operations, &serving.page);
    let mut names = Names::new();
    for token in ["secret", "wrong"] {
        let status = post(operations, "/webhook", &[format!("X-Gitlab-Token: {token}")], "{}").status;
        names.insert(format!("/webhook with the {token} token: {status}"));
    }
    for path in ["/metrics", "/healthz", "/readyz"] {
        names.insert(format!("{path}: {}", get(operations, path).status));
    }
    for query in ["", "?cluster=default", "?cluster=default&app=web", "?cluster=absent", "?q=web", "?state=Healthy"] {
        let (view, api) = (get(page, &format!("/{query}")), get(page, &format!("/api/status{query}")));
        names.extend([format!("/{query}: {}", view.status), format!("/api/status{query}: {}", api.status)]);
        names.extend(printed_fields(&api.body).iter().map(|field| format!("/api/status{query} {field}")));
    }
    let metrics = get(operations, "/metrics").body;
    names.extend(matches(r"(?m)^# TYPE (.*)", &metrics));
    for sample in Regex::new(r"(?m)^(\w+)(.*)").unwrap().captures_iter(&metrics) {
        names.insert(sample[1].to_owned());
        names.extend(matches(r#"(\w+)=""#, &sample[2]).iter().map(|label| format!("{} by {label}", &sample[1])));
    }
    names
}

#[test]
fn the_daemon_serves_the_released_routes_and_metrics() {
    let s = Scenario::new("names-served");
    s.app("web", &[config_map("settings", "one")]);
    s.commit();
    let serving = exercised_daemon(&s, |words| s.released_command(words), "two");
    let released = eventually("the release is at rest", || {
        let names = served_names(&serving);
        if names.iter().any(|name| name.ends_with("= Progressing")) { Err(format!("{names:#?}")) } else { Ok(names) }
    });
    assert!(released.contains("trueup_app_state by reason"), "{released:#?}");
    serving.daemon.stop();

    let serving = exercised_daemon(&s, |words| s.command(words), "three");
    eventually("all that the release served is served", || lost(&released, &served_names(&serving)));
}
