//! Turns the objects from an app's sources into its [`Content`].

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};
use trueup_core::manifest::{
    Digest, GroupKind, Json, ObjectId, interned, is_builtin_cluster_scoped, normalise, remove_protection,
};
use trueup_core::record::{Content, Entry, Hook, Packed, Role};
use trueup_core::spec::{Trust, Warning, WarningCode};
use trueup_core::status::{Problem, Reason};

use super::edits::stages;
use super::generate_name::hook_annotations;
use super::kustomize::patches;
use super::pass::{Pass, Rendered, fill_namespace};
use super::{preview, sops};
use crate::source::{Outcome, render_failed};

const SYSTEM_NAMESPACES: &[&str] = &["default", "kube-system", "kube-public", "kube-node-lease"];

pub struct Draft {
    pub bodies: Vec<Value>,
    /// For each body, whether a chart made it.
    from_chart: Vec<bool>,
    cluster_scoped: HashSet<GroupKind>,
    /// The last body is the Namespace that `namespace:` implies.
    has_implied: bool,
}

impl Draft {
    pub fn new(mut objects: Vec<Rendered>, pass: &mut Pass) -> Outcome<Self> {
        let (namespace, is_preview) = (&pass.spec.settings.namespace, pass.spec.settings.trust() == Trust::Preview);
        let is_unused_test = |body: &Value| {
            Hook::of_chart(body).is_some_and(|hook| hook.is_test())
                && hook_annotations(pass.spec).iter().all(|key| body.annotation(key).is_empty())
        };
        objects.retain(|it| !it.is_from_chart || !is_unused_test(&it.object.body));
        let mut cluster_scoped = HashSet::new();
        for Rendered { object, .. } in &mut objects {
            let kind = GroupKind::of(&object.body);
            if let Role::Defines(definition) = Role::of(&object.body, false) {
                cluster_scoped.extend((!definition.is_namespaced).then_some(definition.kind));
            }
            if is_builtin_cluster_scoped(&kind) || pass.renderer.facts.cluster_scoped.contains(&kind) {
                cluster_scoped.insert(kind);
            }
            fill_namespace(&mut object.body, namespace);
        }
        let mut draft = Self { bodies: Vec::new(), from_chart: Vec::new(), cluster_scoped, has_implied: false };
        let objects = draft.without_duplicates(objects, &mut pass.warnings)?;
        for Rendered { mut object, is_from_chart } in stages::mark(patches::apply(objects, pass)?, pass)? {
            fill_namespace(&mut object.body, namespace);
            normalise(&mut object.body).map_err(|why| render_failed(format!("{}: {why}", object.origin())))?;
            let ciphertext = sops::check_decrypted(&object).map_err(render_failed)?;
            pass.warnings.extend(ciphertext.map(|message| WarningCode::EncryptedData.with(message)));
            if is_preview {
                preview::check_object(&object, &draft.id(&object.body), namespace)?;
                // A pull request has no say in its own end.
                remove_protection(&mut object.body);
            }
            draft.bodies.push(object.body);
            draft.from_chart.push(is_from_chart);
        }
        if draft.bodies.is_empty() && !pass.spec.allows_empty {
            return Err(Problem::new(Reason::EmptyRender, "it renders no object, so nothing is applied or pruned")
                .with_hint("check its sources and values, or set `allowEmpty: true`; to remove the app, delete its spec and its folder")
.with_evidence(pass.unallowed_warnings().filter(|it| it.code == WarningCode::UnusedFile).map(|it| &it.message)));
        }
        if is_preview {
            preview::check_variables(&pass.vars)?;
            draft.bodies.push(preview::binding(&pass.spec.settings));
            draft.from_chart.push(false);
        }
        let ids: Vec<ObjectId> = draft.bodies.iter().map(|body| draft.id(body)).collect();
        let is_used =
            ids.iter().any(|id| *id.namespace == **namespace) && !SYSTEM_NAMESPACES.contains(&namespace.as_str());
        if is_used && !ids.contains(&ObjectId::of_namespace(namespace)) {
            draft.bodies.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
            draft.from_chart.push(false);
            draft.has_implied = true;
        }
        Ok(draft)
    }

