use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value;

use super::{GroupKind, Json};

pub const MASK: &str = "***";

/// Shorter secrets occur too often inside other text, so they are masked only where they stand alone.
const SHORTEST_SEARCHED: usize = 4;

/// The one place where secret values are hidden.
#[derive(Clone, Default)]
pub struct Masker {
    secrets: BTreeSet<String>,
    /// The secrets that a chart's `toYaml` or `indent` may reflow, without the characters that reflowing changes.
    squeezed: BTreeSet<String>,
    /// Some of the secrets could not be read, so no text is safe to show.
    is_incomplete: bool,
}

fn is_layout(character: char) -> bool {
    character.is_ascii_whitespace() || matches!(character, '\\' | '\'')
}

impl Masker {
    pub fn add(&mut self, secret: &str) {
        if secret.trim().is_empty() {
            return;
        }
        self.secrets.extend([secret.into(), secret.trim().into(), BASE64_STANDARD.encode(secret)]);
        // Logs are cut into lines, and messages quote with escapes.
        self.secrets.extend(secret.lines().map(str::trim).filter(|line| line.len() >= 8).map(String::from));
        let quoted = Value::from(secret).to_string();
        let quoted = &quoted[1..quoted.len() - 1];
        // A chart's toJson, urlquery and printing of numbers each give the secret another form.
        let as_go_json = quoted.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
        let in_query = url::form_urlencoded::byte_serialize(secret.as_bytes())
            .collect::<String>()
            .replace("%7E", "~")
            .replace('*', "%2A");
        let as_float = secret
            .parse::<u64>()
            .ok()
            .filter(|number| *number >= 1_000_000)
            .map(|number| format!("{:e}", number as f64));
        let as_float = as_float
            .as_ref()
            .and_then(|text| text.split_once('e'))
            .map(|(digits, exponent)| format!("{digits}e+{exponent:0>2}"));
        let reflowable = [secret, quoted].into_iter().filter(|form| form.contains(is_layout));
        self.squeezed.extend(reflowable.map(|form| form.replace(is_layout, "")).filter(|form| form.len() > 8));
        let escaped = [quoted.into(), secret.replace('\n', "\\n"), secret.replace('\'', "''")];
        self.secrets.extend(escaped.into_iter().chain([as_go_json, in_query]).chain(as_float));
    }

    pub fn hide_all(&mut self) {
        self.is_incomplete = true;
    }

    pub fn merge(&mut self, other: Self) {
        self.is_incomplete |= other.is_incomplete;
        self.secrets.extend(other.secrets);
        self.squeezed.extend(other.squeezed);
    }

    /// Adds the values of `object`, if it is a Secret.
    pub fn add_secret_data(&mut self, object: &Value) {
        if GroupKind::of(object).as_str() != "Secret" {
            return;
        }
        for encoded in object.members("/data").filter_map(|(_, value)| value.as_str()) {
            match decode(encoded).and_then(|bytes| String::from_utf8(bytes).ok()) {
                Some(text) => self.add(&text),
                None => self.add(encoded),
            }
        }
    }

    pub fn text(&self, text: &str) -> String {
        if self.is_incomplete {
            return "not shown, as the record of the secrets to mask is lost".into();
        }
        // All matches are marked before any is replaced, so that overlapping secrets are hidden.
        let mut hidden = vec![false; text.len()];
        for secret in self.secrets.iter().filter(|secret| secret.len() >= SHORTEST_SEARCHED) {
            for (start, _) in text.match_indices(secret.as_str()) {
                hidden[start..start + secret.len()].fill(true);
            }
        }
        self.mark_reflowed(text, &mut hidden);
        let mut shown = String::with_capacity(text.len());
        for (index, character) in text.char_indices() {
            match (hidden[index], index > 0 && hidden[index - 1]) {
                (false, _) => shown.push(character),
                (true, false) => shown.push_str(MASK),
                (true, true) => {}
            }
        }
        shown
    }

    fn mark_reflowed(&self, text: &str, hidden: &mut [bool]) {
        if self.squeezed.is_empty() || !text.contains('\n') {
            return;
        }
        let squeezed = text.replace(is_layout, "");
        let offsets: Vec<usize> = (0..text.len()).filter(|at| !is_layout(text.as_bytes()[*at].into())).collect();
        for secret in self.squeezed.iter().filter(|secret| secret.len() <= squeezed.len()) {
            for (start, _) in squeezed.match_indices(secret) {
                hidden[offsets[start]..=offsets[start + secret.len() - 1]].fill(true);
            }
        }
    }

    /// Masks the secrets in a manifest's values, except in the fields that identify the object.
    pub fn object(&self, object: &mut Value) {
        if self.secrets.is_empty() {
            return;
        }
        for (_, value) in object
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !["apiVersion", "kind"].contains(&key.as_str()))
        {
            self.value(value);
        }
    }

    fn value(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(map) => map.values_mut().for_each(|member| self.value(member)),
            Value::String(text) if self.secrets.contains(text) || self.is_encoded_in(text) => *text = MASK.into(),
            Value::String(text) => *text = self.text(text),
            Value::Number(number) if self.secrets.contains(&number.to_string()) => *value = MASK.into(),
            _ => {}
        }
    }

    fn is_encoded_in(&self, text: &str) -> bool {
        let runs = text.split(|character: char| !character.is_ascii_alphanumeric() && !"+/".contains(character));
        [text].into_iter().chain(runs.filter(|run| run.len() >= 8)).filter_map(decode).any(|decoded| {
            let decoded = String::from_utf8_lossy(&decoded);
            self.text(&decoded) != decoded
        })
    }
}

/// Kustomize wraps long base64 over several lines.
fn decode(encoded: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD_NO_PAD.decode(encoded.split_whitespace().collect::<String>().trim_end_matches('=')).ok()
}

impl std::fmt::Debug for Masker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

impl<'a> FromIterator<&'a String> for Masker {
    fn from_iter<T: IntoIterator<Item = &'a String>>(secrets: T) -> Self {
        let mut masker = Self::default();
        secrets.into_iter().for_each(|secret| masker.add(secret));
        masker
    }
}
