//! The state of one pass over an app's sources, and the reading of files that every kind of source shares.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;
use trueup_core::manifest::{Digest, Fault, GroupKind, Json, Node, Object, objects_in, set_pointer, yaml};
use trueup_core::reconcile::Earlier;
use trueup_core::record::{ChartTrace, Pinned};
use trueup_core::spec::{AppSpec, Pin, Remote, Signer, Source, Update, Vars, Warning, WarningCode, envsubst};
use trueup_core::status::{Problem, Reason};

use super::exec::Program;
use super::generate_name::{hook_annotations, name_hook};
use super::memory::Room;
use super::renderer::Reach;
use super::{Pinning, Renderer, sops, unrenderable};
use crate::repository::Home;
use crate::source::{Fetched, Fetcher, Outcome, Tree, Vendor, render_failed, split};

pub struct Pass<'a> {
    pub renderer: &'a Renderer,
    pub app: &'a str,
    pub spec: &'a AppSpec,
    pub home: Home<'a>,
    /// The one that is being read.
    pub source: Option<&'a Source>,
    fetcher: Arc<Fetcher>,
    pub earlier: &'a [Earlier],
    /// The repository's files. It records which paths are read.
    pub tree: Tree,
    pub vars: Vars,
    /// If this is set, the pass only pins the sources and renders nothing.
    pub only_pins: Option<Pinning>,
    /// For a pass that does render. Only then are the images known that keep their tags.
    pub pinning: Pinning,
    /// An earlier render of the same charts and values, whose place in their releases' history this one takes.
    pub repeats: Option<&'a ChartTrace>,
    pub pins: Vec<Pinned>,
    /// By address, digest and whether it is followed, so that an archive which several sources use is unpacked once.
    opened: HashMap<(String, String, bool), Fetched>,
    pub secrets: Vec<String>,
    pub warnings: Vec<Warning>,
    pub chart: Option<ChartTrace>,
    /// The objects of a Helm release that has this chart's version and values.
    pub helm_objects: Vec<Value>,
    /// The version of such a release and that of the chart, if they differ.
    pub other_version: Option<(String, String)>,
    /// A chart may make passwords or keys.
    pub generates: bool,
    /// It has read something that was decrypted, looked up, may be random or is not traced, so it is not cached.
    pub is_transient: bool,
    pub programs: RefCell<BTreeSet<Program>>,
    /// A chart may leave out an object that lacks Helm's marks of ownership.
    pub checks_ownership: bool,
    /// The repository's kustomizations that were built, with their names, and those that they include.
    pub built: Vec<(String, String)>,
    pub included: Vec<String>,
    /// The `generateName` of each hook so far.
    name_prefixes: Vec<String>,
    /// The passes of one render share it.
    pub room: Rc<Room>,
}

/// The files of one source, and how far they are trusted.
#[derive(Clone)]
pub struct Place {
    pub tree: Tree,
    /// None for the repository itself. Only its files have variables replaced.
    pub address: Option<String>,
    /// Its SOPS files may be opened with the platform's keys.
    pub decrypts: bool,
    /// The remotes that these files name are followed too.
    pub follows: bool,
    /// They came out of a chart's archive.
    pub is_packed_chart: bool,
}

impl Place {
    pub fn name(&self, path: &str) -> String {
        match &self.address {
            None => path.into(),
            Some(address) if path.is_empty() || path == "download" => address.clone(),
            Some(address) => format!("{address}//{path}"),
        }
    }
}

pub struct Rendered {
    pub object: Object,
    pub is_from_chart: bool,
}

pub fn is_yaml(path: &str) -> bool {
    let name = split(path).1.to_lowercase();
    !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension))
}

pub fn is_manifest(path: &str) -> bool {
    is_yaml(path) && !split(path).1.to_lowercase().starts_with("values")
}

pub fn fill_namespace(body: &mut Value, namespace: &str) {
    if body.text("/metadata/namespace").is_empty() {
        set_pointer(body, "/metadata/namespace", namespace.into());
    }
}

impl<'a> Pass<'a> {
    pub fn new(renderer: &'a Renderer, app: &'a str, spec: &'a AppSpec, vars: &Vars, earlier: &'a [Earlier]) -> Self {
        let home = renderer.cluster.home(app);
        let (tree, vars) = (home.repository.tree.traced(), vars.fork());
        let (pins, secrets, warnings, helm_objects, built, included) = Default::default();
        Self {
            renderer,
            app,
            spec,
            home,
            source: None,
            fetcher: renderer.fetcher_for(spec),
            earlier,
            tree,
            vars,
            only_pins: None,
            room: Rc::default(),
            pinning: Pinning::Obey,
            repeats: None,
            pins,
            opened: HashMap::new(),
            secrets,
            warnings,
            chart: None,
            helm_objects,
            other_version: None,
            generates: false,
            is_transient: false,
            programs: RefCell::default(),
            checks_ownership: false,
            built,
            included,
            name_prefixes: Vec::new(),
        }
    }

