//! One app's spec.

mod gates;
mod images;
mod keys;
mod settings;
mod warning;
mod window;

pub use gates::{After, Gates};
pub use images::Image;
pub use keys::{Adopt, AppKeys, AppSpec, Confinement};
pub use settings::{Drift, Expected, HealthRule, Ignore, OnFailure, Requires, Settings};
pub use warning::{Warning, WarningCode};
pub use window::{Window, next_opening};
