use std::path::Path;

use anyhow::{Result, bail};

use super::lock::replace_file;
use super::reference::schema_text;
use crate::cli::Ending;
use crate::cli::arguments::SchemaOf;
use crate::cli::output::print;

pub fn init(folder: &Path) -> Result<Ending> {
    let files = [
        ("trueup.yaml", include_str!("starter/trueup.yaml").to_owned()),
        ("apps/hello.yaml", include_str!("starter/hello.yaml").into()),
        ("apps/hello/greeting.yaml", include_str!("starter/greeting.yaml").into()),
        (".trueup/repository.schema.json", schema_text(SchemaOf::Repository)),
        (".trueup/cluster.schema.json", schema_text(SchemaOf::Cluster)),
        (".trueup/app.schema.json", schema_text(SchemaOf::App)),
    ];
    if let Some(existing) = files
        .iter()
        .map(|(name, _)| *name)
        .chain(["trueup.yml"])
        .map(|name| folder.join(name))
        .find(|file| file.exists())
    {
        bail!("{} exists, so nothing is written; give `trueup init` a new folder", existing.display());
    }
    files.iter().try_for_each(|(name, text)| replace_file(&folder.join(name), text))?;
    let enter = if folder == Path::new(".") { String::new() } else { format!("  cd {}\n", folder.display()) };
    let steps = "  trueup diff      # what it would do to the cluster that kubectl uses\n  trueup sync      # do it, and wait until it is Healthy\n";
    print(&format!("Wrote a repository with one app, apps/hello. Next:\n\n{enter}{steps}")).map(|()| Ending::Well)
}
