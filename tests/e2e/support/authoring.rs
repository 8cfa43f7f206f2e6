//! Writing specs, and reading what trueup makes of them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::{Run, Scenario, Value};

impl Scenario {
    /// Writes `apps/NAME.yaml`.
    pub fn write_spec(&self, name: &str, yaml: &str) {
        self.write(&format!("apps/{name}.yaml"), format!("{yaml}\n"));
    }

    /// Writes a configuration file outside the repository, and gives the flag that names it.
    pub fn config_flag(&self, yaml: &str) -> String {
        format!("--config {}", self.write("../config.yaml", format!("{yaml}\n")).display())
    }

    /// A [`Scenario::config_flag`] that holds one user name and password for `host`.
    pub fn login_flag(&self, host: &str, username: &str, password: &str) -> String {
        let file = self.write("../password", format!("{password}\n"));
        let entry = format!("{{host: '{host}', username: {username}, passwordFile: {}}}", file.display());
        self.config_flag(&format!("credentials: [{entry}]"))
    }

    /// Makes a folder of `examples/` the repository.
    pub fn copy_example(&self, name: &str) {
        self.copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name), ".");
    }

    pub fn replace(&self, path: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.repo.join(path)).unwrap();
        assert!(text.contains(old), "{path} lacks {old}");
        self.write(path, text.replace(old, new));
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        let path = self.repo.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(target, path).unwrap();
    }

    pub fn lock_text(&self) -> String {
        fs::read_to_string(self.repo.join("trueup.lock")).unwrap()
    }

    /// What a `render` that succeeds prints.
    #[track_caller]
    pub fn rendered_objects(&self, flags: &str) -> Vec<Value> {
        self.trueup(&format!("render -o json {flags}")).ok().json_lines()
    }

    /// The [`Run::keys`] of a `render` that succeeds.
    #[track_caller]
    pub fn rendered_keys(&self, flags: &str) -> Vec<String> {
        self.trueup(&format!("render -o json {flags}")).ok().keys()
    }

    /// Expects `check` to fault `app` for `reason`, and gives the fault's words alone.
    #[track_caller]
    pub fn check_fault(&self, app: &str, reason: &str) -> Run {
        let run = self.trueup("check -o json").exits(1);
        let json = run.json();
        let found = json["faults"].as_array().unwrap().iter().find(|fault| fault["app"] == app);
        let fault = found.unwrap_or_else(|| panic!("{app} has no fault in:\n{}", run.text()));
        assert_eq!(fault["reason"], reason, "{fault:#}");
        let evidence = fault["evidence"].as_array().into_iter().flatten();
        let lines = [&fault["message"], &fault["hint"]].into_iter().chain(evidence).filter_map(Value::as_str);
        Run { code: run.code, stdout: lines.collect::<Vec<_>>().join("\n"), stderr: String::new() }
    }

    /// `data.key` of a live ConfigMap; null if there is none.
    #[track_caller]
    pub fn live_key(&self, name: &str) -> Value {
        self.get(&format!("configmap/{name}"))["data"]["key"].clone()
    }

    /// Writes a shell script called `name`, and gives a `PATH` on which it comes first.
    pub fn path_with_script(&self, name: &str, script: &str) -> String {
        let file = self.write(&format!("../bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
        format!("{}:{}", self.dir.join("bin").display(), std::env::var("PATH").unwrap())
    }
}

impl Run {
    /// The ConfigMaps that `render -o json` printed, as `NAME=data.key`, sorted.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let maps = self.json_lines().into_iter().filter(|object| object["kind"] == "ConfigMap");
        let mut keys: Vec<_> =
            maps.map(|map| format!("{}={}", text(&map["metadata"]["name"]), text(&map["data"]["key"]))).collect();
        keys.sort();
        keys
    }
}

/// Every regular file under `root`.
pub fn files_under(root: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let kind = entry.file_type().unwrap();
        if kind.is_dir() {
            files.extend(files_under(&entry.path()));
        } else if kind.is_file() {
            files.push(entry.path());
        }
    }
    files
}

/// Where a program is installed.
pub fn locate(name: &str) -> PathBuf {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed"))
}
