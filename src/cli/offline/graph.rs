use anyhow::Result;
use serde_json::json;
use trueup_core::reconcile::Desired;
use trueup_core::spec::AppName;
use trueup_core::status::printable;

use super::desired::desired_state;
use crate::cli::arguments::{Format, Global, Offline, Repo};
use crate::cli::output::{print, print_json};
use crate::cli::{Ending, show};

pub fn graph(global: &Global, repo: &Repo, offline: &Offline) -> Result<Ending> {
    let opened = global.open(repo)?;
    let cluster = opened.cluster(global)?;
    let world = desired_state(&offline.renderer(cluster, &opened.fetcher)?, None);
    let (edges, mut unplaced, mut order) =
        (world.edges(), world.apps.keys().collect::<Vec<_>>(), Vec::<&AppName>::new());
    // Edges are between objects, so apps may wait on each other; those come last, by name.
    while !unplaced.is_empty() {
        let waits = |name: &&AppName| edges.iter().any(|edge| edge.app == **name && unplaced.contains(&&edge.on));
        let (waiting, free): (Vec<&AppName>, Vec<&AppName>) = unplaced.iter().copied().partition(waits);
        unplaced = if free.is_empty() { (order.extend(waiting), Vec::new()).1 } else { waiting };
        order.extend(free);
    }
    let mut text = String::new();
    match global.output {
        Format::Json => print_json(&json!({"apps": order, "edges": edges}))?,
        Format::Mermaid => {
            let number = |name: &AppName| order.iter().position(|known| *known == name).unwrap_or(0);
            let label = |text: &str| {
                text.replace(|character: char| !character.is_alphanumeric() && !" ._-".contains(character), "")
            };
            text += "flowchart LR\n";
            text.extend(order.iter().map(|name| format!("  a{}[\"{}\"]\n", number(name), label(name))));
            text.extend(edges.iter().map(|edge| {
                format!("  a{} -->|\"{}\"| a{}\n", number(&edge.on), label(&edge.reason), number(&edge.app))
            }));
        }
        _ => {
            for name in order {
                text += &format!("{name}\n");
                text.extend(
                    edges
                        .iter()
                        .filter(|edge| edge.app == *name)
                        .map(|edge| format!("    after {}: {}\n", edge.on, edge.reason)),
                );
            }
        }
    }
    print(&printable(&text))?;
    let unrendered = |app: &trueup_core::reconcile::App| {
        if let Desired::Faulty(problem, _) = &app.desired { Some((**problem).clone()) } else { None }
    };
    let faults: Vec<_> = world
        .apps
        .values()
        .filter_map(|app| Some(show::fault(&app.name, &unrendered(app).or_else(|| world.cycle_problem(app))?)))
        .collect();
    faults.iter().for_each(|fault| tracing::error!("{}", fault.trim_end()));
    Ok(Ending::of(faults.is_empty()))
}
