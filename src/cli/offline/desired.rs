//! Rendering with no cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use trueup_core::reconcile::{Desired, World};
use trueup_core::spec::{AppName, read_document};

use crate::cli::arguments::Offline;
use crate::cli::context::read_text;
use crate::cluster::now;
use crate::render::{Facts, Pool, Renderer, in_parallel};
use crate::repository::{Cluster, Variables};
use crate::source::Fetcher;
use crate::update::Pinner;

impl Offline {
    pub fn variables(&self) -> Result<Variables> {
        let read = |file: &std::path::Path| {
            anyhow::Ok(read_document(&read_text(file)?).map_err(|fault| fault.in_file(&file.display().to_string()))?)
        };
        Ok(Variables::Offline(self.var_file.as_deref().map(read).transpose()?))
    }

    pub fn renderer(&self, cluster: Cluster, fetcher: &Arc<Fetcher>) -> Result<Renderer> {
        let Pinner { fetcher, variables, facts, .. } = self.pinner(fetcher)?;
        Ok(Renderer::new(Arc::new(cluster), variables, facts, fetcher))
    }

    pub fn pinner(&self, fetcher: &Arc<Fetcher>) -> Result<Pinner> {
        let facts = Facts::offline(self.kube_version.as_deref().unwrap_or(Facts::ASSUMED_VERSION)).into();
        Ok(Pinner { fetcher: fetcher.clone(), variables: self.variables()?.into(), facts, pool: Pool::default() })
    }

    /// What was assumed for the charts in `world`, if there are any.
    pub fn assumption(&self, world: &World) -> Option<String> {
        let version = self
            .kube_version
            .clone()
            .unwrap_or_else(|| format!("{} (choose with --kube-version)", Facts::ASSUMED_VERSION));
        let has_chart =
            world.apps.values().any(|app| app.desired_content().is_some_and(|content| content.chart.is_some()));
        has_chart.then(|| format!("with no cluster, charts are rendered as a first install on Kubernetes {version}, and `lookup` finds nothing"))
    }
}

/// A world that holds nothing but the desired state of `only`, or of every app.
pub fn desired_state(renderer: &Renderer, only: Option<&BTreeSet<AppName>>) -> World {
    desired_state_after(None, renderer, only)
}

/// The same, with the content of an `earlier` revision for each app whose inputs are unchanged.
pub fn desired_state_after(
    earlier: Option<(&Renderer, &World)>,
    renderer: &Renderer,
    only: Option<&BTreeSet<AppName>>,
) -> World {
    let generated = &renderer.cluster.listed.apps;
    let is_chosen = |name: &&AppName| {
        only.is_none_or(|only| {
            only.contains(*name) || generated.get(*name).is_some_and(|it| only.contains(&it.generator))
        })
    };
    let names: Vec<&AppName> = renderer.cluster.apps.iter().filter(is_chosen).collect();
    let rendered = in_parallel(&names, |name| {
        let spec = renderer.spec(name);
        let content = spec.as_ref().map_err(Clone::clone).and_then(|spec| {
            let unchanged = earlier.and_then(|(other, world)| {
                world
                    .apps
                    .get(*name)?
                    .desired_content()
                    .filter(|content| renderer.renders_as(other, name, spec, content))
            });
            unchanged.map_or_else(|| renderer.render(name, spec, &[]).map(Arc::new), |content| Ok(content.clone()))
        });
        (
            content.map_or_else(
                |problem| Desired::Faulty(Box::new(problem.bounded()), Default::default()),
                Desired::Content,
            ),
            spec.ok().map(|spec| spec.settings),
        )
    });
    let mut world = World::offline();
    for (name, (desired, settings)) in names.into_iter().zip(rendered) {
        world.set_desired(name, desired, settings, now());
    }
    world.rescope_all();
    world
}
