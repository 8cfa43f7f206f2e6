//! Whether what an app's `gates.after` waits for can ever happen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trueup_core::spec::{Vars, unknown_name};
use trueup_core::status::Problem;

use super::cluster::Cluster;
use super::layout::{Repository, invalid};
use super::variables::Variables;

/// Every cluster of a repository. One whose files are faulty is None, and is reported when it is checked itself.
pub struct Fleet<'a> {
    clusters: BTreeMap<&'a str, Option<Cluster>>,
    variables: &'a Variables,
}

impl<'a> Fleet<'a> {
    pub fn new(repository: &'a Arc<Repository>, variables: &'a Variables) -> Self {
        let load = |name| (name, repository.cluster(Some(name)).ok().map(|cluster| cluster.with_examples()));
        Self { clusters: repository.cluster_names().into_iter().map(load).collect(), variables }
    }

    fn earlier_clusters(&self, cluster: &str, app: &str) -> Vec<String> {
        let cluster = self.clusters.get(cluster).and_then(Option::as_ref).filter(|it| it.apps.contains(app));
        let earlier = |cluster: &Cluster| {
            let spec = cluster.app(app, self.variables, &Vars::for_cluster(&cluster.name)).ok()?;
            Some(spec.settings.gates.earlier_clusters(&cluster.name).cloned().collect())
        };
        cluster.and_then(earlier).unwrap_or_default()
    }

    fn leads_to(&self, from: &str, own: &str, app: &str) -> bool {
        let (mut seen, mut queue) = (BTreeSet::new(), vec![from.to_owned()]);
        while let Some(cluster) = queue.pop() {
            queue.extend(self.earlier_clusters(&cluster, app).into_iter().filter(|it| seen.insert(it.clone())));
        }
        seen.contains(own)
    }

    fn objection(&self, own: &str, earlier: &str, app: &str) -> Option<String> {
        match self.clusters.get(earlier) {
            None => Some(unknown_name("cluster", earlier, self.clusters.keys().copied())),
            Some(cluster) if !cluster.as_ref()?.may_run(app) => {
                Some(format!("{app} does not run on {earlier}, so it would wait for ever on {own}"))
            }
            Some(_) => self.leads_to(earlier, own, app).then(|| {
                format!("{app} waits for {earlier} on {own}, and that leads back to {own}, so neither could go first")
            }),
        }
    }

    pub fn check_after(&self, own: &Cluster, app: &str) -> Option<Problem> {
        let (spec, merged) = own.resolve(app, self.variables, &Vars::for_cluster(&own.name)).ok()?;
        let message =
            spec.settings.gates.earlier_clusters(&own.name).find_map(|it| self.objection(&own.name, it, app))?;
        let hint = "correct `clusters`, or set `gates: {after: null}` for this app";
        Some(invalid(merged.fault_at("gates", format!("in `gates.after`: {message}"))).with_hint(hint))
    }
}
