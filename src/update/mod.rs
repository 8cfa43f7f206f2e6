//! Makes and moves pins, for the commands and for the daemon.

mod automatic;
mod pins;
mod push;

pub use automatic::{Soaks, moves};
pub use pins::{Pinned, Pinner, changes, pin_all};
pub use push::push_moves;
