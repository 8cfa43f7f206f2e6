//! What can go wrong.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    DeletedWhatIsDeclared,
    DeletedAnothersObject,
    DeletedWhatIsAnnotated,
    /// With the reason to keep it, as `trueup prune` lists it.
    DeletedWithoutWaiver(&'static str),
    OverwroteAnothersObject,
    WroteBeforeRecording,
    WroteWhileSuspended,
    WroteWithoutLease,
    /// Two steps of one app wrote one object.
    WroteTwiceAtOnce,
    ErasedWhileWriting,
    UndidRollback,
    RolledBackTwice,
    /// It has met no open gate since it was committed, and has no approval of its own.
    BeganWhatIsHeld,
    AppliedWhatIsHeld,
    DeletedWhatIsHeld,
    /// It came before a lower wave was ready, or before a `pre` hook had succeeded.
    SkippedStage,
    ReaderWrote,
    RanJobAgain,
    HealthyAgainstEvidence,
    RepairStarved,
    /// The rest are judged once the faults have stopped.
    NoWriter,
    NotHealthy,
    DiffersFromGit,
    HoldForgotten,
    Orphaned,
    KeptForNoReason,
    ReaderDisagrees,
    NeverQuiet,
    NeverBacksOff,
    /// Time stands still, or the events never thin out.
    Spins,
    Panicked,
}

#[derive(Debug)]
pub struct Violation {
    pub invariant: Invariant,
    pub message: String,
}

pub type Verdict = Result<(), Violation>;

impl Invariant {
    pub fn broken(self, message: impl Into<String>) -> Verdict {
        Err(Violation { invariant: self, message: message.into() })
    }
}
