//! An app's name, or a pattern for several, as `apps` and `overrides` write it.

use globset::{Glob, GlobMatcher};

use crate::manifest::Fault;
use crate::spec::generator::Naming;

const WILDCARDS: [char; 6] = ['*', '?', '[', ']', '{', '}'];

pub struct Pattern {
    pub text: String,
    pub line: usize,
    /// None for an exact name.
    glob: Option<GlobMatcher>,
}

impl Pattern {
    pub fn new(text: &str, line: usize) -> Result<Self, Fault> {
        if text.is_empty() {
            return Err(Fault::at(line, "this names no app; a name that starts with `!` needs quotes"));
        }
        let glob = text.contains(WILDCARDS).then(|| Glob::new(text).map(|glob| glob.compile_matcher()));
        Ok(Self {
            text: text.into(),
            line,
            glob: glob.transpose().map_err(|error| Fault::at(line, error.to_string()))?,
        })
    }

    pub fn is_exact(&self) -> bool {
        self.glob.is_none()
    }

    /// A generator's name stands for each of its apps.
    pub fn matches(&self, app: &str, generator: Option<&str>) -> bool {
        self.glob.as_ref().map_or_else(|| self.text == app || Some(&*self.text) == generator, |glob| glob.is_match(app))
    }

    pub fn could_match(&self, naming: &Naming) -> bool {
        if self.is_exact() {
            return *self.text == *naming.generator || naming.could_give(&self.text);
        }
        let start = self.text.split(WILDCARDS).next().unwrap_or_default();
        let end = self.text.rsplit(WILDCARDS).next().unwrap_or_default();
        (start.starts_with(&naming.prefix) || naming.prefix.starts_with(start))
            && (end.ends_with(&naming.suffix) || naming.suffix.ends_with(end))
    }

    /// Whether it matches whatever name the generator gives. No name holds a `*`, so only a `*` matches one here.
    pub fn covers(&self, naming: &Naming) -> bool {
        self.matches(&format!("{}***{}", naming.prefix, naming.suffix), Some(&naming.generator))
    }
}
