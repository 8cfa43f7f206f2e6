//! Reads YAML by kubectl's rules, and writes it for people and for other programs.

mod emit;
mod node;
mod parse;
mod scalar;

pub use emit::{emit, json};
pub use node::{Node, Shape};
pub use parse::{
    Parsed, apply_tagged_merges, decode, only_document, parse, parse_one, parse_pruned, parse_resource, parse_within,
    to_text,
};
