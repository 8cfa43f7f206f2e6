//! The words that stories are told in. `Debug` prints each as the Rust that makes it.

/// Every variant by its bare name.
pub mod words {
    pub use super::Action::*;
    pub use super::Aim::*;
    pub use super::Ask::*;
    pub use super::Edit::*;
    pub use super::Fault::*;
    pub use super::Gate::*;
    pub use super::Hand::*;
    pub use super::Hook::*;
    pub use super::Mishap::*;
    pub use super::Quirk::*;
    pub use super::Setting::*;
    pub use super::Site::*;
    pub use super::Webhook::*;
}

type App = &'static str;
/// As reports name it: `ConfigMap/shop/a`.
type Object = &'static str;
type Seconds = u64;

/// An installation of trueup, with its own repository and state namespace. It starts with its first commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    A,
    B,
}

impl Site {
    pub const ALL: [Self; 2] = [Self::A, Self::B];

    pub fn namespace(self) -> &'static str {
        ["trueup-system", "team-b"][self as usize]
    }

    pub fn manager(self) -> &'static str {
        ["trueup", "trueup/team-b"][self as usize]
    }

    pub fn label(self) -> &'static str {
        ["owner.trueup/trueup-system", "owner.trueup/team-b"][self as usize]
    }

    pub fn other(self) -> Self {
        Self::ALL[1 - self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Edits in a row make one commit.
    Git(Site, Edit),
    /// In milliseconds.
    Wait(u64),
    Kubectl(Hand, Object),
    /// Through the mailbox. Nothing is asked while an earlier request has no answer.
    Trueup(Site, Ask),
    Inject(Site, Fault),
    /// Something befalls the request of this kind that comes after so many others.
    Arm(Site, Aim, u8, Mishap),
    /// For so long, an admission webhook treats writes to the object in this way.
    Admission(Object, Webhook, Seconds),
    /// The API server answers no one.
    Outage(Seconds),
    /// Every watch ends with a 410.
    Compact,
    Backup,
    /// etcd goes back to the last backup, and the API server restarts.
    Restore,
    /// The same under a running API server, whose watches fall silent.
    RestoreQuietly,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    /// Adds or changes an object. The number is its content.
    Put(App, Object, u8, Quirk),
    /// The same for a hook, which makes the app a chart.
    PutHook(App, Object, Hook, Quirk),
    Wave(App, Object, i8),
    Omit(App, Object),
    /// To this app, from whichever has it.
    Move(Object, App),
    Rename(App, App),
    Remove(App),
    Set(App, Setting),
    /// Adds so many apps of eight ConfigMaps, each write of which waits 25 s in a webhook.
    Crowd(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    Plain,
    /// A Deployment crashes, and a Job fails.
    Fails,
    /// A Job takes 20 s.
    Slow,
    /// A Job has a TTL. A hook is deleted once it has succeeded, and a Secret is then not deleted first.
    Expires,
    /// Its content is in an immutable field.
    Immutable,
    /// The server refuses a Deployment.
    Invalid,
    /// A webhook always answers it with a 500.
    Denied,
    /// It has `trueup/prune: "false"`.
    Annotated,
}

/// `Pre` and `Post` run at an install, an upgrade and a rollback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Pre,
    Post,
    PreDelete,
    PostDelete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Broken(bool),
    Prunes(bool),
    Recreates(bool),
    RollsBack(bool),
    Needs(Option<App>),
    /// Its `namespace`, which is `shop` at first.
    Home(&'static str),
    /// Its manifests are stored in chunks.
    Large,
    /// It comes from a team's repository, through the generator `team`.
    Team,
    /// Its files come in the opposite order.
    Reversed,
    /// Its hooks have trueup's marks, so it is no chart.
    OwnHooks,
    Gated(Gate),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gate {
    #[default]
    Open,
    Approval,
    /// A window denies the first minute, and every second one after it.
    OddMinutes,
    /// A window opens at 03:05 in Berlin, which the change of the clocks brings forward to the 15th minute.
    BerlinNight,
    /// The cluster `staging` takes each commit a little later.
    AfterStaging,
}

/// What a person does to an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hand {
    Create,
    Change,
    Delete,
    /// Deletes it, and creates a copy with the same labels.
    Replace,
    Annotate,
    Unannotate,
    Unlabel,
    /// The finalizer stays until the faults stop.
    AddFinalizer,
    /// Creates a claim that it owns. A Namespace gets one inside it, and a CRD gets an instance.
    AddData,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Suspend(App),
    Resume(App),
    Rollback(App),
    Prune(App),
    Forget(App),
    SuspendAll,
    ResumeAll,
    PruneAll,
    /// Whatever its stored record says is waiting.
    Approve(App),
    Hold(App),
    Unhold(App),
    HoldAll,
    UnholdAll,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The writer dies, and another starts so much later.
    Crash(Seconds),
    /// The writer is told to stop, and hands over.
    Terminate,
    /// The writer is paused. The standby takes over if that outlasts the Lease.
    Freeze(Seconds),
    /// The same, but it runs on and cannot reach the API server.
    Partition(Seconds),
    /// Its watches of this kind, or of all kinds if none is named, are silently behind.
    Lag(&'static str, Seconds),
    BreakWatches,
    LoseRecord(App),
    DamageRecord(App),
    LoseChunks,
    DeleteStateNamespace,
    /// For so long, each render takes 20 s, and each examination of a commit takes one.
    SlowRenders(Seconds),
    FailRenders(Seconds),
    /// No commit arrives, and a new writer has none.
    GitAway(Seconds),
    /// The team's repository is down, or gives half a list: only its first so many apps are offered.
    TeamAway(u8, Seconds),
    /// For so long, no render of a team's app ends.
    TeamSlow(Seconds),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    AnyRequest,
    Reads,
    /// Writes to the state namespace.
    Saves,
    /// Other writes, except for deletes.
    Applies,
    Deletes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    CrashBefore,
    CrashAfter,
    /// It gets a 500, and has no effect.
    Refused,
    ReplyLost,
    ReplyLate(Seconds),
    ArrivesLate(Seconds),
    /// The sender gets an error at once, and the request arrives later all the same.
    Strays(Seconds),
    /// The sender freezes, and the request arrives after the standby has taken over.
    OutlivesLease,
    /// A person gets to the object just before the request does.
    Raced(Hand),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Webhook {
    Unreachable,
    Errors,
    /// For 25 s, and then lets the write through.
    Hangs,
}
