//! One app's spec.

mod keys;
mod settings;
mod warning;

pub use keys::{AppKeys, AppSpec, Confinement};
pub use settings::{Drift, Expected, HealthRule, Ignore, OnFailure, Requires, Settings};
pub use warning::{Warning, WarningCode};
