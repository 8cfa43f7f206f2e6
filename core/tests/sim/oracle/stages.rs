//! No stage of a rollout is skipped.

use super::truth::{Truth, is_foundation};
use super::violation::{Invariant, Verdict};
use crate::api_server::Key;
use crate::git::{App, stamp};
use crate::story::{Hook, Site};

impl Truth {
    /// Whether everything that must come before the object in this version of its app has been ready.
    fn has_had_its_turn(&self, app: &App, key: &Key) -> bool {
        let object = app.spec.objects[key];
        app.spec.objects.iter().filter(|(other, _)| *other != key).all(|(other, it)| {
            let comes_first = match (it.hook, object.hook) {
                (Some(Hook::Pre), None) => app.spec.has_own_hooks,
                (None, Some(Hook::Post)) => app.spec.has_own_hooks,
                (None, None) => it.wave < object.wave,
                _ => false,
            };
            let version = (other.clone(), stamp(&app.manifests[other]).into());
            !comes_first
                || is_foundation(other)
                || self.ready.contains(&version)
                || self.has_succeeded(other, &app.manifests[other])
        })
    }

    /// Versions of an app share manifests, so any one of those that have this manifest may account for the write.
    pub fn check_stage(&self, site: Site, key: &Key, written: &str) -> Verdict {
        let mut versions = self.site(site).repository.versions.values();
        let may_write = |app: &App| {
            app.manifests.get(key).is_some_and(|manifest| stamp(manifest) == written) && self.has_had_its_turn(app, key)
        };
        match is_foundation(key) || versions.any(|app| may_write(app)) {
            true => Ok(()),
            false => Invariant::SkippedStage.broken(format!("{key} is written as `{written}`")),
        }
    }
}
