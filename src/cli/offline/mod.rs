//! Commands that need no cluster.

pub mod add;
pub mod check;
pub mod desired;
pub mod diff;
pub mod explain;
pub mod graph;
pub mod health;
pub mod import;
pub mod init;
pub mod lock;
pub mod reference;
pub mod render;
