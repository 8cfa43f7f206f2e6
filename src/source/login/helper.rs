//! Runs a program that prints a login. Nothing that could be the secret goes into an error.

use tokio::process::Command;
use trueup_core::status::Problem;

use crate::process::{self, Failure, Limits, Output};
use crate::source::fetch_failed;

const MAX_WORD: usize = 16;
/// Such as 401 or X11. No secret is this short.
const MAX_SHORT: usize = 5;

pub fn run(program: &str, arguments: &[impl AsRef<std::ffi::OsStr>], input: &str) -> Result<Output, Failure> {
    process::run(Command::new(program).args(arguments), input.as_bytes(), Limits::of_helper())
}

/// `what` follows the helper's name.
pub fn failed(name: &str, what: impl std::fmt::Display) -> Problem {
    fetch_failed(format!("{name} {what}")).with_hint("run it by hand where trueup runs, to see what it prints")
}

/// For a helper that has ended with a failure. `said` is its explanation.
pub fn exited(name: &str, output: &Output, said: &str) -> Problem {
    let lines = said.lines().filter(|line| !line.trim().is_empty()).map(plain_words);
    let mut lines: Vec<String> = lines.collect();
    failed(name, format!("failed ({})", output.status)).with_evidence(lines.split_off(lines.len().saturating_sub(3)))
}

/// A helper may echo a secret, as `set -x` does, so only what reads as a word is kept.
fn plain_words(line: &str) -> String {
    let is_plain = |word: &str| {
        let word = word.trim_matches(|it: char| it.is_ascii_punctuation());
        let is_letters = word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'\'');
        // Such as AccessDeniedException.
        let is_name = || word.split(char::is_uppercase).skip(1).all(|hump| (2..MAX_WORD).contains(&hump.len()));
        word.len() <= MAX_SHORT
            || is_letters && (word.len() <= MAX_WORD || word.starts_with(char::is_uppercase) && is_name())
    };
    line.split_whitespace().take(40).map(|word| if is_plain(word) { word } else { "…" }).collect::<Vec<_>>().join(" ")
}

/// Whether the text can be a token: one word that a header can hold.
pub fn is_token(text: &str) -> bool {
    !text.is_empty() && text.len() <= 64 << 10 && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_plain_words_of_a_helpers_errors_are_shown() {
        let line =
            "error: can't refresh (401) AccessDeniedException TOKEN=abc ghs_16C7e42F hunter2 quiet-otter, try again.";
        assert_eq!(super::plain_words(line), "error: can't refresh (401) AccessDeniedException … … … … try again.");
    }
}
