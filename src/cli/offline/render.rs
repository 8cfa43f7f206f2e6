use anyhow::Result;
use trueup_core::manifest::{Masker, yaml};
use trueup_core::reconcile::Desired;
use trueup_core::record::{Content, Manifests, Role};

use super::desired::desired_state;
use crate::cli::arguments::{Apps, Global, Offline, Repo};
use crate::cli::output::print;
use crate::cli::{Ending, show};

/// The objects that an app's sources gave, and a masker for what was secret in them.
pub fn objects_of(content: &Content) -> Result<(Vec<(usize, serde_json::Value)>, Masker)> {
    let manifests = Manifests::unpack(content.manifests.bytes.clone().unwrap_or_default())?;
    let written = content.entries.iter().enumerate().filter(|(_, entry)| entry.role != Role::Implied);
    Ok((written.map(|(index, entry)| (index, entry.scoped(manifests.get(index)))).collect(), manifests.input_masker()))
}

pub fn render(global: &Global, repo: &Repo, apps: &Apps, offline: &Offline, shows_secrets: bool) -> Result<Ending> {
    let opened = global.open(repo)?;
    let cluster = opened.cluster(global)?;
    let only = apps.on([&cluster])?;
    let world = desired_state(&offline.renderer(cluster, &opened.fetcher)?, only.as_ref());
    offline.assumption(&world).into_iter().for_each(|assumption| tracing::info!("{assumption}"));
    let mut is_well = true;
    for (name, app) in &world.apps {
        if let Desired::Faulty(problem, _) = &app.desired {
            tracing::error!("{}", show::fault(name, problem).trim_end());
            is_well = false;
        }
        let Some((objects, masker)) = app.desired_content().map(|content| objects_of(content)).transpose()? else {
            continue;
        };
        for (_, mut object) in objects {
            if !shows_secrets {
                masker.object(&mut object);
            }
            print(&if global.is_json() { format!("{object}\n") } else { format!("---\n{}", yaml::to_text(&object)) })?;
        }
    }
    Ok(Ending::of(is_well))
}
