use std::sync::Arc;

use crate::manifest::{Fault, Node};
use crate::spec::de;
use crate::spec::vars::{Vars, VarsFrom};

/// App keys from one file.
#[derive(Clone, Debug)]
pub struct Layer {
    pub kind: LayerKind,
    pub file: Arc<str>,
    pub text: Arc<str>,
    pub keys: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayerKind {
    Defaults,
    Spec,
    /// An override under the app's name.
    Override,
    /// An override under a pattern, whose edits to sources pass over an app that has no such source.
    Pattern,
}

impl Layer {
    pub fn locate(&self, fault: Fault) -> Fault {
        fault.quoting(&self.file, &self.text)
    }

    /// A fault at one of its keys.
    pub fn fault_at(&self, key: &str, message: impl Into<String>) -> Fault {
        self.locate(Fault::at(self.keys.get(key).map_or(0, |value| value.line), message))
    }

    pub fn vars_from(&self, vars: &Vars) -> Result<Vec<VarsFrom>, Fault> {
        let Some(mut list) = self.keys.get("varsFrom").cloned() else { return Ok(Vec::new()) };
        let read = vars.clone().replace_in(&mut list).and_then(|()| de::read(&list));
        read.map_err(|fault| self.locate(fault))
    }

    pub fn push_vars(&self, vars: &mut Vars) -> Result<(), Fault> {
        self.keys.get("vars").map_or(Ok(()), |map| vars.push_map(map, &self.file)).map_err(|fault| self.locate(fault))
    }

    pub fn var_names(&self) -> impl Iterator<Item = &str> {
        self.keys.get("vars").into_iter().flat_map(Node::entries).filter_map(|(name, _)| name.as_text())
    }
}
