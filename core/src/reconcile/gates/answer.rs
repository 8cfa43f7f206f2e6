use jiff::Timestamp;

use crate::record::ClosedGate;
use crate::status::Problem;

/// Whether one gate, or several, let a change through.
#[derive(Debug, Default)]
pub struct Answer {
    /// The gates that are closed. The first is the one that is reported.
    pub closed: Vec<ClosedGate>,
    /// Some gate cannot answer yet.
    pub is_pending: bool,
    /// The pins that no earlier cluster has tried, as sentences.
    pub untried: Vec<String>,
}

impl Answer {
    pub fn closed(problem: Problem, until: Option<Timestamp>) -> Self {
        Self { closed: vec![ClosedGate { problem, until, app: None }], ..Self::default() }
    }

    pub fn pending() -> Self {
        Self { is_pending: true, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.closed.is_empty() && !self.is_pending
    }

    pub fn and(mut self, other: Self) -> Self {
        self.closed.extend(other.closed);
        self.untried.extend(other.untried);
        Self { is_pending: self.is_pending || other.is_pending, ..self }
    }

    /// The first closed gate, with the others as its evidence.
    pub fn reported(&self) -> Option<ClosedGate> {
        let problem = Problem::first_of(self.closed.iter().map(|gate| gate.problem.clone()))?;
        Some(ClosedGate { problem: problem.with_evidence(&self.untried).bounded(), ..self.closed[0].clone() })
    }
}
