//! Two lab clusters that follow one repository.

use std::net::TcpListener;
use std::sync::{Arc, Mutex, Weak};

use super::{Background, Lab, Scenario, Value, eventually, json};

/// Up only while some test uses it.
fn second_lab() -> Arc<Lab> {
    static LAB: Mutex<Weak<Lab>> = Mutex::new(Weak::new());
    let mut slot = LAB.lock().unwrap();
    let lab = slot.upgrade().unwrap_or_else(|| Lab::start(&[]));
    *slot = Arc::downgrade(&lab);
    lab
}

/// Two clusters. The repository, the test and its daemons are staging's, and reach prod by a forwarder.
pub struct Fleet {
    pub staging: Scenario,
    pub prod: Scenario,
    /// Entries for the configuration's `clusters`.
    pub staging_entry: Value,
    pub prod_entry: Value,
}

impl Fleet {
    pub fn new(name: &str, prod_file: &str) -> Self {
        let prod = Scenario::on(name, second_lab());
        let staging = Scenario::new(name);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let kubeconfig = prod.kubeconfig_at(&listener.local_addr().unwrap().to_string());
        prod.forward_api(listener);
        staging.write("clusters/staging.yaml", "apps: ['*']\n");
        staging.write("clusters/prod.yaml", prod_file);
        let staging_entry = json!({"name": "staging", "kubeconfig": staging.dir.join("kubeconfig")});
        Self { staging, prod, staging_entry, prod_entry: json!({"name": "prod", "kubeconfig": kubeconfig}) }
    }

    pub fn both(&self) -> Value {
        config(&self.staging, json!([self.staging_entry, self.prod_entry]))
    }

    pub fn on_prod<T>(&self, look: impl FnOnce(&Scenario) -> T) -> T {
        self.prod.lab().enter();
        let seen = look(&self.prod);
        self.staging.lab().enter();
        seen
    }

    /// Waits until a line of prod's notes has `words` and names staging.
    #[track_caller]
    pub fn await_prod_note(&self, flag: &str, words: &str) {
        eventually(&format!("prod says {words:?}"), || {
            let status = self.staging.trueup(&format!("status -o json --cluster prod {flag}"));
            let report: Value = serde_json::from_str(&status.stdout).unwrap_or_default();
            let mut notes = report["notes"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if notes.any(|note| note.contains(words) && note.contains("staging")) { Ok(()) } else { Err(status.text()) }
        });
    }

    #[track_caller]
    pub fn await_both(&self, commit: &str) {
        assert_eq!(self.staging.await_healthy(commit).json["cluster"], "staging");
        assert_eq!(self.on_prod(|prod| prod.await_healthy(commit)).json["cluster"], "prod");
    }

    /// The machine and process that drive staging and prod. Empty where there is none.
    pub fn drivers(&self) -> [String; 2] {
        let driver = |s: &Scenario| {
            let lease = s.get(&format!("lease/trueup -n {}", s.state_ns));
            let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
            holder.rsplit_once('/').map_or("", |(process, _)| process).to_owned()
        };
        [driver(&self.staging), self.on_prod(driver)]
    }
}

pub fn config(s: &Scenario, clusters: Value) -> Value {
    json!({"repo": {"url": s.url(), "poll": "300ms"}, "clusters": clusters})
}

/// Gives the daemon, and the flag that names its configuration.
pub fn start(s: &Scenario, config: &Value) -> (Background, String) {
    let flag = s.config_flag(&format!("{config:#}"));
    (s.background(&mut s.command(&format!("run {flag}"))), flag)
}
