//! Health checks.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};
use trueup_core::manifest::{GroupKind, Json};

use crate::import::reading::Reading;
use crate::import::values::compact;

/// A string, a member's name, or one of the object's top fields.
static WORDS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'[^']*'|"[^"]*"|\.\??\w+|\b(apiVersion|kind|metadata|spec|status|data)\b"#).expect("it is valid")
});

/// Flux's expressions see the object's fields, and trueup's see `self`.
fn over_self(expression: &str) -> Option<String> {
    let prefixed = |found: &Captures| format!("{}{}", found.get(1).map_or("", |_| "self."), &found[0]);
    Some(WORDS.replace_all(expression.trim(), prefixed).into_owned()).filter(|text| !text.is_empty())
}

pub fn rules(it: &mut Reading) -> Vec<Value> {
    let rule = |check: &Value| {
        let healthy = over_self(check.text("/current")).unwrap_or_default();
        let healthy =
            over_self(check.text("/inProgress")).map_or(healthy.clone(), |busy| format!("!({busy}) && ({healthy})"));
        compact(
            json!({"kind": GroupKind::of(check).as_str(), "healthy": healthy, "failed": over_self(check.text("/failed"))}),
        )
    };
    it.list("/healthCheckExprs").iter().map(rule).collect()
}

/// As `expect` names an object.
pub fn expected(check: &Value) -> String {
    let kind = GroupKind::of(check);
    let parts = [kind.as_str(), check.text("/namespace"), check.text("/name")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_objects_own_fields_get_self() {
        let rewritten = super::over_self("has(status.x) && status.list.all(e, e.status == 'spec') && metadata.?kind");
        assert_eq!(
            rewritten.unwrap(),
            "has(self.status.x) && self.status.list.all(e, e.status == 'spec') && self.metadata.?kind"
        );
    }
}