    pub fn own(&self) -> Place {
        Place { tree: self.tree.clone(), address: None, decrypts: true, follows: false, is_packed_chart: false }
    }

    pub fn all_secrets(&self) -> Vec<String> {
        self.secrets.iter().cloned().chain(self.vars.used_secrets().map(String::from)).collect()
    }

    /// Runs a program whose output depends only on `inputs`, or reuses its output from another cluster.
    pub fn output_of(&self, program: Program, inputs: Digest, run: impl Fn() -> Outcome<String>) -> Outcome<String> {
        self.programs.borrow_mut().insert(program);
        self.renderer.pool.output(&self.renderer.cluster.name, inputs, run)
    }

    /// The app's warnings, less those that it allows.
    pub fn unallowed_warnings(&self) -> impl Iterator<Item = &Warning> {
        self.warnings.iter().filter(|warning| !self.spec.allowed_warnings.contains(&warning.code))
    }

    pub fn warn(&mut self, code: WarningCode, message: impl ToString) {
        self.warnings.push(code.with(message.to_string()));
    }

    fn verify(&self, pin: &Pin, signer: &Signer) -> Outcome<String> {
        let signer = match signer {
            Signer::Key(path) => Signer::key(&self.tree.text(path)?),
            keyless => keyless.clone(),
        };
        self.fetcher.verify(pin, &signer)
    }

    fn vendor(&self) -> Vendor {
        match Arc::ptr_eq(self.home.repository, &self.renderer.cluster.repository) {
            true => self.renderer.vendor.clone(),
            false => Vendor::reading(&self.home.repository.tree),
        }
    }

    /// `update` is that of the entry which names the remote, or leads to it.
    pub fn pin(&mut self, remote: &Remote, follow: bool, signer: Option<&Signer>, update: Update) -> Outcome<Pin> {
        let is_named =
            matches!(remote, Remote::Image { .. }) || self.source.is_some_and(|it| it.remote.as_ref() == Some(remote));
        let is_of_container = matches!(remote, Remote::Image { .. })
            && !self.spec.images.iter().any(|it| it.remote().as_ref() == Some(remote));
        let pinning = match self.only_pins.unwrap_or(self.pinning) {
            // A newer chart may have other images.
            Pinning::Auto if update == Update::Manual && is_of_container => Pinning::AddMissing,
            Pinning::Auto if update == Update::Manual => Pinning::Obey,
            // A newer chart may have other dependencies.
            Pinning::Auto if !is_named => Pinning::AddMissing,
            pinning => pinning,
        };
        let (mut pin, warning) = self.renderer.pin(self.app, self.spec, remote, follow, pinning)?;
        let verified = signer.map(|signer| self.verify(&pin, signer)).transpose()?;
        pin.verified = verified.filter(|_| self.only_pins.is_some());
        let pinned = Pinned { remote: remote.clone(), pin: pin.clone(), followed: follow };
        if !self.pins.contains(&pinned) {
            self.pins.push(pinned);
            self.warnings.extend(warning.map(|message| WarningCode::MovingLink.with(message)));
        }
        Ok(pin)
    }

