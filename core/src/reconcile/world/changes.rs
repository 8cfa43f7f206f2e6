//! What has changed since it was last acted on.

use std::collections::BTreeSet;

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

#[derive(Default)]
pub struct Changes {
    /// Apps to decide again.
    pub apps: BTreeSet<AppName>,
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
