//! Checks the shape of the source code: no import cycles inside a folder, and no I/O or clock in the core.
//!
//! Test modules are left out of both checks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// The segments of a Rust path, such as `["super", "tree", "Tree"]`.
type Path = Vec<String>;

const IO: &[&str] = &["tokio", "kube", "std::fs", "std::process", "std::net", "std::env", "std::thread"];
const CLOCKS: &[&str] =
    &["std::time::Instant::now", "std::time::SystemTime::now", "jiff::Timestamp::now", "jiff::Zoned::now"];
/// Ends the search through re-exports that refer to each other.
const MAX_REEXPORTS: usize = 8;

/// What one file declares and mentions.
#[derive(Default)]
struct File {
    name: String,
    /// The modules that it declares with `mod name;`.
    children: BTreeSet<String>,
    defined: BTreeSet<String>,
    /// The names that `use` brings in, and what each stands for.
    bindings: BTreeMap<String, Path>,
    globs: Vec<Path>,
    imports: Vec<Path>,
    reexports: Vec<Path>,
    /// The paths in its code and in the arguments of its macros.
    mentions: Vec<Path>,
    calls_elapsed: bool,
    /// How many inline modules the visitor is inside.
    depth: usize,
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let is_test = |list: &syn::MetaList| list.path.is_ident("cfg") && list.tokens.to_string() == "test";
    attributes.iter().any(|attribute| attribute.meta.require_list().is_ok_and(is_test))
}

impl File {
    /// Rewrites a path from inside an inline module so that it starts at the file.
    fn relative_to_file(&self, mut path: Path) -> Path {
        let inner = path.iter().take(self.depth).take_while(|segment| *segment == "super").count();
        path.drain(..inner);
        path
    }

    fn add_use(&mut self, tree: &syn::UseTree, mut path: Path, is_public: bool) {
        let (name, alias) = match tree {
            syn::UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.add_use(&inner.tree, path, is_public);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(tree, path.clone(), is_public));
            }
            syn::UseTree::Glob(_) => (None, None),
            syn::UseTree::Name(leaf) => (Some(&leaf.ident), None),
            syn::UseTree::Rename(leaf) => (Some(&leaf.ident), Some(leaf.rename.to_string())),
        };
        path.extend(name.filter(|name| *name != "self").map(ToString::to_string));
        let path = self.relative_to_file(path);
        match alias.or(path.last().cloned()).filter(|_| name.is_some()) {
            Some(name) => drop(self.bindings.insert(name, path.clone())),
            None => self.globs.push(path.clone()),
        }
        if is_public { &mut self.reexports } else { &mut self.imports }.push(path);
    }

    /// syn does not parse a macro's arguments, so any names joined by `::` count as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut paths, mut punctuation) = (Vec::<Path>::new(), String::new());
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) => match (punctuation.as_str(), paths.last_mut()) {
                    ("::", Some(path)) => path.push(name.to_string()),
                    (".", _) => self.calls_elapsed |= name == "elapsed",
                    _ => paths.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
        for path in paths {
            self.mentions.push(self.relative_to_file(path));
        }
    }
}

