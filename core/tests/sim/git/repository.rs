//! A work tree that edits change, and the commits made of it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::manifests::{Object, key_of};
use super::render::{App, Spec};
use crate::api_server::Key;
use crate::story::{Edit, Setting};

pub struct Commit {
    /// Its place in the history.
    pub index: usize,
    pub revision: String,
    /// In milliseconds.
    pub made_at: u64,
    pub apps: BTreeMap<String, Rc<App>>,
}

impl Commit {
    /// A broken app counts, as it would declare the object if it rendered.
    pub fn declarers<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (&'a String, &'a Rc<App>)> {
        self.apps.iter().filter(move |(_, app)| app.manifests.contains_key(key))
    }
}

#[derive(Default)]
pub struct Repository {
    tree: BTreeMap<String, Spec>,
    is_edited: bool,
    pub history: Vec<Rc<Commit>>,
    /// Every version of every app, by the digest that records know its content by.
    pub versions: BTreeMap<String, Rc<App>>,
}

impl Repository {
    fn app(&mut self, name: &str) -> &mut Spec {
        self.tree.entry(name.into()).or_insert_with(|| Spec { home: "shop", ..Spec::default() })
    }

    /// An edit of something that is not there does nothing.
    pub fn edit(&mut self, edit: Edit) {
        self.is_edited = true;
        match edit {
            Edit::Put(app, name, value, quirk) => self.put(app, key_of(name), Object { quirk, ..Object::plain(value) }),
            Edit::PutHook(app, name, hook, quirk) => {
                self.put(app, key_of(name), Object { quirk, hook: Some(hook), ..Object::plain(1) })
            }
            Edit::Wave(app, name, wave) => {
                let object = self.tree.get_mut(app).and_then(|it| it.objects.get_mut(&key_of(name)));
                object.into_iter().for_each(|object| object.wave = wave);
            }
            Edit::Omit(app, name) => {
                self.tree.get_mut(app).into_iter().for_each(|it| _ = it.objects.remove(&key_of(name)))
            }
            Edit::Move(name, app) => {
                let key = key_of(name);
                let Some(object) = self.tree.values_mut().find_map(|it| it.objects.remove(&key)) else { return };
                self.put(app, key, object);
                self.tree.retain(|_, spec| !spec.objects.is_empty());
            }
            Edit::Rename(_, new) if self.tree.contains_key(new) => {}
            Edit::Rename(old, new) => {
                let Some(spec) = self.tree.remove(old) else { return };
                self.tree.insert(new.into(), spec);
                self.tree.values_mut().filter(|it| it.needs == Some(old)).for_each(|it| it.needs = Some(new));
            }
            Edit::Remove(app) => _ = self.tree.remove(app),
            Edit::Set(app, setting) => self.tree.get_mut(app).into_iter().for_each(|spec| set(spec, setting)),
            Edit::Crowd(apps) => {
                for (app, object) in (0..apps).flat_map(|app| (0..8).map(move |object| (app, object))) {
                    let key = Key::new("ConfigMap", "default", &format!("crowd-{app}-{object}"));
                    self.put(&format!("crowd-{app}"), key, Object::plain(1));
                }
            }
        }
    }

    fn put(&mut self, app: &str, key: Key, object: Object) {
        self.app(app).objects.insert(key, object);
    }

    /// Says whether there were edits to commit.
    pub fn commit(&mut self, made_at: u64) -> bool {
        if !std::mem::take(&mut self.is_edited) {
            return false;
        }
        let mut apps = BTreeMap::new();
        for (name, spec) in &self.tree {
            let same = self.history.last().and_then(|it| it.apps.get(name)).filter(|app| app.spec == *spec);
            let app = same.cloned().unwrap_or_else(|| Rc::new(App::new(spec.clone())));
            self.versions.insert(app.content.digest.to_string(), app.clone());
            apps.insert(name.clone(), app);
        }
        let index = self.history.len();
        self.history.push(Rc::new(Commit { index, made_at, revision: format!("c{index:06}"), apps }));
        true
    }
}

fn set(spec: &mut Spec, setting: Setting) {
    match setting {
        Setting::Broken(is_on) => spec.is_broken = is_on,
        Setting::Prunes(is_on) => spec.keeps_objects = !is_on,
        Setting::Recreates(is_on) => spec.recreates = is_on,
        Setting::RollsBack(is_on) => spec.rolls_back = is_on,
        Setting::Needs(app) => spec.needs = app,
        Setting::Home(namespace) => spec.home = namespace,
        Setting::Team => spec.is_teams = true,
        Setting::Large => spec.is_large = true,
        Setting::Reversed => spec.is_reversed = true,
        Setting::OwnHooks => spec.has_own_hooks = true,
        Setting::Gated(gate) => spec.gate = gate,
    }
}
