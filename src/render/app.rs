//! Renders or pins one app.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::Value;
use trueup_core::manifest::{Digest, Json, ObjectId, Owner, interned};
use trueup_core::reconcile::Earlier;
use trueup_core::record::{Adoption, Content, Pinned, Trace};
use trueup_core::spec::{Adopt, AppSpec, Remote, Selector, Trust, Vars, Warning, WarningCode};

use super::cached::Cached;
use super::content::Draft;
use super::edits::{images, restarts};
use super::exec::Program;
use super::helm::{random, release};
use super::memory::budgeted;
use super::pass::{Pass, fill_namespace};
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

/// For an app with `adopt: manual` that has never been applied: the live objects of `draft` that another tool manages.
fn managed_elsewhere(draft: &Draft, pass: &Pass) -> Outcome<Vec<Value>> {
    let is_new = pass.spec.adopt == Adopt::Manual && !pass.earlier.iter().any(|it| it.is_recorded);
    let (Some(live), mut objects) = (pass.renderer.facts.live.as_ref().filter(|_| is_new), Vec::new()) else {
        return Ok(Vec::new());
    };
    for body in draft.declared() {
        let found =
            live.foreign(&draft.id(body), pass.spec.settings.service_account.as_deref()).map_err(render_failed)?;
        for mut object in found.into_iter().filter(|object| Owner::of(object).is_some()) {
            fill_namespace(&mut object, body.text("/metadata/namespace"));
            objects.push(object);
        }
    }
    Ok(objects)
}

fn adoption(draft: &Draft, theirs: &[Value], pass: &Pass) -> Option<Box<Adoption>> {
    if theirs.is_empty() {
        // The objects lose the old tool's marks one by one, and no hook may run meanwhile.
        return pass
            .earlier
            .iter()
            .find(|it| it.is_recorded && it.content.digest == draft.digest())?
            .content
            .adoption
            .clone();
    }
    // Flux adds to the version of a chart from a registry.
    let chart = |object: &Value| object.label("helm.sh/chart").split('_').next().unwrap_or_default().to_owned();
    let differing = |live: &Value| {
        let own = chart(draft.bodies.iter().find(|body| ObjectId::of(body) == ObjectId::of(live))?);
        (own != chart(live)).then(|| (chart(live), own))
    };
    let versions = pass.other_version.clone().or_else(|| theirs.iter().find_map(differing));
    let owners: BTreeSet<Owner> = theirs.iter().filter_map(Owner::of).collect();
    let refusal =
        versions.map(|(live, own)| format!("the live chart is {live}, and the app's is {own}; pin the live one first"));
    Some(Box::new(Adoption { owners: owners.into_iter().collect(), refusal }))
}

/// Content from before trueup set Helm's marks has none, so a chart's `lookup` may take its own objects for someone
/// else's and leave them out. They stay for one more render, which finds them marked.
fn keep_unmarked(draft: &mut Draft, pass: &mut Pass) -> Outcome<()> {
    let Some((live, new)) =
        pass.renderer.facts.live.as_ref().zip(pass.chart.as_ref()).filter(|_| pass.checks_ownership)
    else {
        return Ok(());
    };
    let is_unmarked = |it: &&Earlier| {
        it.content
            .chart
            .as_ref()
            .is_some_and(|old| old.revisions.is_empty() && old.versions.keys().eq(new.versions.keys()))
    };
    let Some(Earlier { content, .. }) = pass.earlier.iter().find(is_unmarked) else { return Ok(()) };
    let Some(manifests) = live.manifests(&content.manifests).map_err(render_failed)? else { return Ok(()) };
    let declared: Vec<ObjectId> = draft.bodies.iter().map(|body| draft.id(body)).collect();
    for (index, entry) in content.lasting().filter(|(_, it)| !it.id.kind.is_foundation() && !declared.contains(&it.id))
    {
        let mut body = manifests.get(index);
        if let Some((namespace, name)) = new.revisions.keys().next().and_then(|key| key.split_once('/')) {
            release::mark_as_owned(&mut body, name, namespace);
        }
        draft.add_from_chart(body);
        pass.warnings.push(WarningCode::UnmarkedObject.with(format!(
            "{} is kept for one more render, as the chart may have missed its marks of ownership",
            entry.id.spoken()
        )));
    }
    Ok(())
}

