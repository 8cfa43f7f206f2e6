//! An ApplicationSet's templates. Helm runs those in Go's notation, as it has the same functions.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};
use trueup_core::manifest::Json;

use crate::import::survey::Survey;
use crate::import::values::{map_strings, text_of};

static TAGS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{(.*?)\}\}").expect("it is valid"));
/// A string, or one of the functions that Argo CD adds.
static OWN_FUNCTIONS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""[^"]*"|[.$]\w+|\b(normalize|slugify)\b"#).expect("it is valid"));
const DEFINITIONS: &str = r#"
{{- define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}
{{- define "slugify" }}{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trimAll "-" | trunc 50 | trimAll "-" }}{{ end }}
"#;

#[derive(Clone, Copy)]
pub struct Engine<'a> {
    pub survey: &'a Survey,
    pub is_go: bool,
}

/// The leaves by their dotted names, as the older notation has them.
pub fn flatten(value: &Value) -> Value {
    fn visit(value: &Value, name: String, flat: &mut Value) {
        let dotted = |key: &str| if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") };
        match value {
            Value::Object(map) => map.iter().for_each(|(key, member)| visit(member, dotted(key), flat)),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| visit(item, dotted(&index.to_string()), flat))
            }
            leaf => flat[name] = text_of(leaf).into(),
        }
    }
    let mut flat = json!({});
    visit(value, String::new(), &mut flat);
    flat
}

pub fn normalize(name: &str) -> String {
    name.to_lowercase()
        .replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "-")
        .trim_matches(['-', '.'])
        .into()
}

fn for_helm(field: &str) -> String {
    let included = |word: &Captures| {
        word.get(1).map_or_else(|| word[0].to_owned(), |name| format!("include \"{}\"", name.as_str()))
    };
    TAGS.replace_all(field, |tag: &Captures| OWN_FUNCTIONS.replace_all(&tag[0], included).into_owned()).into()
}

impl Engine<'_> {
    /// The template, once for each set of parameters.
    pub fn render(self, template: &Value, parameters: &[&Value]) -> Result<Vec<Value>, String> {
        let mut fields = Vec::new();
        map_strings(template, &mut |text| {
            fields.extend(text.contains("{{").then(|| text.to_owned()));
            Value::Null
        });
        let filled = match self.is_go && !fields.is_empty() && !parameters.is_empty() {
            true => self.run_helm(&fields, parameters)?,
            false => parameters.iter().map(|it| fields.iter().map(|field| fill(field, it)).collect()).collect(),
        };
        let rendered = |texts: &Value| {
            map_strings(template, &mut |text| {
                fields.iter().position(|it| it == text).map_or_else(|| text.into(), |at| texts[at].clone())
            })
        };
        Ok(filled.iter().map(rendered).collect())
    }

    fn run_helm(self, fields: &[String], parameters: &[&Value]) -> Result<Vec<Value>, String> {
        let mut template = DEFINITIONS.to_owned();
        template.extend(
            fields
                .iter()
                .enumerate()
                .map(|(at, field)| format!("{{{{- define \"{at}\" }}}}{}{{{{ end }}}}\n", for_helm(field))),
        );
        template +=
            "\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: fields}\nfilled:\n{{- range .Values.items }}\n-";
        template.extend(
            (0..fields.len())
                .map(|at| format!("\n  - {{{{ include \"{at}\" . | replace \"<no value>\" \"\" | toJson }}}}")),
        );
        template += "\n{{- end }}\n";
        let objects = self.survey.run_template(template, &json!({"items": parameters}));
        let objects = objects.map_err(|problem| {
            format!("its template cannot be run: {}", problem.evidence.last().unwrap_or(&problem.message).trim())
        })?;
        Ok(objects.iter().flat_map(|object| object.list("/filled")).cloned().collect())
    }
}

/// A tag that names no parameter stays.
fn fill(field: &str, parameters: &Value) -> Value {
    TAGS.replace_all(field, |tag: &Captures| parameters.get(tag[1].trim()).map_or_else(|| tag[0].to_owned(), text_of))
        .into()
}
