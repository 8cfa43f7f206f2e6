//! What one poll or one command has asked of servers, so that apps and clusters which ask the same share the answer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use trueup_core::manifest::Digest;
use trueup_core::spec::Pin;

use super::download::Indexes;
use super::forge::Proposal;
use super::{Outcome, locked};

/// A pin, and a warning about it.
pub type Resolution = Outcome<(Pin, Option<String>)>;

pub struct Answers<T>(Mutex<HashMap<Digest, Arc<OnceLock<T>>>>);

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Answers<T> {
    pub fn get(&self, question: Digest, ask: impl FnOnce() -> T) -> T {
        let answer = locked(&self.0).entry(question).or_default().clone();
        answer.get_or_init(ask).clone()
    }
}

#[derive(Default)]
pub struct Round {
    pub(super) pins: Answers<Resolution>,
    pub(super) tags: Answers<Outcome<Arc<Vec<String>>>>,
    pub(super) indexes: Answers<Arc<Indexes>>,
    pub(super) pull_requests: Answers<Outcome<Vec<Proposal>>>,
}
