//! What people have asked for, and been promised: suspensions, rollbacks and waivers.

use std::collections::{BTreeMap, BTreeSet};

/// Stands for the whole cluster, where an app's name is expected.
pub const CLUSTER: &str = "";

/// A promise counts from the answer to its request until the next request that would end it is posted.
#[derive(Default)]
pub struct Hold {
    pub is_suspended: bool,
    /// The digest of the content that was restored.
    pub rolled_back_to: Option<String>,
    /// A request may have taken effect, though nothing is promised.
    pub may_be_held: bool,
    /// When a request about it was last posted, answered or given up.
    pub changed_at: u64,
    pub rollbacks_asked: usize,
}

impl Hold {
    pub fn is_promised(&self) -> bool {
        self.is_suspended || self.rolled_back_to.is_some()
    }

    pub fn make_unsure(&mut self) {
        (self.is_suspended, self.rolled_back_to, self.may_be_held) = (false, None, true);
    }
}

#[derive(Default)]
pub struct Holds {
    pub apps: BTreeMap<String, Hold>,
    /// Since when each `trueup hold` has been promised.
    pub on_hold: BTreeMap<String, u64>,
    /// An app, the digest of the content that was approved or None for its removal, and when.
    pub approvals: Vec<(String, Option<String>, u64)>,
    /// The apps that someone has asked to forget.
    pub forgotten: BTreeSet<String>,
    /// Those among them whose request has had no answer, and whose record has not been erased since.
    pub forgetting: BTreeSet<String>,
    /// An object's UID, and a reason that was listed for it when someone said `prune --yes`.
    pub waivers: BTreeSet<(String, &'static str)>,
}

impl Holds {
    pub fn of(&mut self, app: &str) -> &mut Hold {
        self.apps.entry(app.into()).or_default()
    }

    /// A removed app's suspension and hold end with its record.
    pub fn end_with_record(&mut self, app: &str) {
        self.apps.get_mut(app).into_iter().for_each(|hold| hold.is_suspended = false);
        self.on_hold.remove(app);
    }

    /// The app's own hold, and the cluster's.
    fn over(&self, app: &str) -> impl Iterator<Item = &Hold> {
        [self.apps.get(app), self.apps.get(CLUSTER)].into_iter().flatten()
    }

    pub fn is_suspended(&self, app: &str) -> bool {
        self.over(app).any(|hold| hold.is_suspended)
    }

    pub fn may_be_held(&self, app: &str) -> bool {
        self.over(app).any(|hold| hold.may_be_held)
    }

    pub fn rolled_back_to(&self, app: &str) -> Option<&String> {
        self.apps.get(app)?.rolled_back_to.as_ref()
    }

    pub fn is_waived(&self, uid: &str, reason: &'static str) -> bool {
        self.waivers.contains(&(uid.into(), reason))
    }
}
