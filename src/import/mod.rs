//! Turns what Flux or Argo CD deploys into a trueup repository. Only the command `import` uses it.
//!
//! `discovery` follows one cluster's objects, and has `flux` and `argo` make a unit of each. `naming` makes apps of
//! the units, `layout` writes down what the clusters share, and `state` keeps a second import from undoing edits.

mod argo;
mod discovery;
mod flux;
mod found;
mod layout;
mod naming;
mod reading;
mod state;
mod survey;
mod values;
mod walk;

pub use discovery::discover;
pub use found::Lost;
pub use layout::{Imported, lay_out};
pub use state::State;
pub use survey::Survey;
