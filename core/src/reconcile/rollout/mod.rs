//! From new content to applied objects, as a list of stages.

mod hooks;
mod pending;
mod readiness;
mod stages;

pub use hooks::{has_chart_hooks, run_failure_hooks, run_hooks, running_hook_blocker};
pub use pending::{Pending, dry_run, pending};
pub use readiness::ApplyReadiness;
pub use stages::{Stage, apply_foundations_for_others, has_smoke_tests, progress, refusal};
