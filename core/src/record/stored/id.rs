use serde::{Deserialize, Serialize, Serializer};

use crate::manifest::{GroupKind, ObjectId};

/// An object's identity, stored as `Kind.group/namespace/name`.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(ObjectId);

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, namespace, name) = (&self.0.kind, &self.0.namespace, &self.0.name);
        serializer.collect_str(&format_args!("{}/{namespace}/{name}", kind.as_str()))
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            [kind, namespace, name] => Ok(Self(ObjectId::new(GroupKind::parse(kind), namespace, name))),
            _ => Err(format!("{text} does not identify an object")),
        }
    }
}

impl From<&ObjectId> for Id {
    fn from(id: &ObjectId) -> Self {
        Self(id.clone())
    }
}

impl From<Id> for ObjectId {
    fn from(Id(id): Id) -> Self {
        id
    }
}

/// A kind, stored as `Kind.group`, or as `Kind` in the core group.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Kind(String);

impl From<&GroupKind> for Kind {
    fn from(kind: &GroupKind) -> Self {
        Self(kind.as_str().into())
    }
}

impl From<Kind> for GroupKind {
    fn from(Kind(text): Kind) -> Self {
        Self::parse(&text)
    }
}
