use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::convert::{is_false, list, stored_enum};
use super::gates::Gates;
use super::generated::Generated;
use super::id::Kind;
use crate::spec;

#[derive(Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    namespace: String,
    service_account: Option<String>,
    needs: Vec<Arc<str>>,
    provides: Vec<Kind>,
    requires: Requires,
    expect: Vec<Expected>,
    health: Vec<HealthRule>,
    ignore: Vec<Ignore>,
    timeout: Duration,
    settle: Duration,
    on_failure: OnFailure,
    recreate: Vec<String>,
    prune: bool,
    drift: Drift,
    suspend: bool,
    #[serde(skip_serializing_if = "is_false")]
    disposable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    generated: Option<Generated>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gates: Option<Gates>,
}

impl From<&spec::Settings> for Settings {
    fn from(settings: &spec::Settings) -> Self {
        let spec::Settings {
            namespace,
            service_account,
            needs,
            provides,
            requires,
            expect,
            health,
            ignore,
            timeout,
            settle,
            on_failure,
            recreate,
            prune,
            drift,
            suspend,
            disposable,
            generated,
            gates,
            inherits_prune: _,
        } = settings;
        Self {
            namespace: namespace.clone(),
            service_account: service_account.clone(),
            needs: needs.clone(),
            provides: list(provides),
            requires: requires.into(),
            expect: list(expect),
            health: list(health),
            ignore: list(ignore),
            timeout: *timeout,
            settle: *settle,
            on_failure: (*on_failure).into(),
            recreate: recreate.clone(),
            prune: *prune,
            drift: (*drift).into(),
            suspend: *suspend,
            disposable: *disposable,
            generated: generated.as_deref().map(Into::into),
            gates: (!gates.is_empty()).then(|| gates.into()),
        }
    }
}

impl From<Settings> for spec::Settings {
    fn from(settings: Settings) -> Self {
        let Settings {
            namespace,
            service_account,
            needs,
            provides,
            requires,
            expect,
            health,
            ignore,
            timeout,
            settle,
            on_failure,
            recreate,
            prune,
            drift,
            suspend,
            disposable,
            generated,
            gates,
        } = settings;
        Self {
            namespace,
            service_account,
            needs: list(needs),
            provides: list(provides),
            requires: requires.into(),
            expect: list(expect),
            health: list(health),
            ignore: list(ignore),
            timeout,
            settle,
            on_failure: on_failure.into(),
            recreate: list(recreate),
            prune,
            drift: drift.into(),
            suspend,
            disposable,
            generated: generated.map(|it| Box::new(it.into())),
            gates: gates.map(Into::into).unwrap_or_default(),
            inherits_prune: false,
        }
    }
}

/// What a missing key means in format 1, whatever the defaults of a spec become.
impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            service_account: None,
            needs: Vec::new(),
            provides: Vec::new(),
            requires: Requires::default(),
            expect: Vec::new(),
            health: Vec::new(),
            ignore: Vec::new(),
            timeout: Duration::from_secs(300),
            settle: Duration::from_secs(5),
            on_failure: OnFailure::Hold,
            recreate: Vec::new(),
            prune: true,
            drift: Drift::Repair,
            suspend: false,
            disposable: false,
            generated: None,
            gates: None,
        }
    }
}

stored_enum! {
    #[serde(rename_all = "lowercase")]
    OnFailure for spec::OnFailure { Hold, Rollback }
}

stored_enum! {
    #[serde(rename_all = "lowercase")]
    Drift for spec::Drift { Repair, Report }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Requires {
    kubernetes: Option<String>,
    distribution: Vec<String>,
    apis: Vec<String>,
}

impl From<&spec::Requires> for Requires {
    fn from(requires: &spec::Requires) -> Self {
        let spec::Requires { kubernetes, distribution, apis } = requires;
        Self { kubernetes: kubernetes.clone(), distribution: distribution.clone(), apis: apis.clone() }
    }
}

impl From<Requires> for spec::Requires {
    fn from(requires: Requires) -> Self {
        let Requires { kubernetes, distribution, apis } = requires;
        Self { kubernetes, distribution: list(distribution), apis: list(apis) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HealthRule {
    kind: String,
    healthy: String,
    failed: Option<String>,
}

impl From<&spec::HealthRule> for HealthRule {
    fn from(rule: &spec::HealthRule) -> Self {
        let spec::HealthRule { kind, healthy, failed } = rule;
        Self { kind: kind.clone(), healthy: healthy.clone(), failed: failed.clone() }
    }
}

impl From<HealthRule> for spec::HealthRule {
    fn from(rule: HealthRule) -> Self {
        let HealthRule { kind, healthy, failed } = rule;
        Self { kind, healthy, failed }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ignore {
    kind: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    paths: Vec<String>,
}

impl From<&spec::Ignore> for Ignore {
    fn from(rule: &spec::Ignore) -> Self {
        let spec::Ignore { kind, name, namespace, paths } = rule;
        Self { kind: kind.clone(), name: name.clone(), namespace: namespace.clone(), paths: paths.clone() }
    }
}

impl From<Ignore> for spec::Ignore {
    fn from(rule: Ignore) -> Self {
        let Ignore { kind, name, namespace, paths } = rule;
        Self { kind, name, namespace, paths: list(paths) }
    }
}

/// An expected object, stored as `KIND/NAME` or `KIND/NAMESPACE/NAME`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Expected {
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl From<&spec::Expected> for Expected {
    fn from(expected: &spec::Expected) -> Self {
        let spec::Expected { kind, namespace, name } = expected;
        Self { kind: kind.clone(), namespace: namespace.clone(), name: name.clone() }
    }
}

impl From<Expected> for spec::Expected {
    fn from(expected: Expected) -> Self {
        let Expected { kind, namespace, name } = expected;
        Self { kind, namespace, name }
    }
}

impl Serialize for Expected {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { kind, namespace, name } = self;
        match namespace {
            Some(namespace) => serializer.collect_str(&format_args!("{kind}/{namespace}/{name}")),
            None => serializer.collect_str(&format_args!("{kind}/{name}")),
        }
    }
}

impl TryFrom<String> for Expected {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => Ok(Self { kind: kind.into(), namespace: None, name: name.into() }),
            [kind, namespace, name] => {
                Ok(Self { kind: kind.into(), namespace: Some(namespace.into()), name: name.into() })
            }
            _ => Err(format!("{text} does not name an object")),
        }
    }
}
