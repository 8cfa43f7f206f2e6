//! What a change must pass before it is applied.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::window::Window;
use crate::spec::Span;

pub const MAX_WINDOWS: usize = 50;

/// Layers merge these by key, and add their windows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gates {
    /// True: each change waits for `trueup approve`.
    pub approval: bool,
    pub after: Option<After>,
    pub windows: Vec<Window>,
}

/// A change waits until the same app has been Healthy on it elsewhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct After {
    /// Every one of these. A cluster does not wait for itself.
    pub clusters: Vec<String>,
    /// For this long. Default: 0s.
    #[serde(default)]
    pub soak: Span,
}

impl Gates {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These gates, and those of `more` too.
    pub fn and(mut self, more: &Self) -> Self {
        let windows: Vec<Window> = more.windows.iter().filter(|it| !self.windows.contains(it)).cloned().collect();
        self.windows.extend(windows);
        Self { approval: self.approval || more.approval, after: self.after.or(more.after.clone()), ..self }
    }

    /// The clusters that changes on `own` wait for.
    pub fn earlier_clusters<'a>(&'a self, own: &'a str) -> impl Iterator<Item = &'a String> {
        self.after.iter().flat_map(|after| &after.clusters).filter(move |cluster| *cluster != own)
    }
}
