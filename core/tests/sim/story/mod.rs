//! A story is a list of things that happen to a cluster. A seed makes one, and one that fails is shrunk.

mod action;
mod generate;
mod races;
mod shrink;
mod team;
mod weave;

pub use action::{Action, Aim, Ask, Edit, Fault, Gate, Hand, Hook, Mishap, Quirk, Setting, Site, Webhook, words};
pub use generate::{APPS, generate};
pub use shrink::{as_test, shrink};
