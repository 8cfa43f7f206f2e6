//! What `varsFrom` gives. Each object is read once, when an app first asks for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use trueup_core::manifest::{Digest, Masker, Node, ObjectId};
use trueup_core::spec::{Definitions, Var, Vars, VarsFrom};

use crate::source::locked;

type Keys = Result<BTreeMap<String, String>, String>;
type Reader = Box<dyn Fn(&ObjectId) -> Keys + Send + Sync>;

pub enum Variables {
    Live {
        reader: Reader,
        read: Mutex<BTreeMap<ObjectId, Result<Definitions, String>>>,
    },
    /// With the map that `--var-file` gives in place of every `varsFrom`.
    Offline(Option<Node>),
}

impl Variables {
    pub fn live(reader: impl Fn(&ObjectId) -> Keys + Send + Sync + 'static) -> Self {
        Self::Live { reader: Box::new(reader), read: Mutex::default() }
    }

    pub fn read(&self, id: &ObjectId) -> Result<Definitions, String> {
        let Self::Live { reader, read } = self else {
            return Err(format!("{} is in the cluster; give a stand-in with --var-file", id.spoken()));
        };
        let origin: Arc<str> = id.spoken().into();
        let var =
            |(name, text)| (name, Var { value: Node::text(text), is_secret: id.is("Secret"), origin: origin.clone() });
        let fetch = || Ok(Arc::new(reader(id)?.into_iter().map(var).collect()));
        locked(read).entry(id.clone()).or_insert_with(fetch).clone()
    }

    /// A stand-in is given at the cluster's level even if that has no `varsFrom`, as a team has none for what it is handed.
    pub(super) fn push(&self, from: &[VarsFrom], is_for_cluster: bool, vars: &mut Vars) {
        match self {
            Self::Offline(Some(file)) if is_for_cluster || !from.is_empty() => {
                let is_secret = from.iter().any(|from| from.0.is("Secret"));
                let var = |(name, value): &(Node, Node)| {
                    Some((name.as_text()?.to_owned(), Var { is_secret, ..Var::plain(value.clone(), "--var-file") }))
                };
                vars.push(file.entries().iter().filter_map(var).collect::<BTreeMap<_, _>>());
            }
            _ => {
                for VarsFrom(id) in from {
                    match self.read(id) {
                        Ok(definitions) => vars.push(definitions),
                        Err(why) => vars.push_unreadable(&why),
                    }
                }
            }
        }
    }

    fn all_read(&self) -> BTreeMap<ObjectId, Result<Definitions, String>> {
        if let Self::Live { read, .. } = self { locked(read).clone() } else { BTreeMap::new() }
    }

    pub fn objects(&self) -> Vec<ObjectId> {
        self.all_read().into_keys().collect()
    }

    /// Of all that has been read.
    pub fn digest(&self) -> Digest {
        let values =
            |all: &Definitions| Digest::of(&all.iter().map(|(name, var)| (name, &var.value)).collect::<Vec<_>>());
        Digest::of(&self.all_read().iter().map(|(id, read)| (id, read.as_ref().map(values))).collect::<Vec<_>>())
    }

    /// For an error that may quote any secret variable.
    pub fn masker(&self) -> Masker {
        let mut masker = Masker::default();
        let mut add =
            |value: &Node| value.clone().visit(&mut |it| it.as_text().into_iter().for_each(|text| masker.add(text)));
        for definitions in self.all_read().into_values().flatten() {
            definitions.values().filter(|var| var.is_secret).for_each(|var| add(&var.value));
        }
        masker
    }
}
