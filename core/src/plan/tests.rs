//! The plan against a cluster that does whatever it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::api::Served;
use crate::manifest::{Digest, GroupKind, ObjectId};
use crate::record::{self, Content, Entry};
use crate::spec::{AppName, Settings};
use crate::status::{Problem, Reason, State};

const KINDS: [(&str, &str); 4] =
    [("v1", "ConfigMap"), ("v1", "ServiceAccount"), ("v1", "Service"), ("rbac.authorization.k8s.io/v1", "RoleBinding")];

/// Each object's number gives its name and kind; then its app, and its value.
type Commit = Vec<(usize, (usize, u8))>;

fn commit() -> impl Strategy<Value = Commit> {
    prop::collection::btree_map(0..12_usize, (0..3_usize, 0..2_u8), 1..10)
        .prop_map(|objects| objects.into_iter().collect())
}

fn manifest(number: usize, value: u8) -> Value {
    let (api_version, kind) = KINDS[number % KINDS.len()];
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": format!("object-{number}"), "namespace": "shop"}, "value": value})
}

struct Simulation {
    world: World,
    now: Timestamp,
    /// Each object's UID, and the digest that was applied.
    cluster: BTreeMap<ObjectId, (String, Digest)>,
    /// What each app's stored record lists.
    stored: BTreeMap<AppName, BTreeSet<ObjectId>>,
    log: Vec<String>,
}

impl Simulation {
    fn new() -> Self {
        let served = |is_namespaced| Served {
            plural: String::new(),
            is_namespaced,
            versions: vec!["v1".into()],
            is_stored: true,
        };
        let kinds = (0..KINDS.len()).map(|number| (GroupKind::of(&manifest(number, 0)), served(true)));
        let catalog = Catalog {
            kinds: kinds.chain([(GroupKind::parse("Namespace"), served(false))]).collect(),
            ..Catalog::default()
        };
        let mut world = World::new(Role::Writer, Identity::new("state"), Default::default(), Arc::new(catalog.clone()));
        let now = Timestamp::UNIX_EPOCH + Duration::from_secs(1000);
        catalog.kinds.keys().for_each(|kind| world.set_sight(kind, Some(WatchState::Current)));
        world.see(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}), now);
        Self { world, now, cluster: BTreeMap::new(), stored: BTreeMap::new(), log: Vec::new() }
    }

    fn offer(&mut self, commit: &Commit) {
        for app in 0..3 {
            let name = AppName::from(format!("app-{app}"));
            let own = commit.iter().filter(|(_, (owner, _))| *owner == app);
            let entries: Vec<_> =
                own.map(|(number, (_, value))| Entry::new(&manifest(*number, *value), record::Role::Plain)).collect();
            let digest = Digest::of(&entries.iter().map(|entry| entry.digest).collect::<BTreeSet<_>>());
            match entries.is_empty() {
                true if self.world.apps.contains_key(&name) => {
                    self.world.set_desired(&name, Desired::Removed, None, self.now)
                }
                true => {}
                false => self.world.set_desired(
                    &name,
                    Desired::Content(Arc::new(Content { digest, entries, ..Content::default() })),
                    Some(Settings::default()),
                    self.now,
                ),
            }
        }
    }

    fn perform(&mut self, name: &AppName, step: Step) -> Vec<Effect> {
        self.log.push(format!("{name}: {}", step.name()));
        match step {
            Step::Save => {
                self.stored.insert(name.clone(), self.world.apps[name].record.inventory.keys().cloned().collect());
                vec![Effect::Saved(self.world.apps[name].saving.changes)]
            }
            Step::Erase => self.stored.remove(name).map(|_| Effect::Erased).into_iter().collect(),
            Step::Preflight(batch) => {
                let passed = |task: &ObjectTask| Effect::Checked {
                    id: batch.entry(task).id.clone(),
                    digest: batch.entry(task).digest,
                    result: Ok(Passed::default()),
                };
                batch.tasks.iter().map(passed).collect()
            }
            Step::Apply(batch) => batch.tasks.iter().map(|task| self.apply(name, batch.entry(task))).collect(),
            Step::CheckDelete(pruning) => pruning
                .objects
                .into_iter()
                .map(|(id, _)| Effect::Surveyed { id, survey: DeleteCheck::Deletable })
                .collect(),
            Step::Delete(pruning) => {
                let delete = |(id, _): (ObjectId, _)| {
                    self.log.push(format!("deleted {id}"));
                    self.cluster.remove(&id);
                    self.world.see_gone(&id, 0, self.now);
                    Effect::Surveyed { id, survey: DeleteCheck::Gone }
                };
                pruning.objects.into_iter().map(delete).collect()
            }
            other => panic!("nothing calls for {other:?}"),
        }
    }

    fn apply(&mut self, name: &AppName, entry: &Entry) -> Effect {
        assert!(self.stored[name].contains(&entry.id), "{} is written before a stored record lists it", entry.id);
        self.log.push(format!("applied {}", entry.id));
        let (uid, digest) = self.cluster.entry(entry.id.clone()).or_insert((self.log.len().to_string(), entry.digest));
        *digest = entry.digest;
        let live = LiveObject::of(&json!({"metadata": {"uid": uid}}), &self.world.identity, &HealthPolicy::default());
        Effect::Applied {
            id: entry.id.clone(),
            digest: entry.digest,
            live,
            ignored: Vec::new(),
            warnings: Vec::new(),
            withheld_ttl: None,
        }
    }

    /// Gives what was done.
    fn settle(&mut self) -> Vec<String> {
        let start = self.log.len();
        for _ in 0..100 {
            let mut is_quiet = true;
            self.now += Duration::from_secs(11);
            for name in self.world.apps.keys().cloned().collect::<Vec<_>>() {
                let mut decision = decide(&self.world, &self.world.apps[&name], self.now);
                is_quiet &= decision.step.is_none() && decision.edit.is_none();
                if let Some(edit) = decision.edit.take() {
                    self.world.edit(&name, edit, self.now);
                    continue;
                }
                match decision.step.take() {
                    Some(step) => {
                        let effects = self.perform(&name, step);
                        self.world.absorb(&name, effects, self.now);
                    }
                    None => self.world.conclude(&name, &mut decision, self.now),
                }
            }
            if is_quiet {
                return self.log[start..].to_vec();
            }
        }
        panic!("the plan never comes to rest: {:#?}", &self.log[start..]);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_order_of_files_gives_the_same_plan((sorted, shuffled) in commit().prop_flat_map(|it| (Just(it.clone()), Just(it).prop_shuffle()))) {
        let [first, second] = [sorted, shuffled].map(|commit| {
            let mut simulation = Simulation::new();
            simulation.offer(&commit);
            simulation.settle()
        });
        prop_assert_eq!(first, second);
    }

    #[test]
    fn the_cluster_comes_to_equal_each_commit_and_planning_again_changes_nothing(commits in prop::collection::vec(commit(), 1..5)) {
        let mut simulation = Simulation::new();
        for commit in &commits {
            let before = simulation.cluster.clone();
            simulation.offer(commit);
            simulation.settle();
            let declared = commit.iter().map(|(number, (_, value))| manifest(*number, *value));
            let declared: BTreeMap<_, _> = declared.map(|object| (ObjectId::of(&object), Digest::of(&object))).collect();
            prop_assert_eq!(&simulation.cluster.iter().map(|(id, (_, digest))| (id.clone(), *digest)).collect::<BTreeMap<_, _>>(), &declared);
            for (id, (uid, _)) in before.iter().filter(|(id, _)| declared.contains_key(id)) {
                prop_assert_eq!(uid, &simulation.cluster[id].0, "{} was deleted and made again", id);
            }
            prop_assert!(simulation.world.apps.values().all(|app| app.state() == Some(State::Healthy) && app.is_at_rest));
            simulation.offer(commit);
            let again = simulation.settle();
            prop_assert!(again.iter().all(|line| line.ends_with("save")), "{:?}", again);
        }
    }
}

