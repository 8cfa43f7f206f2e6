//! Which commit a cluster with `after` may take.

use std::sync::Arc;

use trueup_core::record::ClusterRecord;
use trueup_core::spec::AppName;
use trueup_core::status::{list, short_revision};

use super::cluster::Cluster;
use super::layout::Repository;
use crate::source::{Origin, Outcome};

/// How far the earlier cluster has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    proved: Option<String>,
    unproved: Vec<AppName>,
}

/// An `Err` is why the cluster cannot be seen.
pub type Upstream = Result<Progress, String>;

impl Progress {
    /// `name` is what the configuration calls the cluster that `record` was read from.
    pub fn of(name: &str, record: Option<&ClusterRecord>) -> Upstream {
        let Some(record) = record else { return Ok(Self::default()) };
        if ![name, ""].contains(&record.cluster.as_str()) {
            return Err(format!("its kubeconfig leads to the records of the cluster {}", record.cluster));
        }
        Ok(Self { proved: record.proved.clone(), unproved: record.unproved.iter().take(100).cloned().collect() })
    }
}

pub struct Allowed {
    /// None while there is nothing to take.
    pub cluster: Option<Arc<Cluster>>,
    /// What the cluster waits for.
    pub note: Option<String>,
    /// A later commit has overtaken the promoted one.
    pub ends_promotion: bool,
}

/// The newest proved or promoted commit that is on the branch. A cluster moves back only when the branch itself has been rewound.
fn choose<'a>(
    newest: &'a str,
    live: Option<&'a str>,
    passed: impl Iterator<Item = &'a str> + Clone,
    descends: impl Fn(&str, &str) -> Outcome<bool>,
) -> Outcome<Option<&'a str>> {
    if passed.clone().chain(live).any(|commit| commit == newest) {
        return Ok(Some(newest));
    }
    let mut chosen = live;
    for commit in passed {
        let is_ahead = || match chosen {
            None => Ok(true),
            Some(chosen) if descends(newest, chosen)? => descends(commit, chosen),
            // A force push has taken the chosen commit off the branch, and it may be gone for good.
            Some(chosen) => Ok(descends(chosen, commit) == Ok(false)),
        };
        if chosen != Some(commit) && descends(newest, commit)? && is_ahead()? {
            chosen = Some(commit);
        }
    }
    Ok(chosen)
}

/// Finds the newest commit that this cluster may take. This may fetch, so it blocks.
pub fn allowed(origin: &Origin, head: Cluster, upstream: Upstream, own: &ClusterRecord) -> Outcome<Allowed> {
    let Some(earlier) = head.after().map(str::to_owned) else {
        return Ok(Allowed { cluster: Some(Arc::new(head)), note: None, ends_promotion: true });
    };
    let newest = head.repository.revision.clone();
    let passed = upstream.iter().flat_map(|it| &it.proved).chain(&own.promoted).map(String::as_str);
    let chosen = choose(&newest, own.revision.as_deref(), passed, |commit, other| origin.descends(commit, other))?;
    let ends_promotion =
        chosen.zip(own.promoted.as_ref()).is_some_and(|(it, promoted)| origin.descends(it, promoted) == Ok(true));
    if chosen == Some(&newest) {
        return Ok(Allowed { cluster: Some(Arc::new(head)), note: None, ends_promotion });
    }
    let waits = format!("commit {} waits until it has proved itself on {earlier}", short_revision(&newest));
    let note = match &upstream {
        Ok(progress) if progress.unproved.is_empty() => format!("{waits}; `trueup promote` lets it past"),
        Ok(progress) => {
            format!("{waits}, where {} must be Healthy; `trueup promote` lets it past", list(&progress.unproved))
        }
        Err(why) => format!("{waits}, but trueup cannot see {earlier}: {why}"),
    };
    let load = |commit: &str| match origin.at(commit) {
        // A force push may have erased the live commit. The records still hold what it rendered.
        Err(_) if chosen == own.revision.as_deref() => Ok(None),
        checkout => Repository::load(checkout?).map(Some),
    };
    // A folder has no earlier revisions, and a commit from before this cluster's file existed has nothing for it.
    let repository = chosen.filter(|_| origin.folder().is_none()).map(load).transpose()?.flatten();
    let repository = repository.filter(|repository| repository.cluster_names().contains(&head.name.as_str()));
    let cluster = repository.map(|repository| repository.cluster(Some(&head.name))).transpose()?;
    Ok(Allowed { cluster: cluster.map(Arc::new), note: Some(note), ends_promotion })
}

#[cfg(test)]
mod tests {
    /// A commit's name is its history: `abc` is the child of `ab`. One that ends in `?` cannot be fetched.
    fn choose<'a>(newest: &'a str, live: &'a str, passed: &[&'a str]) -> &'a str {
        let descends = |commit: &str, other: &str| match commit.ends_with('?') {
            true => Err(crate::source::render_failed("it is erased")),
            false => Ok(commit != other && commit.starts_with(other)),
        };
        super::choose(newest, Some(live), passed.iter().copied(), descends).unwrap().unwrap()
    }

    #[test]
    fn the_newest_commit_that_has_passed_is_taken() {
        assert_eq!(choose("abcd", "a", &["abc", "ab"]), "abc");
        assert_eq!(choose("abcd", "a", &["ab", "abc"]), "abc");
        assert_eq!(choose("abcd", "abc", &["ab"]), "abc");
    }

    #[test]
    fn a_commit_from_another_branch_is_never_taken() {
        assert_eq!(choose("abc", "ab", &["abX"]), "ab");
        assert_eq!(choose("abc", "abc", &["abcX"]), "abc");
    }

    #[test]
    fn a_commit_that_was_merged_in_is_not_taken_in_place_of_the_live_one() {
        let descends = |commit: &str, _: &str| Ok(commit == "merge");
        assert_eq!(super::choose("merge", Some("live"), ["side"].into_iter(), descends), Ok(Some("live")));
    }

    #[test]
    fn a_force_push_moves_a_cluster_only_once_its_commit_has_passed() {
        assert_eq!(choose("abX", "abc", &["a"]), "abc");
        assert_eq!(choose("abX", "ab?", &["a"]), "ab?");
        assert_eq!(choose("abX", "ab?", &["abX"]), "abX");
        assert_eq!(choose("abXY", "abc", &["abX"]), "abX");
        assert_eq!(choose("ab", "abc", &["abc"]), "abc");
        assert_eq!(choose("ab", "abc", &["ab"]), "ab");
    }
}
