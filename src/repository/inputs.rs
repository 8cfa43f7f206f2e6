//! Digests of what an app's spec is made from. They cost far less than making it.

use trueup_core::manifest::Digest;

use super::cluster::{Cluster, Member};
use crate::source::join;

impl Cluster {
    /// Of what goes into every spec. None if that takes variables from the cluster.
    pub fn shared_inputs(&self) -> Option<Digest> {
        let texts: Vec<&str> = self.stack.layers().chain([&self.repository.defaults]).map(|it| &*it.text).collect();
        let is_whole = !texts.iter().any(|text| text.contains("varsFrom"));
        is_whole.then(|| Digest::of(&(&self.name, texts, self.repository.lock.is_ok())))
    }

    /// Of the rest, except what `needs` may name. None if not all of it is in this repository.
    pub fn own_inputs(&self, app: &str) -> Option<Digest> {
        let (name, text, item) = match self.members.get(app) {
            None => (app, self.repository.spec_text(app)?, None),
            Some((generator, Member::Item(keys))) => (&**generator.name(), &*generator.template.text, Some(keys)),
            Some(_) => return None,
        };
        let item: Vec<_> = item.into_iter().flat_map(|keys| keys.iter()).map(|(key, var)| (key, &var.value)).collect();
        let has_folder = self.repository.tree.kind(&join("apps", name)).ok()?.is_some();
        let pins = self.repository.lock.as_ref().ok().and_then(|lock| lock.apps.get(name));
        (!text.contains("varsFrom")).then(|| Digest::of(&(name, text, item, has_folder, format!("{pins:?}"))))
    }
}
