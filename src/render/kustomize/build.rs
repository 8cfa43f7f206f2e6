//! Lays out exactly the files that a kustomization reads, with its remotes pinned, and builds it.
//!
//! Variables are replaced before the build, so that names match across files and generators hash real values.

use std::collections::HashSet;

use trueup_core::manifest::stages::Dialect;
use trueup_core::manifest::{Digest, Fault, Node, yaml};
use trueup_core::spec::{KustomizeEdits, Remote, Vars, WarningCode};
use trueup_core::status::Problem;

use super::references::{FILES, Use, each_reference, holds_yaml, keep_tags_as_typed, parse_remote};
use super::{edits, helm_charts};
use crate::process::command_with_cleared_environment;
use crate::render::exec::{Program, StagingArea, program};
use crate::render::pass::{Pass, Place, Rendered};
use crate::render::renderer::Reach;
use crate::render::{sops, unrenderable};
use crate::source::{Kind, Outcome, is_local, join, render_failed, split};

const MAX_FOLDERS: usize = 2000;

struct Layout<'a, 'b> {
    pass: &'a mut Pass<'b>,
    staging: StagingArea,
    visited: HashSet<String>,
    /// For the first kustomization, which is the source's own.
    edits: Option<Node>,
    has_charts: bool,
}

/// A kustomization's folder, from which its paths start.
#[derive(Clone, Copy)]
struct Root<'a> {
    place: &'a Place,
    /// The name of the source's folder in the staging area.
    key: &'a str,
    folder: &'a str,
}

impl Root<'_> {
    fn staged(&self, path: &str) -> String {
        let mut parts = vec![if self.place.address.is_none() { "repository" } else { self.key }];
        for part in path.split('/') {
            match part {
                ".." if parts.len() > 1 => drop(parts.pop()),
                "" | "." | ".." => {}
                name => parts.push(name),
            }
        }
        parts.join("/")
    }
}

impl Layout<'_, '_> {
    /// Gives the folder's path in the staging area.
    fn folder(&mut self, place: &Place, key: &str, folder: &str) -> Outcome<String> {
        let (folder, _) = place.tree.resolve(folder)?;
        let place = &Place { tree: place.tree.top(), ..place.clone() };
        let root = Root { place, key, folder: &folder };
        let target = root.staged(&folder);
        if !self.visited.insert(target.clone()) {
            return Ok(target);
        }
        if self.visited.len() > MAX_FOLDERS {
            return Err(render_failed("the kustomization is past the limit of 2,000 folders"));
        }
        let (file, bytes) = match place.tree.find(&folder, FILES)? {
            // Edits that list the resources are the whole kustomization.
            _ if self.edits.as_ref().is_some_and(|edits| edits.has("resources")) => {
                (join(&folder, FILES[0]), Vec::new())
            }
            Some(file) => (file.clone(), place.tree.read(&file)?),
            None => {
                let name = place.name(&folder);
                return Err(render_failed(format!(
                    "{name} is named by a kustomization, but has no kustomization.yaml"
                )));
            }
        };
        let bytes = self.configuration(root, place, &file, &bytes)?;
        self.staging.add(root.staged(&file), bytes)?;
        Ok(target)
    }

    /// Stages the files that a kustomization or a plugin names. The configuration is emitted again, so that Kustomize
    /// reads only the references that were seen here.
    fn configuration(&mut self, root: Root, place: &Place, file: &str, bytes: &[u8]) -> Outcome<Vec<u8>> {
        let (text, name) = (yaml::decode(bytes), place.name(file));
        let locate = |fault: Fault| unrenderable(fault.quoting(&name, &text));
        let yaml::Parsed { mut documents, duplicates, .. } =
            yaml::parse_within(&text, &self.pass.vars.budget).map_err(locate)?;
        let duplicates = duplicates.into_iter().filter(|_| place.address.is_none());
        duplicates.for_each(|fault| self.pass.warn(WarningCode::DuplicateKey, fault.in_file(&name)));
        documents.extend((documents.is_empty() && self.edits.is_some()).then(Node::empty_map));
        let name_it = |problem: Problem| Problem { message: format!("{name}: {}", problem.message), ..problem };
        for document in &mut documents {
            self.with_vars(place, |vars| vars.replace_around_yaml(document, holds_yaml)).map_err(locate)?;
            self.edits.take().into_iter().for_each(|edits| edits::apply(edits, document));
            keep_tags_as_typed(document);
            let charts = helm_charts::inflate(self.pass, place, root.folder, document).map_err(name_it)?;
            each_reference(document, &mut |reference, used| match parse_remote(reference) {
                Some((remote, inner)) => self.remote(root, &remote, &inner, used).map(Some),
                None => self.local_or_outside(root, reference, used),
            })
            .map_err(name_it)?;
            if let Some(objects) = charts {
                const FILE: &str = "trueup-helm-charts.yaml";
                self.staging.is_secret |= cfg!(target_os = "linux") || !self.pass.all_secrets().is_empty();
                self.staging.add(root.staged(&join(root.folder, FILE)), objects.into())?;
                document.append("resources", Node::list([Node::text(FILE)]));
                self.has_charts = true;
            }
        }
        Ok(yaml::emit(&documents).into())
    }

