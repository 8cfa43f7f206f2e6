//! Makes a story from a seed.
//!
//! Each seed uses only a few of the objects, quirks and faults, so that those few meet each other often.

use fastrand::Rng;

use super::action::words::*;
use super::action::{Action, Ask, Edit, Fault, Hand, Mishap, Quirk, Site};
use super::races::race;
use super::team::add_team;
use super::weave::{add_gates, add_stages};

pub const APPS: [&str; 4] = ["web", "db", "api", "ops"];
const CRD: &str = "CustomResourceDefinition/widgets.example.test";
/// Objects that make sense together.
const GROUPS: [&[&str]; 9] = [
    &["ConfigMap/shop/a", "ConfigMap/shop/b"],
    &["Secret/shop/login"],
    &["Deployment/shop/web", "ConfigMap/shop/a"],
    &["Job/shop/migrate"],
    &["PersistentVolumeClaim/shop/disk", "Deployment/shop/db"],
    &["Namespace/data", "ConfigMap/data/c"],
    &["Namespace/data", "PersistentVolumeClaim/data/disk"],
    &[CRD, "Widget/shop/w"],
    &["Namespace/shop", "ConfigMap/default/d", "ConfigMap/trueup-system/own"],
];
const HOOKS: [&str; 4] = ["Job/shop/hook", "Job/shop/last", "Job/shop/migrate", "Secret/shop/login"];
const HANDS: [Hand; 11] =
    [Create, Change, Change, Delete, Delete, Replace, Annotate, Unannotate, Unlabel, AddFinalizer, AddData];

struct Author {
    rng: Rng,
    story: Vec<Action>,
    apps: &'static [&'static str],
    objects: Vec<&'static str>,
    quirks: Vec<Quirk>,
    has_hooks: bool,
    has_rival: bool,
    /// Roughly what each repository declares, so that most edits hit something.
    declared: Vec<(Site, &'static str, &'static str)>,
}

pub fn generate(seed: u64) -> Vec<Action> {
    let mut rng = Rng::with_seed(seed);
    let groups: Vec<_> = (0..rng.usize(2..5)).map(|_| GROUPS[rng.usize(..GROUPS.len())]).collect();
    let mut quirks = vec![Plain; 4];
    quirks.extend([Fails, Slow, Expires, Immutable, Invalid, Denied, Annotated].iter().filter(|_| rng.u8(..3) == 0));
    let (apps, has_hooks, has_rival) = (&APPS[..rng.usize(2..=4)], rng.u8(..3) == 0, rng.u8(..5) == 0);
    let (story, declared) = Default::default();
    let mut author = Author { rng, story, apps, objects: groups.concat(), quirks, has_hooks, has_rival, declared };
    author.install(&groups);
    // The weights of commits, races, people's edits, their requests, mishaps and faults.
    let weights =
        [[4, 1], [0; 2].map(|_| author.one_of(&[0, 1, 3])), [0; 2].map(|_| author.one_of(&[0, 1, 3]))].concat();
    let choices: Vec<usize> = weights.iter().enumerate().flat_map(|(index, weight)| vec![index; *weight]).collect();
    for _ in 0..author.rng.usize(4..13) {
        let site = author.site();
        match author.one_of(&choices) {
            0 => author.commit(site),
            1 => author.race(),
            2 => author.meddle(),
            3 => author.ask(site),
            4 => author.arm(site),
            _ => author.fault(site),
        }
        author.wait();
    }
    if author.one_in(60) {
        author.crowd();
    } else if matches!(author.story[0], Git(A, Put("base", ..))) && author.one_in(4) {
        add_team(&mut author.story, &mut author.rng);
    }
    if author.one_in(3) {
        add_stages(&mut author.story, &mut author.rng);
    }
    if author.one_in(3) {
        add_gates(&mut author.story, &mut author.rng, author.apps);
    }
    author.story
}

impl Author {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn site(&mut self) -> Site {
        if self.has_rival && self.one_in(3) { B } else { A }
    }

