//! CEL rules: an app's own, and the built-in ones in `rules.yaml`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use cel::{Context, Env, Program};
use serde::Deserialize;
use serde_json::Value;

use super::general;
use super::silence::StatusHint;
use super::verdict::Verdict;
use crate::manifest::{GroupKind, Json};
use crate::spec::{HealthRule, read_file};
use crate::status::Health;

/// The first expression that is true decides. If none is true and the rule has `healthy`, the object is Progressing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuiltinRule {
    /// `Kind.group`, or `*.suffix` for every kind in the groups that end so.
    kinds: Vec<String>,
    suspended: Option<String>,
    failed: Option<String>,
    progressing: Option<String>,
    healthy: Option<String>,
    #[serde(skip)]
    programs: OnceLock<Vec<(Health, Program)>>,
}

impl BuiltinRule {
    pub fn sources(&self) -> impl Iterator<Item = (Health, &String)> {
        let tests = [
            (Health::Suspended, &self.suspended),
            (Health::Failed, &self.failed),
            (Health::Progressing, &self.progressing),
            (Health::Healthy, &self.healthy),
        ];
        tests.into_iter().filter_map(|(health, source)| Some((health, source.as_ref()?)))
    }

    fn programs(&self) -> &[(Health, Program)] {
        let compile = |(health, source): (Health, &String)| Some((health, HealthRule::compile(source).ok()?));
        self.programs.get_or_init(|| self.sources().filter_map(compile).collect())
    }

    fn covers(&self, kind: &GroupKind) -> bool {
        let kind = kind.as_str();
        self.kinds.iter().any(|name| name.strip_prefix('*').map_or(name == kind, |suffix| kind.ends_with(suffix)))
    }
}

pub static BUILTIN_RULES: LazyLock<Vec<BuiltinRule>> =
    LazyLock::new(|| read_file("rules.yaml", include_str!("rules.yaml")).unwrap_or_default());

fn scope(object: &Value) -> Context<'static, 'static> {
    static STANDARD: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));
    let mut context = Context::with_env(STANDARD.clone());
    context.add_variable_from_value("self", to_cel(object));
    context
}

/// Whole numbers become CEL's signed integers, as they do in Kubernetes.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(boolean) => (*boolean).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), cel::Value::from)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(map) => {
            map.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn evaluate(program: &Program, scope: &Context) -> Result<bool, String> {
    match program.execute(scope) {
        Ok(cel::Value::Bool(holds)) => Ok(holds),
        Ok(_) => Err("it does not give a boolean".into()),
        Err(error) => Err(error.to_string()),
    }
}

/// A message from the general signals, because a CEL rule gives a verdict but no message.
fn explanation(object: &Value) -> Option<String> {
    let verdict = general::judge(object, StatusHint::Expected);
    (!matches!(verdict.health, Health::Healthy | Health::Unknown)).then_some(verdict.message)
}

pub fn by_app_rule(object: &Value, rule: &HealthRule) -> Verdict {
    let scope = scope(object);
    let test = |source: &String| evaluate(&HealthRule::compile(source)?, &scope);
    let detail = || explanation(object).map_or_else(String::new, |text| format!("; {text}"));
    if let Some(failed) = rule.failed.as_ref().filter(|source| test(source) == Ok(true)) {
        return Verdict::failed(format!("`{failed}` is true{}", detail()));
    }
    match test(&rule.healthy) {
        Ok(true) => Verdict::healthy(),
        Ok(false) => Verdict::progressing(format!("`{}` is not true yet{}", rule.healthy, detail())),
        Err(why) => Verdict::progressing(format!("`{}` has no answer yet ({why}){}", rule.healthy, detail())),
    }
}

/// Gives None if no built-in rule decides, and the general signals are then used.
pub fn by_builtin_rule(object: &Value, kind: &GroupKind) -> Option<Verdict> {
    let rule = BUILTIN_RULES.iter().find(|rule| rule.covers(kind))?;
    let mut scope = scope(object);
    let conditions = object.list("/status/conditions");
    let by_type = |field: &str| conditions.iter().map(|it| (it.text("/type"), it.text(field))).collect::<Value>();
    scope.add_variable_from_value("is", to_cel(&by_type("/status")));
    scope.add_variable_from_value("why", to_cel(&by_type("/reason")));
    let decided = rule.programs().iter().find(|(_, program)| evaluate(program, &scope) == Ok(true));
    let health = decided.map(|(health, _)| *health).or(rule.healthy.as_ref().map(|_| Health::Progressing))?;
    if let Some(stale) = general::staleness(object).filter(|_| health != Health::Suspended) {
        return Some(stale);
    }
    Some(match health {
        Health::Healthy => Verdict::healthy(),
        Health::Suspended => Verdict::new(health, "it is paused"),
        _ => Verdict::new(
            health,
            explanation(object).unwrap_or_else(|| "its controller has not reported it ready".into()),
        ),
    })
}
