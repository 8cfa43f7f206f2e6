//! What the words that operators use say of health.

use crate::status::Health;

pub const GOOD: &str = "ready available healthy synced synchronized sync succeeded succeed successful successfully success \
    complete completed reconciled accepted programmed established admitted running active bound deployed installed \
    provisioned created applied valid validated verified configured initialized ok okay online up green normal stable \
    connected approved issued enabled finished done current resolved compliant latest operational serving listening \
    attached mounted registered published passed pass good alive live reachable enforced loaded updated upgraded \
    converged exists settled idle processed activated executed working";
pub const BAD: &str = "fail fails failed failure failures failing error errors err errored erroneous degraded stalled stuck \
    invalid unhealthy crash crashed crashing crashloop backoff broken denied rejected refused forbidden unauthorized \
    aborted exceeded lost down red offline unavailable unreachable terminal timeout timedout noncompliant misconfigured \
    fatal critical fallback disconnected expired abnormal faulted fault faulty corrupt corrupted conflict conflicted \
    unrecoverable irrecoverable unschedulable unsupported unable cannot exception problem problems dead evicted orphaned \
    bad halted interrupted revoked inaccessible disrupted insufficient violated killed";
pub const BUSY: &str = "pending progressing progress inprogress reconciling creating updating upgrading provisioning \
    initializing initialising starting installing deploying waiting awaiting issuing scaling restarting rolling deleting \
    terminating stopping syncing processing preparing applying migrating restoring building bootstrapping bootstrap \
    unknown new queued scheduled scheduling init yellow notready partially partial configuring recovering resizing \
    retrying submitted triggered setup planned requested blocked outdated stale drifted";
/// A state with one of these words is not as it should be. A condition with one may be mere advice.
pub const DOUBTFUL: &str = "warn warning warnings canceled cancelled terminated out missing mismatch inconclusive";
pub const PAUSED: &str = "paused suspended stopped hibernating hibernated disabled";
/// Each of these describes a steady state, unlike other words that end so.
const STEADY_GERUNDS: &str = "running serving listening watching monitoring streaming working leading following \
    enforcing existing passing accepting collecting logging managing discovering replicating binding nothing string";

/// Splits text such as "ReconcileError", "TLSReady" or "not_ready" into lower-case words.
pub fn words(text: &str) -> Vec<String> {
    let (characters, mut spaced) = (text.chars().collect::<Vec<_>>(), String::new());
    for (index, character) in characters.iter().enumerate() {
        let previous = index.checked_sub(1).map_or(' ', |before| characters[before]);
        let ends_acronym = previous.is_uppercase() && characters.get(index + 1).is_some_and(|next| next.is_lowercase());
        if character.is_uppercase() && (previous.is_lowercase() || previous.is_numeric() || ends_acronym) {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

pub fn last_word(text: &str) -> String {
    words(text).pop().unwrap_or_default()
}

pub fn is_in(vocabulary: &str, word: &str) -> bool {
    vocabulary.split_ascii_whitespace().any(|known| known == word)
}

pub fn mentions(vocabulary: &str, text: &str) -> bool {
    words(text).iter().any(|word| is_in(vocabulary, word))
}

pub fn is_negated(text: &str) -> bool {
    mentions("not no non without", text)
}

/// Such as "unready", "incomplete" or "detached".
pub fn is_opposite_of_good(word: &str) -> bool {
    ["un", "in", "not"]
        .iter()
        .any(|prefix| word.strip_prefix(prefix).is_some_and(|rest| is_in(GOOD, rest) || rest == "scheduled"))
}

pub fn is_activity(word: &str) -> bool {
    word.len() > 5 && word.ends_with("ing") && !is_in(STEADY_GERUNDS, word)
}

/// Whether text is made only of state words, so that it is a state whatever its field is called.
pub fn is_plain_state(text: &str) -> bool {
    let all = words(text);
    let is_known =
        |word: &String| [GOOD, BAD, BUSY, "not in"].iter().any(|it| is_in(it, word)) || is_opposite_of_good(word);
    (1..=3).contains(&all.len())
        && all.iter().all(is_known)
        && !mentions("unknown new init latest red green yellow", text)
}

/// What a state such as "Running", "CreateFailed" or "HEALTH_WARN" says.
pub fn state_health(state: &str) -> Option<Health> {
    let (all, is_negated) = (words(state), is_negated(state));
    let any = |vocabulary: &str| all.iter().any(|word| is_in(vocabulary, word));
    let is_over =
        all.last().is_some_and(|word| is_in("complete completed succeeded successful success finished done", word));
    Some(match () {
        _ if any(BAD) && all.first().is_some_and(|word| word == "no") && all.len() == 2 => Health::Healthy,
        _ if all.ends_with(&["failed".into(), "over".into()]) => return None,
        _ if any(BAD) => Health::Failed,
        _ if any(PAUSED) && !is_negated => Health::Suspended,
        _ if is_over && !is_negated && !any("partially partial waiting awaiting pending") => Health::Healthy,
        _ if any(BUSY) || any(DOUBTFUL) || all.iter().any(|word| is_opposite_of_good(word)) => Health::Progressing,
        _ if is_negated && (any(GOOD) || any("found quorum started leader endpoints")) => Health::Progressing,
        _ if all.first().is_some_and(|word| is_activity(word)) && !all.last().is_some_and(|word| is_in(GOOD, word)) => {
            Health::Progressing
        }
        _ if any(GOOD) => Health::Healthy,
        _ if all.iter().any(|word| is_activity(word)) => Health::Progressing,
        _ => return None,
    })
}
