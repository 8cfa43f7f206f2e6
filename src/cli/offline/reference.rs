//! What is generated from the types: schemas, completions and man pages.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use schemars::schema_for;
use trueup_core::spec::{AppKeys, ClusterSpec, Config, RepoSpec};

use crate::cli::arguments::SchemaOf;
use crate::cli::output::print;
use crate::cli::{Cli, Ending};

pub fn schema_text(file: SchemaOf) -> String {
    let schema = match file {
        SchemaOf::App => schema_for!(AppKeys),
        SchemaOf::Cluster => schema_for!(ClusterSpec),
        SchemaOf::Repository => schema_for!(RepoSpec),
        SchemaOf::Config => schema_for!(Config),
    };
    format!("{:#}\n", schema.as_value())
}

pub fn schema(file: SchemaOf) -> Result<Ending> {
    print(&schema_text(file)).map(|()| Ending::Well)
}

pub fn completions(shell: clap_complete::Shell) -> Result<Ending> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "trueup", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| Ending::Well)
}

pub fn man(folder: &Path) -> Result<Ending> {
    let write = || std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    write().with_context(|| format!("{} cannot be written", folder.display())).map(|()| Ending::Well)
}
