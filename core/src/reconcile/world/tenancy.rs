//! Which apps can affect which. A team's app or a preview is a tenant: what it declares, and whether it renders,
//! affects only the same team.

use std::collections::{BTreeMap, BTreeSet};

use super::app::App;
use super::relations::ObjectRelation;
use super::state::World;
use crate::manifest::ObjectId;
use crate::record::Stamp;
use crate::spec::{AppName, Generated, Trust};
use crate::time::Now;

impl World {
    /// The generator that made the app, by the newest commit or else by the app's record.
    pub fn generated(&self, name: &AppName) -> Option<&Generated> {
        self.commit.generators.apps.get(name).or_else(|| self.apps.get(name)?.settings().generated.as_deref())
    }

    /// The generator of each app that has not left git. It is None for an app with a spec of its own.
    pub fn generators_by_app(&self) -> BTreeMap<AppName, Option<AppName>> {
        let present = self.apps.values().filter(|app| !app.is_removed());
        present.map(|app| (app.name.clone(), self.generated(&app.name).map(|it| it.generator.clone()))).collect()
    }

    pub(crate) fn is_tenant(&self, name: &AppName) -> bool {
        self.generated(name).is_some_and(|generated| generated.trust.is_tenant())
    }

    /// The tenant that an app belongs to. It is empty for the platform.
    pub(crate) fn tenant_of(&self, name: &AppName) -> AppName {
        self.generated(name).filter(|it| it.trust.is_tenant()).map(|it| it.generator.clone()).unwrap_or_default()
    }

    /// The commit that this tenant's apps come from, as a `Stamp` names it. A tenant's includes its own version.
    pub(crate) fn commit_of(&self, tenant: &AppName) -> Option<String> {
        let revision = self.commit.revision.as_ref()?;
        match tenant.is_empty() {
            true => Some(revision.clone()),
            false => Some(format!("{}+{revision}", self.commit.generators.versions.get(tenant)?)),
        }
    }

    pub(crate) fn stamp(&self, name: &AppName, now: Now) -> Stamp {
        Stamp { commit: self.commit_of(&self.tenant_of(name)).unwrap_or_default(), at: now.wall }
    }

    /// Whether the app belongs to a tenant that can still change it, because its generator is in git.
    pub(crate) fn is_active_tenant(&self, name: &AppName) -> bool {
        self.generated(name)
            .is_some_and(|it| it.trust.is_tenant() && self.commit.generators.all.contains(&it.generator))
    }

    /// Whether `app` must take into account what `other` declares, or may be about to declare.
    pub(crate) fn can_affect(&self, other: &AppName, app: &AppName) -> bool {
        let Some(Generated { generator, trust, .. }) = self.generated(other) else { return true };
        let is_teammate = || generator != other && self.generated(app).is_some_and(|own| own.generator == *generator);
        other == app || *trust == Trust::Platform || *trust == Trust::Team && is_teammate()
    }

    /// The apps with this relation to `id`, as `app` sees them. Another tenant counts once it has written the object.
    pub(crate) fn related<'a>(
        &'a self,
        id: &'a ObjectId,
        relation: ObjectRelation,
        app: &'a AppName,
    ) -> impl Iterator<Item = &'a AppName> {
        let has_written = |other: &App| other.record.inventory.get(id).is_some_and(|item| item.uid.is_some());
        let counts = move |other: &&AppName| {
            self.can_affect(other, app) || self.apps.get(*other).is_some_and(|it| has_written(it))
        };
        self.relations.apps(id, relation).filter(counts)
    }

    /// Whether an app that can affect `app` is being rendered.
    pub(crate) fn is_rendering_for(&self, app: &AppName) -> bool {
        self.commit.rendering.iter().any(|other| self.can_affect(other, app))
    }

    /// The apps on record whose generator has not given its whole list, and which therefore stay as they are.
    pub(crate) fn unlisted_apps(&self) -> BTreeSet<AppName> {
        let is_unlisted = |app: &App| {
            let generator = app.settings().generated.as_ref().map(|generated| &generated.generator);
            generator.is_some_and(|generator| self.commit.generators.unknown.contains(generator))
        };
        let apps = self.apps.values().take_while(|_| !self.commit.generators.unknown.is_empty());
        apps.filter(|app| is_unlisted(app)).map(|app| app.name.clone()).collect()
    }
}
