//! Keeps one cluster's entry on the board.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use trueup_core::spec::IMPLICIT_CLUSTER;
use trueup_core::status::{ClusterView, Duty};

use super::shared::Shared;
use crate::repository::after::Upstream;
use crate::serve::Contact;
use crate::source::locked;

pub const PUBLISH_GAP: Duration = Duration::from_millis(100);

pub struct Publisher {
    shared: Arc<Shared>,
    /// A cluster that the configuration does not name gets the repository's name for it.
    name: Mutex<String>,
    is_named: bool,
}

impl Publisher {
    pub fn new(shared: Arc<Shared>, name: &str) -> Self {
        let is_named = !name.is_empty();
        Self { shared, name: Mutex::new(if is_named { name } else { IMPLICIT_CLUSTER }.into()), is_named }
    }

    pub fn name(&self) -> String {
        locked(&self.name).clone()
    }

    pub fn leave(&self) {
        let name = self.name();
        locked(&self.shared.contacts).remove(&name);
        self.shared.proved.send_modify(|proved| drop(proved.remove(&name)));
        self.shared.board.send_modify(|board| drop(board.clusters.remove(&name)));
    }

    pub fn duty(&self) -> Duty {
        self.shared.board.borrow().clusters.get(&self.name()).map(|view| view.duty.clone()).unwrap_or_default()
    }

    /// What was seen of the apps under another duty may no longer be true. A standby's view outlasts a change of holder.
    pub fn set_duty(&self, duty: Duty) {
        self.shared.board.send_if_modified(|board| {
            let view = board.clusters.entry(self.name()).or_default();
            match &duty {
                _ if view.duty == duty => return false,
                Duty::Failing(why) => tracing::error!("{why}"),
                Duty::StandingBy(why) => tracing::info!("standing by: {why}"),
                _ => {}
            }
            match (&view.duty, &duty) {
                (Duty::StandingBy(_), Duty::StandingBy(_)) => view.duty = duty,
                _ => *view = ClusterView { duty, repairs: view.repairs, ..ClusterView::default() },
            }
            true
        });
    }

    pub fn forget_apps(&self) {
        self.shared.board.send_modify(|board| {
            let view = board.clusters.entry(self.name()).or_default();
            (view.report, view.is_judged) = Default::default();
        });
    }

    pub fn set_proved(&self, seen: Upstream) {
        self.shared.proved.send_if_modified(|proved| proved.insert(self.name(), seen.clone()) != Some(seen));
    }

    /// `view.repairs` counts only those since the last call.
    pub fn publish(&self, mut view: ClusterView, contact: &Contact) {
        let recorded = &view.report.cluster;
        if !self.is_named && !recorded.is_empty() && *recorded != self.name() {
            self.leave();
            locked(&self.name).clone_from(recorded);
        }
        locked(&self.shared.contacts).insert(self.name(), contact.clone());
        self.shared.board.send_modify(|board| {
            let known = board.clusters.entry(self.name()).or_default();
            if known.report == view.report {
                view.report = known.report.clone();
            }
            *known = ClusterView { repairs: known.repairs + view.repairs, ..view };
        });
    }
}
