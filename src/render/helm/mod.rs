//! Renders Helm charts.

pub mod chart;
mod cluster_reads;
pub mod random;
mod template;