/// trueup reads what an app expects with its own rights, and shows what it finds.
fn check_expected(live: &dyn Live, spec: &AppSpec) -> Outcome<()> {
    let settings = &spec.settings;
    let Some(account) = settings.service_account.as_deref().filter(|_| settings.trust() == Trust::Team) else {
        return Ok(());
    };
    for expected in &settings.expect {
        if !live.may_read(expected, &settings.namespace, account).map_err(render_failed)? {
            let message =
                format!("`expect` names {}, which the account {account} may not read", String::from(expected.clone()));
            return Err(render_failed(message).with_hint("remove it, or ask the platform for the right"));
        }
    }
    Ok(())
}

impl Renderer {
    /// A value that only the cluster knows should not stop pinning, unless it is part of an address.
    pub fn spec_for_pins(&self, app: &str) -> Outcome<AppSpec> {
        self.spec(app).or_else(|problem| {
            let spec = self.spec_with(app, &Vars::for_cluster(&self.cluster.name).with_placeholders()).ok();
            let is_known = |spec: &AppSpec| {
                !spec.sources.iter().any(|it| format!("{:?}{}", it.remote, it.path).contains(Vars::PLACEHOLDER))
            };
            spec.filter(is_known).ok_or(problem)
        })
    }

    /// Every remote that the app reaches, at any depth, and warnings about them. It is rendered only if some of its
    /// images keep the tags that they have.
    pub fn pins(&self, app: &str, pinning: Pinning) -> Outcome<(Vec<Pinned>, Vec<Warning>)> {
        let spec = self.spec_for_pins(app)?;
        budgeted(&spec.vars, spec.confinement.is_some(), |vars| {
            let mut pass = Pass::new(self, app, &spec, vars, &[]);
            pass.only_pins = Some(pinning);
            sources::render(&mut pass).and_then(|_| images::pin_selected(&mut pass))?;
            if spec.images.iter().any(|image| image.selector.is_none()) {
                let mut whole = Pass::new(self, app, &spec, vars, &[]);
                whole.pinning = pinning;
                let draft = sources::render(&mut whole).and_then(|objects| Draft::new(objects, &mut whole));
                let mut draft = draft.map_err(|problem| problem.masked(&whole.all_secrets().iter().collect()))?;
                whole.only_pins = Some(pinning);
                images::pin_containers(&mut draft.bodies, &mut whole, false)?;
                pass.pins.extend(whole.pins.into_iter().filter(|it| {
                    matches!(it.remote, Remote::Image { selector: Selector::Tag(_), .. }) || it.pin.verified.is_some()
                }));
            }
            Ok((pass.pins.clone(), pass.unallowed_warnings().cloned().collect()))
        })
    }

    /// For an app that does not render: a digest that changes with its spec, its pins, the files that it reaches,
    /// and those that its `last` good render read.
    pub fn inputs(&self, app: &str, last: Option<&Content>) -> Digest {
        // No record keeps a tenant's fault, and its files must not slow an examination.
        if self.cluster.is_tenant(app) {
            return Digest::default();
        }
        let (repository, name, spec) = (&self.cluster.repository, self.cluster.home(app).spec, self.spec(app).ok());
        let sources = spec.iter().flat_map(|spec| &spec.sources);
        let local = sources.clone().filter(|source| source.remote.is_none()).map(|source| source.path.clone());
        let values = sources.flat_map(|source| source.chart.values_files.clone());
        let named =
            ["", ".yaml", ".yml"].map(|ending| format!("apps/{name}{ending}")).into_iter().chain(local).chain(values);
        let named =
            named.filter_map(|path| Some(repository.tree.resolve(&path).ok().filter(|(_, kind)| kind.is_some())?.0));
        let reached = spec
            .iter()
            .filter(|spec| spec.sources.iter().all(|it| it.remote.is_none()))
            .flat_map(|spec| self.reached(app, spec).0);
        let paths = named
            .chain(reached)
            .chain(last.into_iter().flat_map(|content| content.trace.paths.iter().map(|it| it.to_string())));
        let files: BTreeMap<_, _> = paths.map(|path| (path.clone(), repository.tree.identity(&path).ok())).collect();
        let pins = repository.lock.as_ref().ok().and_then(|lock| lock.apps.get(name));
        let pins: Vec<&String> = pins.into_iter().flatten().map(|(_, pin)| &pin.digest).collect();
        Digest::of(&(spec.map(|spec| spec.inputs_digest(&BTreeMap::new(), &Default::default())), files, pins))
    }

