//! A story is a list of things that happen to a cluster. A seed makes one, and one that fails is shrunk.

mod action;
mod generate;
mod races;
mod shrink;
mod team;

pub use action::{Action, Aim, Ask, Edit, Fault, Hand, Hook, Mishap, Quirk, Setting, Site, Webhook, words};
pub use generate::{APPS, generate};
pub use shrink::{as_test, shrink};
