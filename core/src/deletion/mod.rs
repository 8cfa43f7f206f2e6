//! The one policy for every delete. No request to delete an app's object can be made without its [`Permit`].

mod facts;
mod policy;
mod scaling;
#[cfg(test)]
mod tests;

pub use facts::{Dependents, Facts, Lookup, ObjectFacts};
pub use policy::{Deletion, Fact, Permit, Purpose, Ruling, rule};
pub use scaling::claims_lost;
