//! Renders Helm charts.

pub mod chart;
mod cluster_reads;
mod gather;
mod ignore;
mod numbers;
pub mod random;
pub mod release;
mod template;