    /// Only the repository's own files get variables.
    fn with_vars(&mut self, place: &Place, replace: impl FnOnce(&mut Vars) -> Result<(), Fault>) -> Result<(), Fault> {
        match (&place.address, self.pass.only_pins) {
            (Some(_), _) => {}
            // A value that only the cluster knows must not stop pinning.
            (None, Some(_)) => drop(replace(&mut self.pass.vars.clone().with_placeholders())),
            (None, None) => replace(&mut self.pass.vars)?,
        }
        self.staging.is_secret |= self.pass.vars.used_secrets().next().is_some();
        Ok(())
    }

    /// Stages a remote, and gives the relative path that replaces its address.
    fn remote(&mut self, root: Root, remote: &Remote, inner: &str, used: Use) -> Outcome<String> {
        if let (Remote::Git { url, .. }, Some(_)) = (remote, &root.place.address)
            && is_local(url)
        {
            return Err(render_failed(format!(
                "{url} is a folder on this machine, which a remote source may not name"
            )));
        }
        if self.pass.renderer.reach == Reach::PlainFiles {
            let name = format!("remote-{}.yaml", Digest::of(&(remote, inner)));
            return self.staging.add(root.staged(&join(root.folder, &name)), Vec::new()).map(|()| name);
        }
        self.pass.vars.check_address(&remote.to_string()).map_err(render_failed)?;
        let (place, default) = self.pass.open(remote, root.place.follows, None)?;
        let (key, target) = (format!("remote-{}", &Digest::of(remote).to_string()[..12]), root.staged(root.folder));
        let path = if matches!(remote, Remote::Git { .. }) { inner } else { &default };
        if place.tree.kind(path)? == Some(Kind::Folder) {
            let staged = self.folder(&place, &key, path)?;
            self.files_of_plugins(root, &staged, used, false)?;
            return Ok("../".repeat(target.split('/').count()) + &staged);
        }
        let name = format!("{key}-{}", &Digest::of(&path).to_string()[..6]);
        self.file(root, &place, path, join(&target, &name), used).map(|()| name)
    }

    /// Flux lets a kustomization read files outside its folder, and Kustomize does not. So they are copied into it.
    fn local_or_outside(&mut self, root: Root, reference: &str, used: Use) -> Outcome<Option<String>> {
        let path = join(root.folder, reference);
        let is_outside = !root.staged(&path).starts_with(&format!("{}/", root.staged(root.folder)));
        if self.pass.spec.dialect != Some(Dialect::Flux)
            || !is_outside
            || root.place.tree.kind(&path)? != Some(Kind::File)
        {
            return self.local(root, reference, used).map(|()| None);
        }
        let name = format!("outside-{}/{}", &Digest::of(&root.staged(&path)).to_string()[..12], split(&path).1);
        self.file(root, root.place, &path, root.staged(&join(root.folder, &name)), used).map(|()| Some(name))
    }

    fn local(&mut self, root: Root, reference: &str, used: Use) -> Outcome<()> {
        let path = join(root.folder, reference);
        let target = root.staged(&path);
        if root.place.tree.kind(&path)? != Some(Kind::Folder) {
            return self.file(root, root.place, &path, target, used);
        }
        let real = self.folder(root.place, root.key, &path)?;
        if real != target {
            self.staging.links.insert(target, real.clone());
        }
        self.files_of_plugins(root, &real, used, true)
    }

    /// Stages the files that a folder of plugins names. Kustomize builds that folder first, and then runs the plugins.
    fn files_of_plugins(&mut self, root: Root, staged: &str, used: Use, is_local: bool) -> Outcome<()> {
        let prefix = format!("{staged}/");
        let is_plugin = |path: &str| path.starts_with(&prefix) && !FILES.iter().any(|name| path.ends_with(name));
        let files = self.staging.files.iter().filter(|(path, _)| used == Use::Plugin && is_plugin(path));
        let budget = &self.pass.vars.budget;
        let parsed: Vec<_> =
            files.filter_map(|(_, bytes)| yaml::parse_within(&yaml::decode(bytes), budget).ok()).collect();
        parsed.into_iter().flat_map(|it| it.documents).try_for_each(|mut plugin| {
            each_reference(&mut plugin, &mut |reference, used| {
                if is_local && used != Use::Plugin && parse_remote(reference).is_none() {
                    return self.local(root, reference, used).map(|()| None);
                }
                Err(render_failed(format!("{reference} cannot be pinned here; name it in the kustomization itself")))
            })
        })
    }

