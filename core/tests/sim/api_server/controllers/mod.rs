//! What the controller manager and the kubelet do, a moment after each change.
//!
//! A container's script decides its fate: one that has `exit 1` in it fails, and a Job takes as long as its `sleep`.

mod children;
mod cleanup;
mod deployment;
mod job;
mod queue;

pub use queue::Controllers;
