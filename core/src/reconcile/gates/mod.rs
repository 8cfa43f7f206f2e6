//! What a change must pass before its rollout begins.

mod admission;
mod after;
mod answer;
mod linked;
mod needs;
mod own;

pub use admission::{admission, end_pauses, propose};
pub use answer::Answer;
pub use needs::{awaits_distribution, explain_needs, needs, requirements};
pub use own::hold_gate;
