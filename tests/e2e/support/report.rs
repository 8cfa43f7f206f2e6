use super::{Run, Value};

/// What `sync -o json` or `status -o json` printed.
pub struct Report {
    pub run: Run,
    pub json: Value,
}

impl Report {
    #[track_caller]
    pub fn of(run: Run) -> Self {
        Self { json: run.json(), run }
    }

    /// The app's entry, or null.
    pub fn app(&self, name: &str) -> &Value {
        self.json["apps"].as_array().unwrap().iter().find(|app| app["name"] == name).unwrap_or(&Value::Null)
    }

    /// `Healthy`, or state and reason such as `Blocked/UnknownKind`.
    pub fn verdict(&self, name: &str) -> String {
        let app = self.app(name);
        [&app["state"], &app["reason"]].iter().filter_map(|word| word.as_str()).collect::<Vec<_>>().join("/")
    }

    pub fn has_held_change(&self) -> bool {
        self.json["apps"].as_array().unwrap().iter().any(|app| !app["held"].is_null())
    }

    #[track_caller]
    pub fn all_healthy(self) -> Self {
        let apps = self.json["apps"].as_array().unwrap();
        assert!(apps.iter().all(|app| app["state"] == "Healthy") && self.run.code == 0, "{}", self.run.text());
        self
    }

    #[track_caller]
    pub fn has(self, name: &str, verdict: &str) -> Self {
        assert_eq!(self.verdict(name), verdict, "{}", self.run.text());
        self
    }

    /// The app's object, message, evidence, hint or notes contain `words`.
    #[track_caller]
    pub fn tells(self, name: &str, words: &str) -> Self {
        assert!(self.story(name).contains(words), "no {words:?} in:\n{:#}", self.app(name));
        self
    }

    pub fn story(&self, name: &str) -> String {
        let parts = ["object", "message", "evidence", "changed", "hint", "notes"].map(|key| &self.app(name)[key]);
        let lines = parts.into_iter().flat_map(|part| part.as_array().map_or(vec![part], |list| list.iter().collect()));
        lines.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
    }

    /// Why `object` (`Kind/namespace/name`) has not been deleted.
    pub fn kept(&self, object: &str) -> Option<&str> {
        self.json["kept"].as_array()?.iter().find(|kept| kept["object"] == object)?["reason"].as_str()
    }
}
