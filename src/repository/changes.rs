//! How one commit differs from another for a cluster. Whatever goes into a spec must be compared here.

use std::collections::BTreeSet;

use trueup_core::reconcile::CommitChanges;
use trueup_core::spec::{AppName, Lock};

use super::cluster::{Cluster, Member};
use super::layout::Touched;

/// Another app's pin serves where an app has none, so a source's change concerns all that use it.
fn changed_pins<'a>(lock: &'a Lock, other: &'a Lock) -> impl Iterator<Item = &'a String> {
    lock.apps.iter().flat_map(|(app, pins)| {
        let others = other.apps.get(app);
        pins.iter().filter(move |(source, pin)| others.and_then(|it| it.get(*source)) != Some(pin)).map(|it| it.0)
    })
}

impl Cluster {
    /// `touched` is between the two repositories, so this reads no file. None if any app may have changed.
    pub fn changes_since(&self, earlier: &Self, touched: Touched) -> Option<CommitChanges> {
        let (new, old) = (&self.repository, &earlier.repository);
        let is_alike = self.name == earlier.name && self.shared_texts().eq(earlier.shared_texts());
        if !is_alike || new.reads_variables() || old.reads_variables() {
            return None;
        }
        let pins = match (&new.lock, &old.lock) {
            _ if new.lock_digest.is_some() && new.lock_digest == old.lock_digest => BTreeSet::new(),
            (Ok(new), Ok(old)) => changed_pins(new, old).chain(changed_pins(old, new)).cloned().collect(),
            _ => return None,
        };
        let Touched { paths, names: mut specs } = touched;
        let generated = self.members.keys().chain(earlier.members.keys());
        let changed: Vec<AppName> =
            generated.filter(|app| !self.has_same_item(earlier, app, &specs)).cloned().collect();
        specs.extend(changed);
        Some(CommitChanges { specs, paths, pins })
    }

    fn shared_texts(&self) -> impl Iterator<Item = &str> {
        self.stack.layers().chain([&self.repository.defaults]).map(|layer| &*layer.text)
    }