impl Visit<'_> for File {
    fn visit_item(&mut self, item: &syn::Item) {
        let (attributes, name) = match item {
            syn::Item::Const(it) => (&it.attrs, Some(&it.ident)),
            syn::Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            syn::Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
            syn::Item::Static(it) => (&it.attrs, Some(&it.ident)),
            syn::Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            syn::Item::Trait(it) => (&it.attrs, Some(&it.ident)),
            syn::Item::Type(it) => (&it.attrs, Some(&it.ident)),
            syn::Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
            syn::Item::Impl(it) => (&it.attrs, None),
            syn::Item::Mod(it) => (&it.attrs, None),
            syn::Item::Use(it) => (&it.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_for_tests(attributes) {
            self.defined.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.content.is_none() {
            self.children.insert(module.ident.to_string());
        }
        self.depth += 1;
        visit::visit_item_mod(self, module);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, Path::new(), !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.mentions.push(self.relative_to_file(segments));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.calls_elapsed |= call.method == "elapsed" && call.args.is_empty();
        visit::visit_expr_method_call(self, call);
    }

    /// The `super` in `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Where a path leads.
enum Target {
    Module(Path),
    /// An item, by the module that defines it and its name.
    Item(Path, String),
    /// Something from another crate, or a local variable.
    Outside(Path),
}

/// For each file or subfolder of one folder: the others that it imports, each with one of the imported names.
type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// A crate's files by module path.
struct Crate(BTreeMap<Path, File>);

impl Crate {
    fn on_disk(folder: &str) -> Self {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        Self::load(|name| std::fs::read_to_string(folder.join(name)).ok())
    }

    fn in_memory(files: &[(&str, &str)]) -> Self {
        Self::load(|name| files.iter().find(|file| file.0 == name).map(|file| file.1.into()))
    }

    fn load(read: impl Fn(&str) -> Option<String>) -> Self {
        let (mut files, mut pending) = (BTreeMap::new(), vec![Path::new()]);
        while let Some(module) = pending.pop() {
            let names = match module.join("/") {
                stem if stem.is_empty() => ["lib.rs".into(), "main.rs".into()],
                stem => [format!("{stem}.rs"), format!("{stem}/mod.rs")],
            };
            let found = names.iter().find_map(|name| Some((name.clone(), read(name)?)));
            let (name, text) = found.unwrap_or_else(|| panic!("neither of {names:?} exists"));
            let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{name}: {error}"));
            let mut file = File { name, ..File::default() };
            file.visit_file(&syntax);
            pending.extend(file.children.iter().map(|child| [&module[..], std::slice::from_ref(child)].concat()));
            files.insert(module, file);
        }
        Self(files)
    }

    fn is_folder(&self, module: &[String]) -> bool {
        !self.0[module].children.is_empty()
    }

    /// Follows `path`, as written in `module`, through the re-exports of each mod.rs on its way.
    fn resolve(&self, module: &[String], path: &[String], hops: usize) -> Target {
        let mut at = module.to_vec();
        for (index, name) in path.iter().enumerate() {
            let (file, rest) = (&self.0[&at], &path[index + 1..]);
            let may_follow = hops < MAX_REEXPORTS && (index == 0 || self.is_folder(&at));
            // A function may have its module's name, as in `pub use page::page`.
            let is_child = file.children.contains(name) && !(rest.is_empty() && file.bindings.contains_key(name));
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if is_child => at.push(name.clone()),
                _ if file.defined.contains(name) => return Target::Item(at, name.clone()),
                _ => {
                    if let Some(bound) = file.bindings.get(name).filter(|_| may_follow) {
                        return self.resolve(&at, &[bound, rest].concat(), hops + 1);
                    }
                    let by_glob = may_follow.then(|| self.through_globs(&at, &path[index..], hops)).flatten();
                    return by_glob.unwrap_or_else(|| match index {
                        0 => Target::Outside(path.to_vec()),
                        _ => Target::Item(at, name.clone()),
                    });
                }
            }
        }
        Target::Module(at)
    }

    fn through_globs(&self, module: &[String], path: &[String], hops: usize) -> Option<Target> {
        self.0[module].globs.iter().find_map(|glob| {
            // The glob's own path is not followed through globs, which would never end.
            let Target::Module(source) = self.resolve(module, glob, MAX_REEXPORTS) else { return None };
            match self.resolve(&source, path, hops + 1) {
                Target::Outside(found) if found == path => None,
                target => Some(target),
            }
        })
    }

    /// The modules that `module` imports from, each with the name that it imports.
    fn dependencies(&self, module: &[String]) -> Vec<(Path, String)> {
        let file = &self.0[module];
        // What a mod.rs only passes on is imported by whoever uses it.
        let imports = file.imports.iter().chain(file.reexports.iter().filter(|_| !self.is_folder(module)));
        let paths = imports.map(|path| (path, true)).chain(file.mentions.iter().map(|path| (path, false)));
        let dependency = |(path, is_import): (&Path, bool)| match self.resolve(module, path, 0) {
            Target::Item(owner, name) => Some((owner, name)),
            Target::Module(owner) if is_import && !self.is_folder(&owner) => Some((owner, "the module".into())),
            Target::Module(_) | Target::Outside(_) => None,
        };
        paths.filter_map(dependency).filter(|(owner, _)| owner != module).collect()
    }

    /// The file or subfolder that holds `module`, in the folder that is `depth` levels below the crate's root.
    fn entry(&self, module: &[String], depth: usize) -> String {
        match module.get(..=depth) {
            Some(entry) if self.is_folder(entry) => format!("{}/", entry.join("/")),
            Some(entry) => self.0[entry].name.clone(),
            None => self.0[module].name.clone(),
        }
    }

    /// A line for the shortest cycle through each file or subfolder that is in one.
    fn cycles(&self) -> Vec<String> {
        let mut imports = Imports::new();
        for module in self.0.keys() {
            for (owner, name) in self.dependencies(module) {
                let depth = module.iter().zip(&owner).take_while(|(ours, theirs)| ours == theirs).count();
                imports.entry(self.entry(module, depth)).or_default().entry(self.entry(&owner, depth)).or_insert(name);
            }
        }
        let cycles: BTreeSet<_> = imports.keys().filter_map(|start| shortest_cycle(&imports, start)).collect();
        let describe = |cycle: &Vec<&String>| {
            let steps = cycle.iter().zip(cycle.iter().cycle().skip(1));
            steps.fold(cycle[0].clone(), |line, (from, to)| format!("{line} -> {to} ({})", imports[*from][*to]))
        };
        cycles.iter().map(describe).collect()
    }

    /// A line for each way in which a file does I/O or reads a clock.
    fn impurities(&self) -> Vec<String> {
        let mut found = BTreeSet::new();
        for (module, file) in &self.0 {
            let mentions = file.mentions.iter().filter(|path| path.len() > 1);
            for path in file.imports.iter().chain(&file.reexports).chain(mentions) {
                let Target::Outside(path) = self.resolve(module, path, 0) else { continue };
                let path = path.join("::") + "::";
                let banned = IO.iter().chain(CLOCKS).filter(|banned| path.starts_with(&format!("{banned}::")));
                found.extend(banned.map(|banned| format!("{} names {banned}", file.name)));
            }
            found.extend(file.calls_elapsed.then(|| format!("{} calls elapsed", file.name)));
        }
        found.into_iter().collect()
    }
}

/// The cycle starts at its alphabetically first entry, so that it is the same from whichever entry it was found.
fn shortest_cycle<'a>(imports: &'a Imports, start: &'a String) -> Option<Vec<&'a String>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(mut route) = routes.pop_front() {
        for next in imports.get(*route.last()?).into_iter().flat_map(BTreeMap::keys) {
            if next == start {
                let first = (0..route.len()).min_by_key(|index| route[*index])?;
                route.rotate_left(first);
                return Some(route);
            }
            if seen.insert(next) {
                routes.push_back([&route[..], &[next]].concat());
            }
        }
    }
    None
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_cycle() {
    let in_crate = |folder| Crate::on_disk(folder).cycles().into_iter().map(move |cycle| format!("{folder}: {cycle}"));
    let cycles: Vec<String> = ["core/src", "src"].into_iter().flat_map(in_crate).collect();
    assert!(cycles.is_empty(), "move what both sides need into a file of its own:\n{}", cycles.join("\n"));
}

#[test]
fn the_core_does_no_io_and_reads_no_clock() {
    let found = Crate::on_disk("core/src").impurities();
    assert!(found.is_empty(), "pass the result into the core instead:\n{}", found.join("\n"));
}

/// The cycles of a crate in which `a.rs` imports `b.rs`, and `b.rs` holds `text`.
fn cycles_with(text: &str) -> Vec<String> {
    let root = "mod a; mod b; pub use a::A; pub use a::A as Renamed; pub use b::B;";
    Crate::in_memory(&[("lib.rs", root), ("a.rs", "use super::B; pub struct A;"), ("b.rs", text)]).cycles()
}

#[test]
fn a_cycle_is_found_however_the_import_is_written() {
    for text in [
        "use super::a::A;",
        "use crate::{A};",
        "use super::Renamed;",
        "pub use super::A;",
        "use super::*; fn f(_: A) {}",
        "fn f(_: Vec<crate::A>) {}",
        "fn f() { use super::A; }",
        "fn f() { assert!(matches!(1, super::A)); }",
        "mod inner { use super::super::A; }",
    ] {
        assert_eq!(cycles_with(text), ["a.rs -> b.rs (B) -> a.rs (A)"], "{text}");
    }
}

#[test]
fn tests_comments_and_visibility_make_no_cycle() {
    for text in [
        "#[cfg(test)] mod tests { use crate::A; }",
        "#[cfg(test)] mod tests;",
        "/// See [`super::A`].\npub(super) struct B;",
        "use super::*; fn f(a: u8) -> u8 { a }",
    ] {
        assert_eq!(cycles_with(text), [""; 0], "{text}");
    }
}

#[test]
fn an_item_defined_in_mod_rs_belongs_to_that_file() {
    let cycles = |module| {
        Crate::in_memory(&[("lib.rs", "mod x;"), ("x/mod.rs", module), ("x/run.rs", "use super::Shared;")]).cycles()
    };
    assert_eq!(cycles("mod run; pub use run::run; pub struct Shared;"), [""; 0]);
    assert_eq!(
        cycles("mod run; pub use run::run; pub struct Shared; fn start() { run() }"),
        ["x/mod.rs -> x/run.rs (run) -> x/mod.rs (Shared)"]
    );
}

#[test]
fn a_subfolder_counts_as_one_entry_of_its_folder() {
    let files = [
        ("main.rs", "mod a; mod b; mod x;"),
        ("a.rs", "use crate::b::B;"),
        ("b.rs", "use crate::x; fn f(_: x::One) {}"),
        ("x/mod.rs", "mod one; mod two; pub use one::*;"),
        ("x/one.rs", "pub struct One;"),
        ("x/two.rs", "use crate::a::A;"),
    ];
    assert_eq!(Crate::in_memory(&files).cycles(), ["a.rs -> b.rs (B) -> x/ (One) -> a.rs (A)"]);
}

#[test]
fn io_and_clocks_are_found_however_they_are_named() {
    let found = |text| Crate::in_memory(&[("lib.rs", text)]).impurities();
    for (text, expected) in [
        ("use std::{fmt, fs};", "names std::fs"),
        ("use std::net::*;", "names std::net"),
        ("use kube;", "names kube"),
        ("fn f() { tokio::spawn(g()); }", "names tokio"),
        ("fn f() { dbg!(std::env::args()); }", "names std::env"),
        ("use std::time::Instant as At; fn f() { At::now(); }", "names std::time::Instant::now"),
        ("use jiff::Timestamp; fn f() { None.unwrap_or_else(Timestamp::now); }", "names jiff::Timestamp::now"),
        ("fn f(at: std::time::Instant) { at.elapsed(); }", "calls elapsed"),
    ] {
        assert_eq!(found(text), [format!("lib.rs {expected}")], "{text}");
    }
    assert_eq!(found("fn f(kube: u8, now: jiff::Timestamp) { g(kube) } #[cfg(test)] mod t { use std::fs; }"), [""; 0]);
}
