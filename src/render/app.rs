//! Renders or pins one app.

use serde_json::Value;
use trueup_core::manifest::{Json, ObjectId};
use trueup_core::reconcile::Earlier;
use trueup_core::record::{Content, Pinned, Trace};
use trueup_core::spec::{AppSpec, Vars};

use super::content::Draft;
use super::helm::random;
use super::pass::{Pass, Stage, fill_namespace};
use super::{Live, Pinning, Renderer, sources};
use crate::source::{Outcome, render_failed};

/// The live objects that this installation applied, of those in `draft` that `pick` chooses.
fn live_objects(
    live: &dyn Live,
    draft: &Draft,
    spec: &AppSpec,
    pick: impl Fn(&ObjectId) -> bool,
) -> Outcome<Vec<Value>> {
    let mut objects = Vec::new();
    for (id, body) in draft.bodies.iter().map(|body| (draft.id(body), body)) {
        if id.kind.is_foundation() || !pick(&id) {
            continue;
        }
        if let Some(mut object) = live.applied(&id, spec.settings.service_account.as_deref()).map_err(render_failed)? {
            fill_namespace(&mut object, body.text("/metadata/namespace"));
            objects.push(object);
        }
    }
    Ok(objects)
}

impl Renderer {
    /// Every remote that the app reaches, at any depth, and warnings about them. No program is run.
    pub fn pins(&self, app: &str, pinning: Pinning) -> Outcome<(Vec<Pinned>, Vec<String>)> {
        // A value that only the cluster knows should not stop pinning, unless it is part of an address.
        let spec = self.spec(app).or_else(|problem| {
            let spec = self.cluster.app(app, self.vars.clone().with_placeholders()).ok();
            let is_known = |spec: &AppSpec| {
                !spec.sources.iter().any(|it| format!("{:?}{}", it.remote, it.path).contains(Vars::PLACEHOLDER))
            };
            spec.filter(is_known).ok_or(problem)
        })?;
        let mut pass = Pass::new(self, app, &spec, &[]);
        pass.only_pins = Some(pinning);
        sources::render(&mut pass)?;
        Ok((pass.pins, pass.warnings))
    }

    pub fn render(&self, app: &str, spec: &AppSpec, earlier: &[Earlier]) -> Outcome<Content> {
        let once = |stage: Option<Stage>| {
            let mut pass = Pass::new(self, app, spec, earlier);
            pass.stage = stage;
            let objects = sources::render(&mut pass).and_then(|objects| Draft::new(objects, &mut pass));
            let secrets = pass.all_secrets();
            objects.map(|draft| (draft, pass)).map_err(|problem| problem.masked(&secrets.iter().collect()))
        };
        let (mut draft, mut pass) = once(None)?;
        if let Some(chart) = pass.chart.clone().filter(|chart| !chart.is_provisional) {
            let same = earlier.iter().find(|it| {
                it.content.chart.as_ref().is_some_and(|old| old.inputs == chart.inputs && !old.is_provisional)
            });
            // A mere render is no new release.
            let stage = same.and_then(|it| it.content.chart.as_ref()).map(Stage::of);
            if stage.is_some_and(|stage| stage != Stage::of(&chart)) {
                (draft, pass) = once(stage)?;
            }
            let is_unrelated = |it: &Earlier| {
                let old = it.content.chart.as_ref().filter(|old| !old.is_provisional);
                old.is_none_or(|old| !old.versions.keys().any(|release| chart.versions.contains_key(release)))
            };
            let recorded = match (same, &self.facts.live) {
                (Some(same), _) if same.content.digest == draft.digest() => Vec::new(),
                (Some(same), Some(live)) => match live.manifests(&same.content.manifests).map_err(render_failed)? {
                    Some(manifests) => manifests.all().collect(),
                    None => live_objects(&**live, &draft, spec, |_| true)?,
                },
                // The app's record may have been lost, and its database still has the old password.
                (None, Some(live))
                    if pass.generates && pass.helm_objects.is_empty() && earlier.iter().all(is_unrelated) =>
                {
                    let holds_values = |id: &ObjectId| id.is("Secret") || id.is("ConfigMap");
                    let is_new = live_objects(&**live, &draft, spec, holds_values)?.is_empty();
                    live_objects(&**live, &draft, spec, |_| !is_new)?
                }
                _ => std::mem::take(&mut pass.helm_objects),
            };
            if !recorded.is_empty() {
                random::keep_recorded(&mut draft.bodies, &once(stage)?.0.bodies, &recorded);
            }
        }
        let (read, vars) = (pass.tree.trace(), pass.vars.used.clone());
        let inputs = spec.inputs_digest(&read.iter().map(|(path, identity)| (path, *identity)).collect(), &vars);
        let trace = Trace { inputs, paths: read.into_keys().collect(), vars, pins: std::mem::take(&mut pass.pins) };
        Ok(Content { revision: self.cluster.repository.revision.clone(), trace, ..draft.into_content(pass) })
    }
}
