//! The last release, which `hack/released` builds from git's history.

use std::path::Path;
use std::process::Command;

use super::{Report, Run, Scenario, run};

/// `hack/released` names the same commit.
const COMMIT: &str = "d87e800";

impl Scenario {
    /// [`Scenario::command`] for the released binary.
    #[track_caller]
    pub fn released_command(&self, words: &str) -> Command {
        let target = Path::new(env!("CARGO_BIN_EXE_trueup")).ancestors().nth(2).unwrap();
        let binary = target.join(format!("released/{COMMIT}/trueup"));
        assert!(binary.exists(), "there is no {}; run hack/released to build it", binary.display());
        let mut command = self.program(binary.to_str().unwrap());
        command.args(words.split_whitespace());
        command
    }

    #[track_caller]
    pub fn released(&self, words: &str) -> Run {
        run(&mut self.released_command(words))
    }

    /// Commits, and has the released binary sync.
    #[track_caller]
    pub fn released_sync(&self) -> Report {
        self.commit();
        Report::of(self.released(&format!("sync {} -o json --timeout 120s", self.url())))
    }
}