    fn has_same_item(&self, earlier: &Self, app: &AppName, touched: &BTreeSet<AppName>) -> bool {
        let (Some((generator, Member::Item(new))), Some((old_generator, Member::Item(old)))) =
            (self.members.get(app), earlier.members.get(app))
        else {
            return false;
        };
        let [new, old] = [new, old].map(|keys| keys.iter().map(|(key, variable)| (key, &variable.value)));
        generator.name() == old_generator.name() && !touched.contains(generator.name()) && new.eq(old)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::sync::Arc;

    use trueup_core::spec::{Config, RepoConfig, Vars};

    use super::*;
    use crate::repository::{Repository, Variables};
    use crate::source::{Fetcher, Origin};

    const PATHS: &str = "apps/a.yaml apps/a.yml apps/a.YAML apps/a.json apps/a apps/a/x.yaml apps/b.yaml apps/b/x.yaml \
        apps/b/y/z.yaml apps/g.yaml apps/_c.yaml lib/one.yaml lib/two.yaml lib trueup.yaml trueup.lock clusters/c.yaml";
    const SPECS: [&str; 7] = [
        "timeout: 1m\nsources: [{path: lib}]",
        "timeout: 2m",
        "namespace: n\nsources: [{path: lib}]",
        "each: {list: [{name: p, n: x}, {name: q, n: x}]}\nnamespace: ${each.n}\nsources: [{path: lib}]",
        "each: {files: lib/*.yaml}\nnamespace: ${each.namespace}\nsources: [{path: lib}]",
        "namespace: m",
        "{",
    ];

    fn edit(root: &Path, rng: &mut fastrand::Rng) {
        let name = rng.choice(Vec::from_iter(PATHS.split_whitespace())).unwrap();
        let path = root.join(name);
        for above in path.ancestors().take_while(|it| *it != root).filter(|it| it.is_symlink() || it.is_file()) {
            fs::remove_file(above).unwrap();
        }
        let _ = fs::remove_dir_all(&path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let text = match name {
            "trueup.yaml" => format!("defaults: {{settle: {}s}}", rng.u8(1..3)),
            "clusters/c.yaml" => format!("defaults: {{timeout: {}m}}", rng.u8(3..5)),
            "trueup.lock" => "version: 1\napps: {}".into(),
            _ => rng.choice(SPECS).unwrap().into(),
        };
        match rng.u8(..8) {
            0 | 1 => {}
            2 => std::os::unix::fs::symlink(rng.choice(["../lib/one.yaml", "../lib"]).unwrap(), path).unwrap(),
            _ => fs::write(path, text).unwrap(),
        }
    }

    fn commit(git: &git2::Repository) {
        let mut index = git.index().unwrap();
        index.clear().unwrap();
        index.add_all(["*"], git2::IndexAddOption::DEFAULT, None).unwrap();
        let (tree, by) =
            (git.find_tree(index.write_tree().unwrap()).unwrap(), git2::Signature::now("t", "t@example.test").unwrap());
        let parent = git.head().and_then(|head| head.peel_to_commit()).ok();
        git.commit(Some("HEAD"), &by, &by, "", &tree, &Vec::from_iter(&parent)).unwrap();
    }

    /// The digest that a render's trace has of the spec, and the settings. A faulty app is examined at every commit.
    fn spec_of(cluster: &Cluster, app: &str) -> Result<String, String> {
        let spec = cluster.app(app, &Variables::Offline(None), &Vars::for_cluster(&cluster.name));
        let inputs = |it: &trueup_core::spec::AppSpec| it.inputs_digest(&Default::default(), &Default::default());
        spec.map(|it| format!("{} {:?}", inputs(&it), it.settings)).map_err(|problem| problem.message)
    }

    fn specs_of(cluster: &Cluster) -> Vec<(AppName, Result<String, String>)> {
        cluster.apps.iter().map(|app| (app.clone(), spec_of(cluster, app))).collect()
    }

    #[tokio::test]
    async fn a_commit_read_after_another_is_as_if_read_whole_and_its_changes_miss_no_spec_or_path() {
        let (mut narrowed, mut spared) = (0, 0);
        for seed in 0..6 {
            let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let (git, root) = (git2::Repository::init(&folder).unwrap(), folder.path().join("deploy"));
            fs::create_dir_all(root.join("apps")).unwrap();
            fs::write(root.join("apps/base.yaml"), SPECS[0]).unwrap();
            commit(&git);
            let (url, reference, path) =
                (Some(folder.path().display().to_string()), Some("HEAD".into()), Some("deploy".into()));
            let config =
                Config { repo: RepoConfig { url, reference, path, ..RepoConfig::default() }, ..Config::default() };
            let origin = Origin::new(&Fetcher::new(config.into()));
            let mut earlier = Repository::load(origin.fetch().unwrap()).unwrap();
            for round in 0..60 {
                (0..rng.u8(1..3)).for_each(|_| edit(&root, &mut rng));
                commit(&git);
                let (whole, after) = (
                    Repository::load(origin.fetch().unwrap()),
                    Repository::load_after(origin.fetch().unwrap(), &earlier),
                );
                let read =
                    |it: &crate::source::Outcome<Arc<Repository>>| it.clone()?.cluster(None).map(|it| specs_of(&it));
                assert_eq!(read(&after), read(&whole), "seed {seed}, round {round}");
                let Ok(later) = after else { continue };
                let paths = later.tree.changes_since(&earlier.tree).unwrap();
                for path in PATHS.split_whitespace().map(|name| format!("deploy/{name}")) {
                    let is_named =
                        paths.iter().any(|it| Path::new(it).starts_with(&path) || Path::new(&path).starts_with(it));
                    assert!(
                        is_named || later.tree.identity(&path) == earlier.tree.identity(&path),
                        "{path}, {paths:?}"
                    );
                }
                let both = later.cluster(None).ok().zip(earlier.cluster(None).ok());
                if let Some((changes, new, old)) = both
                    .and_then(|(new, old)| Some((new.changes_since(&old, later.touched_since(&earlier)?)?, new, old)))
                {
                    narrowed += 1;
                    for app in new.apps.intersection(&old.apps).filter(|app| !changes.specs.contains(*app)) {
                        spared += 1;
                        let was = spec_of(&old, app);
                        assert!(was.is_err() || spec_of(&new, app) == was, "{app}: seed {seed}, round {round}");
                    }
                }
                earlier = later;
            }
        }
        assert!(narrowed > 50 && spared > narrowed, "{narrowed}, {spared}");
    }
}