    /// Fetches a remote. The path that it gives is that of the remote's only file or folder, or else of its root.
    pub fn open(&mut self, remote: &Remote, follow: bool, signer: Option<&Signer>) -> Outcome<(Place, String)> {
        remote.check_login().map_err(render_failed)?;
        let pin = self.pin(remote, follow, signer, self.source.map(|source| source.update).unwrap_or_default())?;
        let required = self.spec.confinement.as_ref().and_then(|confinement| confinement.verify.as_ref());
        required
            .filter(|_| pin.address.starts_with("oci://"))
            .map(|signer| self.fetcher.verify(&pin, signer))
            .transpose()?;
        let vendor = if follow { self.vendor().read_only() } else { self.vendor() };
        let fetched = match self.opened.entry((pin.address.clone(), pin.digest.clone(), follow)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.fetcher.open(&pin, &vendor, &self.vars.budget)?).clone(),
        };
        let path = match (fetched.file, &fetched.tree.names("")?[..]) {
            (Some(file), _) => file,
            (None, [only]) => only.clone(),
            _ => String::new(),
        };
        // A team must not reach other repositories with the platform's credentials, unless the lock or `allowSources` allows each.
        let follows = follow && (self.spec.settings.service_account.is_none() || self.spec.confinement.is_some());
        let place = Place {
            tree: fetched.tree,
            address: Some(pin.address.clone()),
            decrypts: false,
            follows,
            is_packed_chart: !matches!(remote, Remote::Git { .. }),
        };
        Ok((place, path))
    }

    /// A YAML file, decrypted and with its variables replaced if it is the repository's own.
    pub fn documents(&mut self, place: &Place, path: &str) -> Outcome<Vec<Node>> {
        let (text, name) = (place.tree.text(path)?, place.name(path));
        let locate = |fault: Fault| unrenderable(fault.quoting(&name, &text));
        let yaml::Parsed { mut documents, duplicates, surprises } = self.parse(&text).map_err(locate)?;
        if sops::is_encrypted(&documents) && self.renderer.reach == Reach::Everything {
            self.decrypting(place, path, |keys| keys.documents(&mut documents))?;
        }
        if place.address.is_none() {
            for (code, faults) in [(WarningCode::DuplicateKey, duplicates), (WarningCode::AmbiguousYaml, surprises)] {
                faults.into_iter().take(5).for_each(|fault| self.warn(code, fault.in_file(&name)));
            }
            documents.iter_mut().try_for_each(|document| self.vars.replace_in(document)).map_err(locate)?;
        }
        Ok(documents)
    }

    /// For text that becomes the app's objects.
    pub fn parse(&self, text: &str) -> Result<yaml::Parsed, Fault> {
        // A tenant must not make the platform's renders wait.
        let live = self.renderer.facts.live.as_deref().filter(|_| self.spec.confinement.is_none());
        live.into_iter().for_each(|live| self.room.make(text.len(), live));
        yaml::parse_within(text, &self.vars.budget)
    }

    /// As [`collect`], after the source's `envsubst`, which may give an object its name or its namespace.
    pub fn collect_built(
        &mut self,
        mut document: Node,
        file: &str,
        is_from_chart: bool,
        objects: &mut Vec<Rendered>,
    ) -> Outcome<()> {
        let text = |key: &str| document.get(key).and_then(Node::as_text).unwrap_or_default();
        let kind = GroupKind::new(text("apiVersion").split_once('/').unwrap_or_default().0, text("kind"));
        match self.source {
            Some(source) if source.excludes(&kind) => return Ok(()),
            Some(source) if source.envsubst => {
                envsubst(&mut document, &mut self.vars).map_err(|fault| unrenderable(fault.in_file(file)))?
            }
            _ => {}
        }
        name_hook(&mut document, self.app, hook_annotations(self.spec), &mut self.name_prefixes);
        collect(document, file, is_from_chart, objects)
    }

    pub fn decrypting<T>(
        &mut self,
        place: &Place,
        path: &str,
        decrypt: impl FnOnce(&mut sops::Decrypter) -> Result<T, String>,
    ) -> Outcome<T> {
        let failed = |why: String| render_failed(format!("{}: {why}", place.name(path)));
        if self.spec.confinement.is_some() {
            let message = format!(
                "{}: it is encrypted with SOPS, but a team's app or a preview gets no decryption",
                place.name(path)
            );
            return Err(Problem::new(Reason::NotAllowed, message)
                .with_hint("have an operator make the Secret, or the platform hand it over under `vars`"));
        }
        if !place.decrypts {
            return Err(failed(
                "it is encrypted with SOPS, but only files in the main repository are decrypted".into(),
            )
            .with_hint("for a `git` source that may read every secret that trueup can, set `decrypt: true`"));
        }
        self.is_transient = true;
        let (config, budget) = (&self.renderer.fetcher.config, &self.vars.budget);
        decrypt(&mut sops::Decrypter { config, budget, secrets: &mut self.secrets }).map_err(failed)
    }
}

pub fn collect(document: Node, file: &str, is_from_chart: bool, objects: &mut Vec<Rendered>) -> Outcome<()> {
    const MAX_OBJECTS: usize = 10_000;
    let found = objects_in(document, file).map_err(|fault| unrenderable(fault.in_file(file)))?;
    objects.extend(found.into_iter().map(|object| Rendered { object, is_from_chart }));
    if objects.len() > MAX_OBJECTS {
        return Err(render_failed(format!("{file}: the app is past the limit of 10,000 objects; split it")));
    }
    Ok(())
}
