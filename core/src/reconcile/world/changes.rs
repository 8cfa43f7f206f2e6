//! What has changed since it was last acted on.

use std::collections::BTreeMap;

use crate::manifest::ObjectId;
use crate::spec::AppName;

#[derive(Clone, Copy)]
pub enum Aspect {
    /// Something that one app may be waiting for in another.
    OtherApps,
    /// Which kinds and objects to watch.
    WatchSet,
    /// Anything else that a sweep looks at.
    Sweep,
    Report,
    /// An app needs to know the cluster's distribution.
    Distributions,
    /// What is known of an app no longer follows from the commit, so the commit must be examined again.
    Contents,
}

/// Pods whose changes are a reason to diagnose a workload again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodWatch {
    pub workload: ObjectId,
    pub selector: (&'static str, String),
}

/// With more changed objects than this, a focused decision costs about as much as a full one.
const FEW_OBJECTS: usize = 16;

/// What has changed for an app since its last decision.
#[derive(Debug)]
pub enum Extent {
    Anything,
    /// Only these live objects have changed.
    Objects(Vec<ObjectId>),
}

/// Apps to decide again.
#[derive(Default)]
pub struct MarkedApps(BTreeMap<AppName, Extent>);

impl MarkedApps {
    pub fn insert(&mut self, name: AppName) {
        self.0.insert(name, Extent::Anything);
    }

    pub fn extend(&mut self, names: impl IntoIterator<Item = AppName>) {
        names.into_iter().for_each(|name| self.insert(name));
    }

    /// Marks the app for a look at the object `id`. None means only that a step has ended.
    pub fn insert_for(&mut self, name: &AppName, id: Option<&ObjectId>) {
        let extent = self.0.entry(name.clone()).or_insert(Extent::Objects(Vec::new()));
        match (&mut *extent, id) {
            (Extent::Objects(ids), Some(id)) if ids.contains(id) => {}
            // Which app writes a Namespace or a CRD depends on what is live, so those need a full decision.
            (Extent::Objects(ids), Some(id)) if ids.len() < FEW_OBJECTS && !id.kind.is_foundation() => {
                ids.push(id.clone())
            }
            (_, Some(_)) => *extent = Extent::Anything,
            (_, None) => {}
        }
    }

    pub fn pop_first(&mut self) -> Option<(AppName, Extent)> {
        self.0.pop_first()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub struct Changes {
    pub apps: MarkedApps,
    pub pod_watches: Vec<(AppName, Vec<PodWatch>)>,
    /// A bit for each [`Aspect`].
    aspects: u8,
}

impl Changes {
    pub fn mark(&mut self, aspect: Aspect) {
        self.aspects |= 1 << aspect as u8;
    }

    fn is_marked(&self, aspect: Aspect) -> bool {
        self.aspects & (1 << aspect as u8) != 0
    }

    pub fn take(&mut self, aspect: Aspect) -> bool {
        let was_marked = self.is_marked(aspect);
        self.aspects &= !(1 << aspect as u8);
        was_marked
    }

    pub fn wants_sweep(&self) -> bool {
        [Aspect::OtherApps, Aspect::WatchSet, Aspect::Sweep].into_iter().any(|aspect| self.is_marked(aspect))
    }
}