    fn file(&mut self, root: Root, place: &Place, path: &str, target: String, used: Use) -> Outcome<()> {
        if self.staging.files.contains_key(&target) && used != Use::Plugin {
            return Ok(());
        }
        let may_lack =
            self.pass.renderer.reach == Reach::PlainFiles && used == Use::Data && self.pass.only_pins.is_none();
        let mut bytes =
            if may_lack && place.tree.kind(path)?.is_none() { Vec::new() } else { place.tree.read(path)? };
        if self.pass.only_pins.is_none()
            && self.pass.renderer.reach == Reach::Everything
            && sops::looks_encrypted(&bytes)
        {
            bytes = self.pass.decrypting(place, path, |keys| keys.file(path, &bytes))?;
            self.staging.is_secret = true;
        }
        let text = if used == Use::Yaml { yaml::decode(&bytes) } else { str::from_utf8(&bytes).unwrap_or("").into() };
        if used == Use::Plugin {
            // Plugins may name one another in a cycle.
            if !self.visited.insert(format!("{} {target}", root.staged(root.folder))) {
                return Ok(());
            }
            bytes = self.configuration(root, place, path, &bytes)?;
        } else if place.address.is_none() && self.pass.only_pins.is_none() && self.pass.vars.appear_in(&text) {
            let mut replaced = String::new();
            self.with_vars(place, |vars| with_values(vars, &text, used).map(|text| replaced = text))
                .map_err(|fault| unrenderable(fault.quoting(path, &text)))?;
            bytes = replaced.into();
        }
        self.staging.add(target, bytes)
    }
}

fn with_values(vars: &mut Vars, text: &str, used: Use) -> Result<String, Fault> {
    if used == Use::Yaml {
        let mut documents = yaml::parse_resource(text, &vars.budget)?.documents;
        documents.iter_mut().try_for_each(|document| vars.replace_in(document))?;
        return Ok(yaml::emit(&documents));
    }
    let lines = text.split('\n').zip(1..).map(|(text, line)| {
        let mut node = Node { line, ..Node::text(text) };
        vars.replace_in(&mut node)?;
        match node.as_text().unwrap_or_default() {
            text if used == Use::Lines && text.contains('\n') => {
                Err(Fault::at(line, "a variable here has several lines, which an env file cannot hold; use `literals`"))
            }
            text => Ok(text.to_owned()),
        }
    });
    Ok(lines.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// Runs `kustomize build` on a folder of the staging area.
pub fn run(pass: &Pass, staging: &StagingArea, folder: &str, what: &str) -> Outcome<Vec<Node>> {
    let build = || {
        let root = staging.write()?;
        let mut command = command_with_cleared_environment("kustomize");
        // If Kustomize finds an address that was not pinned, these settings make its fetch fail.
        command.envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, "127.0.0.1:0")));
        command.env("GIT_ALLOW_PROTOCOL", "none");
        let printed =
            program::run(command.arg("build").arg(root.path().join(folder)), b"", pass.spec.confinement.is_some())?;
        printed.map_err(|errors| program::failure(what, &errors.replace("/repository/", "/"), root.path()))
    };
    let output =
        pass.output_of(Program::Kustomize, Digest::of(&(staging.file_digests(), &staging.links, folder)), build)?;
    Ok(pass.parse(&output).map_err(|fault| unrenderable(fault.in_file("kustomize's output")))?.documents)
}

/// With `edits`, `path` may also be a folder of plain manifests, or one file.
pub fn build(
    pass: &mut Pass,
    place: &Place,
    path: &str,
    edits: Option<&KustomizeEdits>,
    objects: &mut Vec<Rendered>,
) -> Outcome<()> {
    let folder = if place.tree.kind(path)? == Some(Kind::File) { split(path).0 } else { path };
    let edits = edits.map(|edits| edits::as_keys(edits, place, path)).transpose()?;
    let mut layout = Layout {
        staging: StagingArea::new(&pass.vars.budget),
        pass,
        visited: HashSet::new(),
        edits,
        has_charts: false,
    };
    let top = layout.folder(place, "source", folder)?;
    let (Layout { staging, mut visited, has_charts, .. }, name) = (layout, place.name(path));
    if place.address.is_none() {
        visited.remove(&top);
        pass.included.extend(visited);
        pass.built.push((top.clone(), name.clone()));
        if let Some((_, base)) = pass.built.iter().find(|(built, _)| pass.included.contains(built)) {
            return Err(render_failed(format!("{base} would be deployed both by itself and through a kustomization that includes it"))
                .with_hint("name the one to deploy in the app's spec, such as `sources: [{path: \"apps/NAME/overlays/${vars.cluster}\"}]`"));
        }
    }
    if pass.only_pins.is_some() {
        return Ok(());
    }
    let documents = match run(pass, &staging, &top, &format!("kustomize cannot build {name}")) {
        Err(problem) if problem.message.contains("kustomization.yaml is empty") => Vec::new(),
        built => built?,
    };
    documents
        .into_iter()
        .try_for_each(|document| pass.collect_built(document, &format!("the build of {name}"), has_charts, objects))
}
