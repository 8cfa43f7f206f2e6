use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::convert::{list, stored_struct};
use crate::spec;

#[derive(Serialize, Deserialize)]
pub struct Gates {
    approval: bool,
    after: Option<After>,
    windows: Vec<Window>,
}

#[derive(Serialize, Deserialize)]
pub struct After {
    clusters: Vec<String>,
    soak: Duration,
}

stored_struct! { Window for spec::Window { denies: bool, start: String, span: Duration, zone: String } }

impl From<&spec::Gates> for Gates {
    fn from(gates: &spec::Gates) -> Self {
        let spec::Gates { approval, after, windows } = gates;
        let after = after.clone().map(|spec::After { clusters, soak }| After { clusters, soak: soak.0 });
        Self { approval: *approval, after, windows: list(windows) }
    }
}

impl From<Gates> for spec::Gates {
    fn from(gates: Gates) -> Self {
        let Gates { approval, after, windows } = gates;
        let after = after.map(|After { clusters, soak }| spec::After { clusters, soak: spec::Span(soak) });
        Self { approval, after, windows: list(windows) }
    }
}
