//! Asks a forge for its pull requests, or reads a team's repository.

use std::sync::Arc;

use trueup_core::manifest::Budget;
use trueup_core::spec::{IMPLICIT_CLUSTER, Items, Pin, PullRequest, Remote, TeamRepository};
use trueup_core::status::{Problem, Reason};

use super::cluster::{Cluster, Listing};
use super::generator::Generator;
use super::layout::Repository;
use crate::source::{Checkout, Fetcher, Outcome, Round, Vendor, shown};

fn load_team(asked: &TeamRepository, pin: &Pin, cluster: &str, fetcher: &Fetcher) -> Outcome<Cluster> {
    // Many teams are in memory at once.
    let budget = Budget::default().trial();
    let tree = fetcher.open(pin, &Vendor::default(), &budget)?.tree.under(asked.path.trim_start_matches('/'))?;
    let repository = Repository::load_within(Checkout { revision: pin.digest.clone(), tree }, &budget)?;
    let is_nested = |each: &trueup_core::manifest::Node| each.has("repository") || each.has("pullRequests");
    if let Some(layer) = repository.templates.values().find(|layer| layer.keys.get("each").is_some_and(is_nested)) {
        let fault = layer.fault_at("each", "a team's `each` takes only `list`, `folders` or `files`");
        return Err(Problem::from_fault(Reason::NotAllowed, fault));
    }
    repository.cluster((repository.cluster_names() != [IMPLICIT_CLUSTER]).then_some(cluster))
}

impl Generator {
    /// `last` is the listing before this one, and `running` has the pull requests whose previews `cluster` has.
    pub fn list(
        &self,
        cluster: &str,
        last: Option<Listing>,
        running: &[PullRequest],
        fetcher: &Fetcher,
        round: &Round,
    ) -> Outcome<Listing> {
        let each = self.each.as_ref().map_err(Clone::clone)?;
        let asked = match &each.items {
            Items::PullRequests(asked) => {
                return fetcher.pull_requests(asked, running, round).map(Listing::PullRequests);
            }
            Items::Repository(asked) => asked,
            _ => return Ok(Listing::PullRequests(Vec::new())),
        };
        let (fetcher, remote): (_, Remote) = (fetcher.confined(&each.allow_sources), asked.remote());
        let pin = Pin::of(&remote).map_or_else(|| fetcher.resolve(&remote, round).map(|(pin, _)| pin), Ok)?;
        let is_same =
            |last: &Listing| matches!(last, Listing::Team(Some(team)) if team.repository.revision == pin.digest);
        let name_it =
            |problem: Problem| Problem { message: format!("{}: {}", shown(&asked.git), problem.message), ..problem };
        let load = || Ok(Listing::Team(Some(Arc::new(load_team(asked, &pin, cluster, &fetcher).map_err(name_it)?))));
        last.filter(is_same).map_or_else(load, Ok)
    }
}
