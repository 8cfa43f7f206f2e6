//! What the renders of one revision for one cluster share, and whether an app needs a new render.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use trueup_core::manifest::Digest;
use trueup_core::record::{ChartTrace, Content, Pinned};
use trueup_core::spec::{AppSpec, Pin, Remote, Vars};
use trueup_core::status::{Problem, Reason};

use super::memory::budgeted;
use super::{Facts, Pool};
use crate::repository::{Cluster, Variables};
use crate::source::{Fetcher, Outcome, Resolution, Vendor, locked};

pub struct Renderer {
    pub cluster: Arc<Cluster>,
    pub variables: Arc<Variables>,
    pub facts: Arc<Facts>,
    pub fetcher: Arc<Fetcher>,
    pub vendor: Vendor,
    pub pool: Pool,
    pub reach: Reach,
    pub varying: Mutex<BTreeSet<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Everything,
    /// SOPS files stay encrypted. A kustomization's remote resources, and its generators' missing files, count as empty.
    PlainFiles,
}

/// What to do about a source's entry in the lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Pinning {
    Obey,
    AddMissing,
    Renew,
    /// Renew what says `update: auto`, unless its version is still the newest, and obey the rest.
    Auto,
}

impl Renderer {
    pub fn new(cluster: Arc<Cluster>, variables: Arc<Variables>, facts: Arc<Facts>, fetcher: Arc<Fetcher>) -> Self {
        Self {
            vendor: Vendor::reading(&cluster.repository.tree),
            cluster,
            variables,
            facts,
            fetcher,
            pool: Pool::default(),
            reach: Reach::Everything,
            varying: Mutex::default(),
        }
    }

    pub fn spec(&self, app: &str) -> Outcome<AppSpec> {
        self.spec_with(app, &Vars::for_cluster(&self.cluster.name))
    }

    pub(super) fn spec_with(&self, app: &str, base: &Vars) -> Outcome<AppSpec> {
        budgeted(base, self.cluster.is_tenant(app), |vars| self.cluster.app(app, &self.variables, vars))
            .map_err(|problem| problem.masked(&self.variables.masker()))
    }

    pub(super) fn fetcher_for(&self, spec: &AppSpec) -> Arc<Fetcher> {
        spec.confinement.as_ref().map_or_else(|| self.fetcher.clone(), |it| self.fetcher.confined(&it.allow_sources))
    }

    pub(super) fn pin(&self, app: &str, spec: &AppSpec, remote: &Remote, follow: bool, pinning: Pinning) -> Resolution {
        let (home, fetcher) = (self.cluster.home(app), self.fetcher_for(spec));
        let locked = || home.repository.lock.as_ref().map(|lock| lock.find(home.spec, &remote.to_string()));
        fetcher.check_allowed(&remote.address())?;
        if let Some(pin) = Pin::of(remote) {
            return Ok((Pin { verified: locked().ok().flatten().and_then(|it| it.verified.clone()), ..pin }, None));
        }
        if !follow && matches!(pinning, Pinning::Obey | Pinning::AddMissing) {
            if let Some(pin) = locked().map_err(Clone::clone)? {
                return fetcher.check_allowed(&pin.address).map(|()| (pin.clone(), None));
            }
            if pinning == Pinning::Obey {
                return Err(Problem::new(Reason::NotPinned, format!("{remote} is not pinned"))
                    .with_hint("run `trueup lock`, and commit trueup.lock"));
            }
        }
        let old = locked().ok().flatten().filter(|_| !follow);
        if let Some((old, known)) = old.and_then(|old| Some((old, old.version.as_ref()?)))
            && let Some(newest) = fetcher.version(remote, &self.pool.round)?
        {
            // A registry that has lost a tag must not take the app back with it.
            if remote.is_lower(&newest, known) {
                return Ok((
                    old.clone(),
                    Some(format!("{remote} no longer has {known}, and the pin does not go down to {newest}")),
                ));
            } else if newest == *known && pinning == Pinning::Auto {
                return Ok((old.clone(), None));
            }
        }
        let (new, warning) = fetcher.resolve(remote, &self.pool.round)?;
        Ok((old.filter(|old| old.digest == new.digest && pinning == Pinning::Auto).cloned().unwrap_or(new), warning))
    }

    /// Whether the app has been rendered by a chart that may give another output the next time.
    pub fn may_vary(&self, app: &str) -> bool {
        locked(&self.varying).contains(app)
    }

    /// Whether nothing that `content` was made from has changed. Followed sources are not asked.
    pub fn is_fresh(&self, app: &str, spec: &AppSpec, content: &Content) -> bool {
        let (tree, trace) = (&self.cluster.home(app).repository.tree, &content.trace);
        let paths: Outcome<BTreeMap<_, _>> =
            trace.paths.iter().map(|path| Ok((&**path, tree.identity(path)?))).collect();
        paths.is_ok_and(|paths| self.has_inputs(app, spec, content, &paths))
    }

    /// The digest of what the chart would see of the cluster now, if it looks at all.
    fn facts_read_by(&self, chart: &ChartTrace) -> Option<Digest> {
        let groups = chart.groups.as_ref().filter(|_| !chart.is_provisional);
        (chart.is_provisional || groups.is_some()).then(|| self.facts.digest(groups))
    }

    pub(super) fn has_inputs(
        &self,
        app: &str,
        spec: &AppSpec,
        content: &Content,
        paths: &BTreeMap<&str, Digest>,
    ) -> bool {
        let trace = &content.trace;
        let is_same_pin = |it: &Pinned| {
            let locked = || self.pin(app, spec, &it.remote, false, Pinning::Obey);
            it.followed || locked().is_ok_and(|(pin, _)| Pin { verified: None, ..pin } == it.pin)
        };
        let same_facts =
            content.chart.as_ref().is_none_or(|it| self.facts_read_by(it).is_none_or(|now| now == it.facts));
        spec.inputs_digest(paths, &trace.vars) == trace.inputs && trace.pins.iter().all(is_same_pin) && same_facts
    }

    /// Whether the app would render here as `content` did for `other`, which has another revision of the repository.
    pub fn renders_as(&self, other: &Self, app: &str, spec: &AppSpec, content: &Content) -> bool {
        let [own, theirs] = [self, other].map(|it| &it.cluster.home(app).repository.tree);
        let paths: Option<BTreeMap<_, _>> = (content.trace.paths.iter())
            .map(|path| Some((&**path, theirs.identity(path).ok().filter(|_| own.has_same_files(theirs, path))?)))
            .collect();
        !content.follows_a_source() && paths.is_some_and(|paths| self.has_inputs(app, spec, content, &paths))
    }

    /// Whether a followed source now resolves to another pin than the one in `content`.
    pub fn has_moved(&self, app: &str, spec: &AppSpec, content: &Content) -> Outcome<bool> {
        for pinned in content.trace.pins.iter().filter(|pinned| pinned.followed) {
            if self.pin(app, spec, &pinned.remote, true, Pinning::Obey)?.0 != pinned.pin {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