#[test]
fn a_usual_change_is_checked_whole_then_recorded_then_applied_in_stages_and_saved_twice() {
    let mut simulation = Simulation::new();
    simulation.offer(&vec![(0, (0, 0))]);
    simulation.settle();
    simulation.offer(&vec![(0, (0, 1)), (1, (0, 0)), (2, (0, 0))]);
    let expected = [
        "app-0: preflight 3",
        "app-0: save",
        "app-0: apply 3",
        "applied ServiceAccount/shop/object-1",
        "applied ConfigMap/shop/object-0",
        "applied Service/shop/object-2",
        "app-0: save",
    ];
    assert_eq!(simulation.settle(), expected);
}

#[test]
fn a_lack_of_rights_blocks_an_app_only_once_a_new_binding_has_had_time_to_count() {
    for (seconds, state) in [(1, State::Progressing), (10, State::Blocked)] {
        let mut simulation = Simulation::new();
        simulation.offer(&vec![(3, (0, 0))]);
        simulation.settle();
        simulation.now = simulation.world.rights_changed_at.unwrap() + Duration::from_secs(seconds);
        simulation.offer(&vec![(3, (0, 0)), (0, (1, 0))]);
        let (world, now, name) = (&mut simulation.world, simulation.now, AppName::from("app-1"));
        let Entry { id, digest, .. } = Entry::new(&manifest(0, 0), record::Role::Plain);
        let problem = Problem::new(Reason::Rejected, r#"configmaps is forbidden: User "team" cannot patch"#);
        world.absorb(
            &name,
            vec![Effect::Checked { id, digest, result: Err(Refusal { problem, is_wait: false }) }],
            now,
        );
        assert_eq!(decide(world, &world.apps[&name], now).report.unwrap().state, state);
    }
}
