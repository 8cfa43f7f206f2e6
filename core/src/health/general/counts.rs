//! What the counts in a status say, such as `readyReplicas` beside `replicas`.

use serde_json::Value;

use super::fields::is_about_now;
use super::words::{is_in, last_word, mentions, words};
use crate::health::verdict::Verdict;
use crate::manifest::Json;

const HAVE: &str = "ready available healthy updated online synced applied";
const DONE: &str = "running active succeeded successful completed deployed installed";
const WANT: &str = "desired expected total target wanted observed";
const LACK: &str = "unavailable unready unhealthy degraded offline errant failing";
/// These words say only that a field is a count.
const FILLERS: &str = "number num count of scheduled current";
const UNITS: &str = "replica instance node member pod machine size";

/// What a field counts: "replica" for `readyReplicas`, and "" for `ready`.
fn unit(key: &str) -> String {
    let kept = words(key).into_iter().filter(|word| ![HAVE, WANT, FILLERS].iter().any(|all| is_in(all, word)));
    kept.map(|word| word.trim_end_matches('s').to_owned()).collect()
}

/// The count that the field `key` of `status` should reach.
fn wanted(status: &Value, spec: &Value, key: &str) -> Option<i64> {
    let own_unit = unit(key);
    let fits = |other: &str| {
        let other = unit(other);
        other == own_unit || own_unit.is_empty() && is_in(UNITS, &other) || other.is_empty() && is_in(UNITS, &own_unit)
    };
    let find = |part: &Value, is_explicit: bool| {
        let totals = part.members("").filter(|(other, _)| {
            !mentions(HAVE, other) && !mentions("current", other) && mentions(WANT, other) == is_explicit
        });
        totals.filter(|(other, _)| fits(other)).find_map(|(_, count)| count.as_i64())
    };
    find(status, true).or_else(|| find(spec, false)).or_else(|| find(status, false))
}

/// Reads "2/3".
fn fraction(text: &str) -> Option<(i64, i64)> {
    let (have, want) = text.split_once('/')?;
    Some((have.trim().parse().ok()?, want.trim().parse().ok()?))
}

/// `spec` is null for a part's status.
pub fn count_signals<'a>(status: &'a Value, spec: &'a Value) -> impl Iterator<Item = Verdict> + 'a {
    let counts = status.members("").filter(|(key, _)| is_about_now(key)).filter_map(move |(key, value)| {
        let is_lack = mentions(LACK, key) || mentions("not", key) && mentions(HAVE, key);
        if is_lack {
            let count = value.as_i64().or_else(|| value.as_array()?.len().try_into().ok())?;
            return (count > 0 && !mentions("max", key)).then(|| Verdict::progressing(format!("{key} is {count}")));
        }
        let is_counted = mentions(HAVE, key) || value.is_string() && is_in(UNITS, &unit(&last_word(key)));
        let counted = || Some((value.as_i64()?, wanted(status, spec, key)?));
        let (have, want) = is_counted.then(|| value.as_str().map_or_else(counted, fraction))??;
        // An address pool has fewer available as it is used.
        let is_spare =
            mentions("available", key) && !(unit(key).is_empty() || UNITS.split(' ').any(|it| unit(key).ends_with(it)));
        match () {
            _ if is_spare => None,
            _ if have < want => Some(Verdict::progressing(format!("{key} is {have} of {want}"))),
            _ => ((mentions("ready", key) || !mentions("updated", key)) && (want > 0 || spec.has("/replicas")))
                .then(Verdict::healthy),
        }
    });
    // As on a Job: `active` counts work that has not finished.
    let is_unfinished = status.number("/active") > 0 && status.has("/succeeded");
    // A count of zero is often left out.
    let lacks_ready = status.number("/replicas") > 0
        && (spec.is_null() && status.has("/updatedReplicas") || status.has("/fullyLabeledReplicas"))
        && !status.members("").any(|(key, _)| mentions("ready available", key));
    let rest = [(is_unfinished, "it has not finished"), (lacks_ready, "none of its replicas is ready")];
    counts.chain(rest.into_iter().filter(|(holds, _)| *holds).map(|(_, why)| Verdict::progressing(why)))
}

/// For an object of which nothing else is known: counts that are only a hint.
pub fn faint_count_signals<'a>(status: &'a Value, spec: &'a Value) -> impl Iterator<Item = Verdict> + 'a {
    status.members("").filter(|(key, _)| is_about_now(key)).filter_map(move |(key, value)| {
        let count = value.as_i64()?;
        if mentions("failed failure failures error errors", key) {
            return (count > 0).then(|| Verdict::progressing(format!("{key} is {count}")));
        }
        let bare = words(key).into_iter().filter(|word| !is_in(DONE, word)).collect::<Vec<_>>().join(" ");
        let is_tally = mentions(DONE, key) || mentions("current", key) || key == "replicas" && spec.has("/replicas");
        let want = is_tally.then(|| wanted(status, spec, &bare))??;
        if count < want {
            Some(Verdict::progressing(format!("{key} is {count} of {want}")))
        } else {
            (want > 0 && mentions(DONE, key)).then(Verdict::healthy)
        }
    })
}

/// Whether `currentVersion` has yet to reach `desiredVersion` or `targetVersion`.
pub fn version_signal(status: &Value) -> Option<Verdict> {
    let first = |keys: [&str; 2]| keys.into_iter().map(|key| status.text(key).to_owned()).find(|it| !it.is_empty());
    let (current, wanted) = first(["/currentVersion", "/version"]).zip(first(["/desiredVersion", "/targetVersion"]))?;
    (!current.contains(&wanted)).then(|| Verdict::progressing(format!("it is at {current}, and not yet at {wanted}")))
}
