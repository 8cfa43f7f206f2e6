//! What people have asked of an app, or of a whole cluster.

use jiff::Timestamp;

use super::gates::Pause;
use crate::manifest::Digest;
use crate::status::PastRequest;

/// This many requests are remembered by name.
const MARKS: usize = 4;
const LOG: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controls {
    /// By `trueup suspend`, rather than in git.
    pub suspension: Option<Box<Pause>>,
    pub hold: Option<Box<Pause>>,
    /// Newest first.
    pub log: Box<[PastRequest]>,
    /// The digests of the names of the last requests, so that none is carried out twice.
    pub marks: Box<[Digest]>,
}

impl Controls {
    pub fn is_suspended(&self) -> bool {
        self.suspension.is_some()
    }

    pub fn has_carried_out(&self, mark: Option<Digest>) -> bool {
        mark.is_some_and(|mark| self.marks.contains(&mark))
    }

    pub fn remember(&mut self, request: PastRequest, mark: Option<Digest>) {
        self.log = [request].into_iter().chain(self.log.iter().cloned()).take(LOG).collect();
        self.marks = mark.into_iter().chain(self.marks.iter().copied()).take(MARKS).collect();
    }

    pub fn pauses(&self) -> impl Iterator<Item = &Pause> {
        self.suspension.iter().chain(&self.hold).map(|pause| &**pause)
    }

    pub fn end_pauses(&mut self, now: Timestamp) {
        self.suspension.take_if(|pause| pause.has_ended(now));
        self.hold.take_if(|pause| pause.has_ended(now));
    }

    /// An earlier release would ignore a hold, and never end a suspension.
    pub(super) fn need_format_2(&self) -> bool {
        self.hold.is_some() || self.pauses().any(|pause| pause.until.is_some())
    }
}
