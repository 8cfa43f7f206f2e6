//! From flags and the configuration to a repository and a cluster.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use trueup_core::manifest::yaml;
use trueup_core::reconcile::{Options, Role};
use trueup_core::spec::{AppName, Config, unknown_name};

use super::arguments::{Apps, Global, Repo};
use crate::cluster::{Connection, Target};
use crate::repository::{Cluster, Repository};
use crate::source::{Fetcher, Origin};

pub fn read_text(file: &Path) -> Result<String> {
    Ok(yaml::decode(&std::fs::read(file).with_context(|| format!("{} cannot be read", file.display()))?).into())
}

pub struct Opened {
    pub fetcher: Arc<Fetcher>,
    pub origin: Origin,
    pub repository: Arc<Repository>,
}

impl Opened {
    /// The cluster that the flags or the configuration name, or the only one.
    pub fn cluster(&self, global: &Global) -> Result<Cluster> {
        Ok(self.repository.cluster(global.cluster_name(&self.fetcher.config).as_deref())?)
    }

    /// Every cluster, unless `name` is given.
    pub fn clusters(&self, name: Option<&str>) -> Result<Vec<Cluster>> {
        let names = name.map_or_else(|| self.repository.cluster_names(), |name| vec![name]);
        Ok(names.into_iter().map(|name| self.repository.cluster(Some(name))).collect::<Result<_, _>>()?)
    }
}

impl Global {
    /// The configuration, with `repo` laid over it.
    pub fn config(&self, repo: &Repo) -> Result<Config> {
        let parse = |file: &Path| {
            Config::parse(file, &read_text(file)?).map_err(|fault| {
                anyhow::anyhow!(trueup_core::status::Problem::from_fault(
                    trueup_core::status::Reason::InvalidSpec,
                    fault
                ))
            })
        };
        let mut config = self.config.as_deref().map(parse).transpose()?.unwrap_or_default();
        for (setting, flag) in [
            (&mut config.repo.url, &repo.address),
            (&mut config.repo.reference, &repo.reference),
            (&mut config.repo.path, &repo.path),
        ] {
            *setting = flag.clone().or(setting.take());
        }
        Ok(config)
    }

    /// Fetches. It blocks, so it is called before anything else runs, or on a blocking thread.
    pub fn open(&self, repo: &Repo) -> Result<Opened> {
        let fetcher = Fetcher::new(Arc::new(self.config(repo)?));
        let origin = Origin::new(&fetcher);
        let repository = tokio::task::block_in_place(|| Repository::load(origin.fetch()?))?;
        Ok(Opened { fetcher, origin, repository })
    }

    /// `--cluster`, else the configuration's only cluster.
    pub fn cluster_name(&self, config: &Config) -> Option<String> {
        let driven: Vec<_> = config.clusters.iter().filter(|cluster| !cluster.observe).collect();
        self.cluster.clone().or_else(|| if let [only] = driven[..] { Some(only.name.clone()) } else { None })
    }

    pub fn target(&self, config: &Config) -> Result<Target> {
        let (name, names) = (self.cluster_name(config), || config.clusters.iter().map(|cluster| cluster.name.as_str()));
        let entry = config.clusters.iter().find(|cluster| Some(&cluster.name) == name.as_ref());
        if entry.is_none() && !config.clusters.is_empty() && self.kubeconfig.is_none() && self.context.is_none() {
            match name {
                Some(name) => bail!("in the configuration: {}", unknown_name("cluster", &name, names())),
                None => bail!(
                    "the configuration has several clusters; choose with --cluster: {}",
                    names().collect::<Vec<_>>().join(", ")
                ),
            }
        }
        Ok(Target {
            kubeconfig: self.kubeconfig.clone().or_else(|| entry?.kubeconfig.clone()),
            context: self.context.clone().or_else(|| entry?.context.clone()),
        })
    }

    pub async fn connect(&self) -> Result<Arc<Connection>> {
        Ok(Connection::connect(self.target(&self.config(&Repo::default())?)?).await?)
    }

    pub fn engine_options(&self, role: Role) -> Options {
        Options { role, namespace: self.state_namespace.clone(), is_lasting: false, timeout: None, only: None }
    }

    /// So that `--cluster prod` aimed at staging is refused.
    pub fn check_cluster(&self, recorded: &str) -> Result<()> {
        match self.cluster.as_deref().filter(|name| *name != recorded && !recorded.is_empty()) {
            Some(name) => bail!(
                "the records here are those of the cluster {recorded}, not {name}; check the kubeconfig's context"
            ),
            None => Ok(()),
        }
    }
}

impl Apps {
    /// None for every app.
    pub fn among<'a>(&self, known: impl Iterator<Item = &'a AppName> + Clone) -> Result<Option<BTreeSet<AppName>>> {
        if let Some(name) = self.names.iter().find(|name| !known.clone().any(|known| **known == ***name)) {
            bail!(unknown_name("app", name, known.map(|name| &**name)));
        }
        Ok((!self.names.is_empty()).then(|| self.names.iter().map(|name| name.as_str().into()).collect()))
    }

    /// As [`Apps::among`], for apps that any of `clusters` runs, or may be told of by a forge or a team. A generator's
    /// name stands for its apps.
    pub fn on<'a>(&self, clusters: impl IntoIterator<Item = &'a Cluster>) -> Result<Option<BTreeSet<AppName>>> {
        let mut known: BTreeSet<AppName> = BTreeSet::new();
        for cluster in clusters.into_iter().filter(|_| !self.names.is_empty()) {
            known.extend(cluster.apps.iter().chain(&cluster.listed.all).cloned());
            known.extend(self.names.iter().filter(|name| cluster.may_run(name)).map(|name| name.as_str().into()));
        }
        self.among(known.iter())
    }
}
