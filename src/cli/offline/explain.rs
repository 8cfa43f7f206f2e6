use anyhow::Result;
use console::style;
use serde_json::json;
use trueup_core::status::one_line;

use crate::cli::Ending;
use crate::cli::arguments::{Apps, Global, Offline, Repo};
use crate::cli::output::{print, print_json};
use crate::repository;

/// Origins line up in a column, which a longer line runs past.
const MAX_COLUMN: usize = 70;

/// A JSON pointer as people write a path: `sources[0].values.replicas`.
fn dotted(pointer: &str) -> String {
    let step = |step: &str| match step.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", step.replace("~1", "/").replace("~0", "~")),
    };
    pointer.split('/').skip(1).map(step).collect::<String>().trim_start_matches('.').into()
}

pub fn explain(global: &Global, app: String, repo: &Repo, offline: &Offline) -> Result<Ending> {
    let cluster = global.open(repo)?.cluster(global)?.with_examples();
    Apps { names: vec![app.clone()] }.among(cluster.apps.iter())?;
    let explained = repository::explain(&cluster, &app, &offline.variables()?)?;
    if global.is_json() {
        return print_json(&json!({"spec": explained.spec, "origins": explained.origins})).map(|()| Ending::Well);
    }
    let line =
        |pointer: &String| Some(one_line(&format!("{}: {}", dotted(pointer), explained.spec.pointer(pointer)?), 2000));
    let lines: Vec<_> =
        explained.origins.iter().filter_map(|(pointer, origin)| Some((line(pointer)?, origin))).collect();
    let width = lines.iter().map(|(line, _)| line.chars().count()).filter(|it| *it <= MAX_COLUMN).max().unwrap_or(0);
    for (line, origin) in lines {
        print(&format!("{line:width$}  {}\n", style(format!("# {}", one_line(origin, 500))).dim()))?;
    }
    Ok(Ending::Well)
}