    pub fn add_from_chart(&mut self, body: Value) {
        let index = self.bodies.len() - usize::from(self.has_implied);
        self.bodies.insert(index, body);
        self.from_chart.insert(index, true);
    }

    /// Without the Namespace that `namespace:` implies.
    pub fn declared(&self) -> &[Value] {
        &self.bodies[..self.bodies.len() - usize::from(self.has_implied)]
    }

    pub fn id(&self, body: &Value) -> ObjectId {
        let id = ObjectId::of(body);
        if self.cluster_scoped.contains(&id.kind) { id.without_namespace() } else { id }
    }

    fn without_duplicates(&self, objects: Vec<Rendered>, warnings: &mut Vec<Warning>) -> Outcome<Vec<Rendered>> {
        let (mut seen, mut kept) = (HashMap::new(), Vec::<Rendered>::new());
        for rendered in objects {
            let (id, object) = (self.id(&rendered.object.body), &rendered.object);
            // Charts give one name to hooks for different events.
            let events = Hook::of_chart(&object.body)
                .filter(|_| rendered.is_from_chart && !id.kind.is_foundation())
                .map(|hook| hook.events);
            let first = *seen.entry((id.clone(), events)).or_insert(kept.len());
            let Some(Rendered { object: first, .. }) = kept.get(first) else {
                kept.push(rendered);
                continue;
            };
            let message =
                format!("{}: {} is also declared, differently, in {}", object.origin(), id.spoken(), first.origin());
            match first.body == object.body {
                true => {}
                false if id.kind.is_foundation() => {
                    warnings.push(WarningCode::DuplicateObject.with(format!("{message}, which is the one used")))
                }
                false => return Err(render_failed(message).with_hint("remove one of them, or make the second a patch")),
            }
        }
        Ok(kept)
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(index, body): (usize, &Value)| {
            let is_implied = self.has_implied && index + 1 == self.bodies.len();
            let role = if is_implied { Role::Implied } else { Role::of(body, self.from_chart[index]) };
            Entry { id: self.id(body), ..Entry::new(body, role) }
        };
        self.bodies.iter().enumerate().map(entry).collect()
    }

    pub fn digest(&self) -> Digest {
        digest_of(self.entries().iter())
    }

    pub fn into_content(self, pass: Pass) -> Content {
        let (mut entries, secrets) = (self.entries(), pass.all_secrets());
        stages::note_prerequisites(&mut entries, &self.bodies, |body| self.id(body));
        let masker: trueup_core::manifest::Masker = secrets.iter().collect();
        let warnings =
            pass.unallowed_warnings().take(20).map(|it| it.code.with(masker.text(&it.message)).to_string()).collect();
        let mut chart = pass.chart.map(Box::new);
        if let Some(chart) = &mut chart {
            let own = entries.iter().zip(&self.from_chart).filter(|(_, is_from_chart)| **is_from_chart);
            chart.release = Digest::of(&(chart.inputs, digest_of(own.map(|(entry, _)| entry))));
        }
        let images: BTreeMap<String, String> = self.bodies.iter().flat_map(images_of).collect();
        let images = images.iter().map(|(place, image)| (interned(place), interned(&masker.text(image)))).collect();
        let manifests = Packed::new(&secrets, self.bodies.iter());
        Content { digest: digest_of(entries.iter()), entries, manifests, chart, images, warnings, ..Content::default() }
    }
}

/// The digest of a set of entries. It does not depend on their order.
fn digest_of<'a>(entries: impl Iterator<Item = &'a Entry>) -> Digest {
    let mut digests: Vec<Digest> = entries.map(|entry| entry.digest).collect();
    digests.sort();
    Digest::of(&digests)
}

/// The images in an object, by `Kind/name container`.
fn images_of(body: &Value) -> BTreeMap<String, String> {
    let specs =
        ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"].map(|pointer| body.at(pointer));
    let containers =
        specs.into_iter().flat_map(|spec| spec.list("/initContainers").iter().chain(spec.list("/containers")));
    let image = |container: &Value| {
        Some((
            format!("{}/{} {}", body.text("/kind"), body.name(), container.text("/name")),
            container["image"].as_str()?.into(),
        ))
    };
    containers.filter_map(image).collect()
}