    /// The files and folders that the app's sources lead to, as far as they can be followed. No program is run.
    pub fn reached(&self, app: &str, spec: &AppSpec) -> (Vec<String>, Outcome<()>) {
        let mut pass = Pass::new(self, app, spec, &spec.vars.with_budget(spec.vars.budget.trial()), &[]);
        pass.only_pins = Some(Pinning::Obey);
        let outcome = sources::render(&mut pass).map(drop);
        (pass.tree.trace().into_keys().collect(), outcome)
    }

    /// The objects as the app's sources give them, with no namespace filled in, no patch and no mark.
    pub fn unedited(&self, app: &str, spec: &AppSpec) -> Outcome<Vec<Value>> {
        let objects = sources::render(&mut Pass::new(self, app, spec, &spec.vars, &[]))?;
        Ok(objects.into_iter().map(|it| it.object.body).collect())
    }

    pub fn render(&self, app: &str, spec: &AppSpec, earlier: &[Earlier]) -> Outcome<Content> {
        self.facts.live.as_deref().map(|live| check_expected(live, spec)).transpose()?;
        let cached = self.pool.disk.as_deref().map(|cache| Cached { cache, renderer: self, app, spec });
        if let Some(content) = cached.as_ref().and_then(Cached::get) {
            return Ok(content);
        }
        let (content, programs) =
            budgeted(&spec.vars, spec.confinement.is_some(), |vars| self.render_within(app, spec, vars, earlier))?;
        cached.zip(programs).into_iter().for_each(|(cached, programs)| cached.put(&content, programs));
        Ok(content)
    }

    /// Also gives the programs that were run, if the content may be cached.
    fn render_within(
        &self,
        app: &str,
        spec: &AppSpec,
        vars: &Vars,
        earlier: &[Earlier],
    ) -> Outcome<(Content, Option<BTreeSet<Program>>)> {
        let room = Rc::default();
        let once = |repeats| {
            let mut pass = Pass::new(self, app, spec, vars, earlier);
            (pass.repeats, pass.room) = (repeats, Rc::clone(&room));
            let objects = sources::render(&mut pass).and_then(|objects| Draft::new(objects, &mut pass));
            let secrets = pass.all_secrets();
            objects.map(|draft| (draft, pass)).map_err(|problem| problem.masked(&secrets.iter().collect()))
        };
        let (mut draft, mut pass) = once(None)?;
        let theirs = managed_elsewhere(&draft, &pass)?;
        if let Some(chart) = pass.chart.clone().filter(|chart| !chart.is_provisional) {
            let same = earlier.iter().find(|it| {
                it.content.chart.as_ref().is_some_and(|old| old.inputs == chart.inputs && !old.is_provisional)
            });
            // A mere render is no new release.
            let repeats = same.and_then(|it| it.content.chart.as_deref());
            if repeats.is_some_and(|old| (old.is_upgrade, &old.revisions) != (chart.is_upgrade, &chart.revisions)) {
                (draft, pass) = once(repeats)?;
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
            if !recorded.is_empty() || pass.generates && !theirs.is_empty() {
                let again = once(repeats)?.0.bodies;
                random::keep_recorded(&mut draft.bodies, &again, &recorded);
                // Until it is adopted, the old tool or a person may have changed a password since any record.
                random::keep_live(&mut draft.bodies, &again, &theirs);
            }
        }
        keep_unmarked(&mut draft, &mut pass)?;
        images::pin_containers(&mut draft.bodies, &mut pass, !theirs.is_empty())?;
        let restarts = match spec.restarts_on_change {
            true => Some(restarts::mark(&mut draft.bodies, &pass)?),
            false => restarts::warn_of_stale_pods(&draft.bodies, &mut pass).map(|()| None)?,
        };
        let adoption = adoption(&draft, &theirs, &pass);
        let (read, vars) = (pass.tree.trace(), pass.vars.used.clone());
        let inputs =
            spec.inputs_digest(&read.iter().map(|(path, identity)| (path.as_str(), *identity)).collect(), &vars);
        let trace = Trace {
            inputs,
            paths: read.keys().map(|path| interned(path)).collect(),
            vars,
            pins: std::mem::take(&mut pass.pins),
        };
        let programs = (!pass.is_transient && pass.all_secrets().is_empty()).then(|| pass.programs.take());
        let revision = pass.home.repository.revision.clone();
        Ok((Content { revision, trace, restarts, adoption, ..draft.into_content(pass) }, programs))
    }
}
