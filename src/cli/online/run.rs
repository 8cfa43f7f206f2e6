use anyhow::Result;
use trueup_core::spec::{ClusterConfig, Span};

use crate::cli::Ending;
use crate::cli::arguments::{Global, Repo};
use crate::daemon::{self, ConfigSource};

pub async fn run(
    global: Global,
    repo: Repo,
    poll: Option<Span>,
    listen: Option<String>,
    page: Option<String>,
) -> Result<Ending> {
    let (file, namespace) = (global.config.clone(), global.state_namespace.clone());
    let read = move || {
        let mut config = global.config(&repo)?;
        (config.repo.poll, config.listen, config.page) =
            (poll.or(config.repo.poll), listen.clone().or(config.listen), page.clone().or(config.page));
        // Flags narrow the fleet to one cluster; the others are still read, for `after`.
        if config.clusters.is_empty()
            || global.cluster.is_some()
            || global.kubeconfig.is_some()
            || global.context.is_some()
        {
            let (name, target) = (global.cluster_name(&config).unwrap_or_default(), global.target(&config)?);
            anyhow::ensure!(
                !name.is_empty() || config.clusters.is_empty(),
                "the configuration has several clusters; say which one with --cluster"
            );
            config.clusters.retain(|cluster| cluster.name != name);
            config.clusters.iter_mut().for_each(|cluster| cluster.observe = true);
            config.clusters.push(ClusterConfig {
                name,
                kubeconfig: target.kubeconfig,
                context: target.context,
                observe: false,
            });
        }
        Ok(config)
    };
    daemon::run(ConfigSource::new(file, read), &namespace).await.map(|()| Ending::Well)
}