    fn app(&mut self) -> &'static str {
        self.one_of(self.apps)
    }

    fn object(&mut self) -> &'static str {
        self.objects[self.rng.usize(..self.objects.len())]
    }

    fn quirk(&mut self) -> Quirk {
        self.quirks[self.rng.usize(..self.quirks.len())]
    }

    fn seconds(&mut self) -> u64 {
        self.one_of(&[2, 8, 14, 30, 70])
    }

    /// An app and one of its objects, if the repository has any.
    fn declaration(&mut self, site: Site) -> (&'static str, &'static str) {
        let own: Vec<_> = self.declared.iter().filter(|it| it.0 == site).map(|it| (it.1, it.2)).collect();
        if own.is_empty() { (self.app(), self.object()) } else { self.one_of(&own) }
    }

    fn wait(&mut self) {
        let longest = self.one_of(&[30, 300, 3000, 15_000, 15_000, 30_000, 70_000]);
        self.story.push(Wait(self.rng.u64(longest / 3..longest)));
    }

    fn edit(&mut self, site: Site, edit: Edit) {
        match edit {
            Put(app, object, ..) | PutHook(app, object, ..) => self.declared.push((site, app, object)),
            Omit(app, object) => self.declared.retain(|it| *it != (site, app, object)),
            Remove(app) => self.declared.retain(|it| (it.0, it.1) != (site, app)),
            Move(object, to) => {
                self.declared.iter_mut().filter(|it| (it.0, it.2) == (site, object)).for_each(|it| it.1 = to)
            }
            Rename(app, to) => {
                self.declared.iter_mut().filter(|it| (it.0, it.1) == (site, app)).for_each(|it| it.1 = to)
            }
            Set(..) | Wave(..) | Crowd(_) => {}
        }
        self.story.push(Git(site, edit));
    }

    fn install(&mut self, groups: &[&[&'static str]]) {
        // While no app remains nothing is pruned, so most repositories have one that stays.
        if !self.one_in(4) {
            self.story.push(Git(A, Put("base", "ConfigMap/default/base", 1, Plain)));
        }
        for group in groups {
            let mut app = self.app();
            for object in *group {
                if !self.declared.iter().any(|it| it.2 == *object) {
                    let quirk = if self.one_in(3) { self.quirk() } else { Plain };
                    self.edit(A, Put(app, object, 1, quirk));
                }
                app = if self.one_in(3) { self.app() } else { app };
            }
        }
        for _ in 0..self.rng.usize(..4) {
            let (app, _) = self.declaration(A);
            let setting = self.one_of(&[Recreates(true), Recreates(true), RollsBack(true), Prunes(false), Large]);
            let edit = if self.has_hooks && self.one_in(2) { self.hook(app) } else { Set(app, setting) };
            self.edit(A, edit);
        }
        if self.one_in(4) { self.wait() } else { self.story.push(Wait(15_000)) }
    }

    fn hook(&mut self, app: &'static str) -> Edit {
        let hook = self.one_of(&[Pre, Pre, Post, Post, PreDelete, PostDelete]);
        PutHook(app, self.one_of(&HOOKS), hook, self.quirk())
    }

    fn commit(&mut self, site: Site) {
        for _ in 0..self.one_of(&[1, 1, 1, 2, 2, 3]) {
            let ((app, object), other, value, is_on) =
                (self.declaration(site), self.app(), self.rng.u8(1..4), self.rng.bool());
            let edit = match self.rng.u8(..24) {
                0..3 if self.has_hooks => self.hook(app),
                0..8 => Put(app, object, value, self.quirk()),
                8..11 => Put(other, self.object(), value, self.quirk()),
                11..15 => Omit(app, object),
                15..17 => Move(object, other),
                17 => Rename(app, self.one_of(&APPS)),
                18..20 => Remove(app),
                20 => Set(app, Broken(is_on)),
                21 => Set(app, Needs(Some(other).filter(|other| *other != app))),
                _ => Set(
                    app,
                    self.one_of(&[Prunes(is_on), Recreates(true), RollsBack(is_on), Broken(false), Home("data")]),
                ),
            };
            self.edit(site, edit);
        }
    }

    fn meddle(&mut self) {
        let object = if self.one_in(4) { self.object() } else { self.declaration(A).1 };
        let hand = self.one_of(&HANDS);
        self.story.push(Kubectl(hand, object));
    }

    fn ask(&mut self, site: Site) {
        let ((app, object), any) = (self.declaration(site), self.app());
        let whole = self.one_of(&[SuspendAll, ResumeAll, ResumeAll]);
        let asks =
            [Suspend(app), Resume(app), Resume(any), Rollback(app), Rollback(app), Prune(any), PruneAll, PruneAll];
        let ask: Ask = self.one_of(&[&asks[..], &[Forget(any), whole]].concat());
        // A rollback needs an earlier revision, and a pruning needs something that has left git.
        match ask {
            Rollback(_) if self.one_in(2) => self.edit(site, Put(app, object, 4, Plain)),
            PruneAll if self.one_in(2) => self.edit(site, Omit(app, object)),
            Forget(_) if self.one_in(2) => {
                self.story.extend([Git(site, Set(app, Prunes(false))), Wait(3000)]);
                self.edit(site, Remove(app));
                return self.story.extend([Wait(3000), Trueup(site, Forget(app))]);
            }
            _ => return self.story.push(Trueup(site, ask)),
        }
        self.story.extend([Wait(15_000), Trueup(site, ask)]);
    }

    /// What follows gives the mishap a request to befall.
    fn arm(&mut self, site: Site) {
        let (late, hand) = (self.one_of(&[2, 6, 12, 25]), self.one_of(&[Replace, Annotate, AddData, Change, Delete]));
        let mishaps =
            [CrashBefore, CrashAfter, CrashAfter, Refused, ReplyLost, OutlivesLease, Raced(hand), Raced(hand)];
        let mishap: Mishap = self.one_of(&[&mishaps[..], &[ReplyLate(late), ArrivesLate(late), Strays(late)]].concat());
        let (aim, most) =
            self.one_of(&[(AnyRequest, 20), (Reads, 8), (Saves, 5), (Applies, 3), (Applies, 1), (Deletes, 1)]);
        self.story.push(Arm(site, aim, self.rng.u8(..most), mishap));
        let (app, object) = self.declaration(site);
        match self.rng.u8(..6) {
            0..4 if aim == Deletes => self.edit(site, Omit(app, object)),
            0 => self.ask(site),
            1 => self.meddle(),
            _ => self.commit(site),
        }
        // A second commit meets what the first has left in flight.
        if self.one_in(3) {
            self.story.push(Wait(self.rng.u64(..3000)));
            let second = self.one_of(&[Omit(app, object), Put(app, object, 1, Plain), Put(app, object, 5, Plain)]);
            self.edit(site, second);
        }
    }

    fn fault(&mut self, site: Site) {
        let ((app, object), seconds) = (self.declaration(site), self.seconds());
        let kind = self.one_of(&["", "Secret", object.split('/').next().unwrap()]);
        let fault: Fault = match self.rng.u8(..22) {
            0..3 => Crash(self.one_of(&[1, 16])),
            3 => Terminate,
            4 => Freeze(seconds),
            5 => Partition(seconds),
            6..8 => Lag(kind, seconds),
            8 => BreakWatches,
            9 => LoseRecord(app),
            10 => DamageRecord(app),
            11 => LoseChunks,
            12 => DeleteStateNamespace,
            13 => SlowRenders(seconds),
            14 => FailRenders(seconds),
            15 => GitAway(seconds),
            16 => return self.story.push(Outage(seconds)),
            17 => return self.story.push(Compact),
            18..20 => {
                let webhook = self.one_of(&[Unreachable, Errors, Hangs]);
                self.story.push(Admission(object, webhook, seconds));
                return self.commit(site);
            }
            _ => {
                self.story.push(Backup);
                self.commit(site);
                self.wait();
                let restore = self.one_of(&[Restore, RestoreQuietly]);
                return self.story.push(restore);
            }
        };
        self.story.push(Inject(site, fault));
        match fault {
            GitAway(_) | DamageRecord(_) | LoseChunks if self.one_in(2) => self.story.push(Inject(site, Crash(1))),
            Lag(..) | SlowRenders(_) | FailRenders(_) => self.commit(site),
            _ => {}
        }
    }

    fn race(&mut self) {
        let (app, object) = self.declaration(A);
        for action in race(&mut self.rng, app, object) {
            if let Git(site, edit) = action { self.edit(site, edit) } else { self.story.push(action) }
        }
    }

    fn crowd(&mut self) {
        let (_, object) = self.declaration(A);
        let wait = self.one_of(&[2000, 30_000, 55_000]);
        self.story.extend([Wait(60_000), Git(A, Crowd(9)), Wait(wait), Kubectl(Delete, object), Wait(10_000)]);
    }
}
