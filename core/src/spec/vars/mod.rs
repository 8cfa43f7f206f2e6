//! Variables: where they are defined, and how they are replaced.

mod envsubst;
mod from;
mod scope;

pub use envsubst::envsubst;
pub use from::VarsFrom;
pub use scope::{Definitions, Var, Vars};
