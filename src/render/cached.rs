//! Keeps whole renders between runs, for `check` and `diff --base`. Nothing that is applied or pinned comes from here.
//!
//! What a render reads is known only once it has run. So one entry lists what an app's last render read, and the
//! present state of all that names the entry with its content.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use trueup_core::manifest::Digest;
use trueup_core::record::Content;
use trueup_core::spec::AppSpec;

use super::exec::{Program, RenderCache};
use super::renderer::Renderer;
use crate::source::Vendor;

#[derive(Serialize, Deserialize)]
struct Reads {
    programs: BTreeSet<Program>,
    paths: Vec<String>,
    vars: BTreeSet<String>,
    sources: Vec<String>,
}

pub struct Cached<'a> {
    pub cache: &'a RenderCache,
    pub renderer: &'a Renderer,
    pub app: &'a str,
    pub spec: &'a AppSpec,
}

impl Cached<'_> {
    fn key_of_reads(&self) -> Digest {
        let Self { renderer, app, spec, .. } = self;
        // One git repository may have several roots.
        let root = renderer.cluster.home(app).repository.tree.absolute("");
        Digest::of(&(root, &renderer.cluster.name, app, spec.inputs_digest(&BTreeMap::new(), &BTreeSet::new())))
    }

    fn key_of_content(&self, reads: &Reads) -> Option<Digest> {
        let (home, facts) = (self.renderer.cluster.home(self.app), &self.renderer.facts);
        let (tree, lock) = (&home.repository.tree, home.repository.lock.as_ref().ok()?);
        let builds: Option<Vec<_>> = reads.programs.iter().map(|program| self.cache.build_of(*program)).collect();
        let digest = |path: &str| tree.content_digest(path).ok().filter(|_| !tree.is_behind_link(path));
        let files: Option<_> = reads.paths.iter().map(|path| Some((&**path, digest(path)?))).collect();
        let used = reads.sources.iter().filter_map(|source| Some((source, lock.find(home.spec, source)?)));
        let pins = used.chain(lock.apps.get(home.spec).into_iter().flatten());
        let pins: Vec<_> =
            pins.map(|(source, it)| (source, &it.address, &it.digest, &it.version, &it.verified)).collect();
        let vendored = if reads.sources.is_empty() { None } else { Some(Vendor::digest(tree).ok()?) };
        let inputs = self.spec.inputs_digest(&files?, &reads.vars);
        Some(Digest::of(&(
            self.key_of_reads(),
            builds?,
            inputs,
            &self.spec.settings,
            pins,
            vendored,
            facts.digest(None),
        )))
    }

    pub fn get(&self) -> Option<Content> {
        let reads: Reads = serde_json::from_slice(&self.cache.get(self.key_of_reads())?).ok()?;
        let mut content = Content::from_bytes(&self.cache.get(self.key_of_content(&reads)?)?)?;
        // It may have been rendered from a commit and be read for a folder, whose identities are others.
        let repository = self.renderer.cluster.home(self.app).repository;
        let paths: Option<_> = reads.paths.iter().map(|it| Some((&**it, repository.tree.identity(it).ok()?))).collect();
        let paths = paths?;
        content.trace.inputs = self.spec.inputs_digest(&paths, &content.trace.vars);
        content.revision.clone_from(&repository.revision);
        // This also asks whether `allowSources` still allows its sources.
        self.renderer.has_inputs(self.app, self.spec, &content, &paths).then_some(content)
    }

    /// A render that ran no program is as quick as reading it back.
    pub fn put(&self, content: &Content, programs: BTreeSet<Program>) {
        if programs.is_empty() || content.follows_a_source() {
            return;
        }
        let (trace, tree) = (&content.trace, &self.renderer.cluster.home(self.app).repository.tree);
        let paths = trace.paths.iter().map(|path| path.to_string()).collect();
        let sources = trace.pins.iter().map(|pinned| pinned.remote.to_string()).collect();
        let reads = Reads { programs, paths, vars: trace.vars.clone(), sources };
        let key = self.key_of_content(&reads).filter(|_| !reads.paths.iter().any(|path| tree.has_been_edited(path)));
        if let Some((key, listed)) = key.zip(serde_json::to_vec(&reads).ok()) {
            self.cache.put(key, &content.to_bytes());
            self.cache.put(self.key_of_reads(), &listed);
        }
    }
}
