//! An entry of `varsFrom`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::manifest::{GroupKind, ObjectId};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct VarsFromKeys {
    /// NAMESPACE/NAME. Its values are masked in all output.
    secret: Option<String>,
    /// NAMESPACE/NAME.
    config_map: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "VarsFromKeys")]
#[schemars(with = "VarsFromKeys")]
pub struct VarsFrom(pub ObjectId);

impl TryFrom<VarsFromKeys> for VarsFrom {
    type Error = &'static str;

    fn try_from(keys: VarsFromKeys) -> Result<Self, Self::Error> {
        let (kind, path) = match (keys.secret, keys.config_map) {
            (Some(path), None) => ("Secret", path),
            (None, Some(path)) => ("ConfigMap", path),
            _ => return Err("each entry of `varsFrom` takes either `secret` or `configMap`"),
        };
        let (namespace, name) = path.split_once('/').ok_or("an entry of `varsFrom` must be NAMESPACE/NAME")?;
        Ok(Self(ObjectId::new(GroupKind::parse(kind), namespace, name)))
    }
}
