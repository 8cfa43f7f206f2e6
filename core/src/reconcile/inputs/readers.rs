//! Which apps a commit can have changed, by what their last renders read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::reconcile::interface::CommitChanges;
use crate::reconcile::world::difference;
use crate::record::Content;
use crate::spec::AppName;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Input {
    Path(Arc<str>),
    Pin(Arc<str>),
    /// A spec is faulty once an app that it needs has left.
    Need(AppName),
}

/// An app that is not listed here counts as changed by every commit.
#[derive(Default)]
pub struct Readers {
    by_app: BTreeMap<AppName, Box<[Input]>>,
    by_input: BTreeSet<(Input, AppName)>,
}

impl Readers {
    pub fn insert(&mut self, app: &AppName, content: &Content, needs: &[AppName]) {
        self.remove(app);
        let paths = content.trace.paths.iter().cloned().map(Input::Path);
        let pins = content.trace.pins.iter().map(|pinned| Input::Pin(pinned.remote.to_string().into()));
        let inputs: Box<[Input]> = paths.chain(pins).chain(needs.iter().cloned().map(Input::Need)).collect();
        self.by_input.extend(inputs.iter().map(|input| (input.clone(), app.clone())));
        self.by_app.insert(app.clone(), inputs);
    }

    pub fn remove(&mut self, app: &AppName) {
        for input in self.by_app.remove(app).unwrap_or_default() {
            self.by_input.remove(&(input, app.clone()));
        }
    }

    fn from(&self, input: Input) -> impl Iterator<Item = &(Input, AppName)> {
        self.by_input.range((input, AppName::default())..)
    }

    fn of(&self, input: Input) -> impl Iterator<Item = &AppName> {
        self.from(input.clone()).take_while(move |(other, _)| *other == input).map(|(_, app)| app)
    }

    /// The apps that read this path, a folder that has it, or anything under it.
    fn of_path(&self, path: &str) -> impl Iterator<Item = &AppName> {
        let above = path.match_indices('/').map(move |(end, _)| &path[..end]).chain(["", path]);
        let prefix = format!("{path}/");
        let later = self.from(Input::Path(prefix.as_str().into()));
        let below = later.take_while(move |(input, _)| matches!(input, Input::Path(it) if it.starts_with(&prefix)));
        above.flat_map(|path| self.of(Input::Path(path.into()))).chain(below.map(|(_, app)| app))
    }

    /// The apps among `apps` that these changes may affect, and that must be examined.
    pub fn concerned(&self, changes: &CommitChanges, apps: &BTreeSet<AppName>) -> BTreeSet<AppName> {
        let by_path = changes.paths.iter().flat_map(|path| self.of_path(path));
        let by_pin = changes.pins.iter().flat_map(|pin| self.of(Input::Pin(pin.as_str().into())));
        let needs = self.from(Input::Need(AppName::default()));
        let by_need = needs.filter(|(input, _)| matches!(input, Input::Need(it) if !apps.contains(it))).map(|it| &it.1);
        let named = changes.specs.iter().chain(by_path).chain(by_pin).chain(by_need).filter(|app| apps.contains(*app));
        named.chain(difference(apps.iter(), self.by_app.keys())).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Trace;

    fn concerned(changed: &str, apps: &str) -> String {
        let mut readers = Readers::default();
        for (app, path, needs) in
            [("a", "apps/a", "b"), ("ab", "apps/ab/x.yaml", ""), ("b", "lib", ""), ("all", "", "")]
        {
            let trace = Trace { paths: [path.into()].into(), ..Trace::default() };
            let needs: Vec<AppName> = needs.split_whitespace().map(Into::into).collect();
            readers.insert(&app.into(), &Content { trace, ..Content::default() }, &needs);
        }
        let changes =
            CommitChanges { paths: changed.split_whitespace().map(Into::into).collect(), ..Default::default() };
        Vec::from_iter(readers.concerned(&changes, &apps.split(' ').map(Into::into).collect())).join(" ")
    }

    #[test]
    fn a_path_concerns_the_readers_of_what_is_above_and_below_it_and_no_namesake() {
        assert_eq!(concerned("apps/a/new.yaml", "a ab b all"), "a all");
        assert_eq!(concerned("apps/a", "a ab b"), "a");
        assert_eq!(concerned("apps/ab", "a ab b"), "ab");
        assert_eq!(concerned("apps", "a ab b"), "a ab");
        assert_eq!(concerned("library apps/ab/y.yaml", "a ab b"), "");
    }

    #[test]
    fn an_unknown_app_is_examined_and_so_is_one_whose_need_has_left() {
        assert_eq!(concerned("", "a ab b new"), "new");
        assert_eq!(concerned("lib/x", "a ab"), "a");
    }
}
