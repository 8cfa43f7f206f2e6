//! The one place that reads the server's messages: a refusal blocks, a wait defers, and a transient error says nothing
//! of the object.

use super::{Effect, Refusal, RefusalCause};
use crate::api::ApiError;
use crate::manifest::{Masker, ObjectId};
use crate::record::Entry;
use crate::status::{Problem, Reason, list};

const IMMUTABLE: &[&str] = &[
    "immutable",
    "may not change",
    "cannot change",
    "may not be changed",
    "existing toleration can not be modified",
    "updates to statefulset spec",
    "updates to parameters are forbidden",
    "updates to provisioner are forbidden",
];
/// Server-side apply answers 500 to a manifest that does not fit its schema.
const MISFITS: &[&str] =
    &["failed to create typed patch object", "field not declared in schema", "duplicate entries for key", "expected "];
/// The object's `managedFields` name a version that the server cannot convert it to.
const UNCONVERTIBLE: &[&str] =
    &["failed to convert", "request to convert CR", "failed to prune fields", "failed to update object ("];
const NOT_YET: &[&str] = &[
    "serviceaccount \"default\" not found",
    "status unknown for quota",
    "because it is being terminated",
    "create not allowed while custom resource definition is terminating",
];

#[derive(Debug)]
pub enum Failure {
    Refused(Refusal),
    TransientError(Problem),
}

pub fn foreign_problem(id: &ObjectId, other_installation: &str) -> Problem {
    let message = format!("it belongs to the installation whose records are in {other_installation}");
    let hint = format!(
        "remove it from one repository; if that installation is gone, remove the label owner.trueup/{other_installation}"
    );
    Problem::new(Reason::OwnedByAnotherApp, message).about(id).with_hint(hint)
}

impl Failure {
    pub fn refused(problem: Problem) -> Self {
        Self::Refused(Refusal::blocking(problem))
    }

    pub fn rejected(id: &ObjectId, error: &ApiError) -> Self {
        let problem = rejected(id, error);
        Self::Refused(Refusal { cause: cause_of(&problem.message), ..Refusal::blocking(problem) })
    }

    pub fn terminating(id: &ObjectId) -> Self {
        Self::Refused(Refusal::waiting(
            Problem::new(Reason::NotReady, "the old object is still being deleted").about(id),
        ))
    }

    pub fn obstructed(problem: Problem, by: Vec<ObjectId>) -> Self {
        Self::Refused(Refusal { cause: RefusalCause::Obstructed(by), ..Refusal::blocking(problem) })
    }

    /// `other_installation` is the state namespace of the installation that owns the object.
    pub fn foreign(id: &ObjectId, other_installation: &str) -> Self {
        Self::refused(foreign_problem(id, other_installation))
    }

    pub fn of(id: &ObjectId, error: &ApiError) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| error.message.contains(phrase));
        let waits =
            |reason: Reason, message: &str| Self::Refused(Refusal::waiting(Problem::new(reason, message).about(id)));
        match error.code {
            _ if says(&["failed calling webhook", "conversion webhook for"]) => {
                waits(Reason::WebhookUnavailable, error.message.trim_start_matches("Internal error occurred: "))
            }
            _ if says(NOT_YET) => waits(Reason::MissingReference, &error.message),
            404 if says(&["namespaces \""]) => waits(Reason::MissingReference, &error.message),
            404 if error.message.starts_with("HTTP 404")
                || says(&["could not find the requested resource", "does not serve"]) =>
            {
                waits(Reason::WaitingForKind, "its kind is not served yet")
            }
            500 if says(MISFITS) || is_unconvertible(error) => Self::rejected(id, error),
            _ if error.is_transient() || matches!(error.code, 401 | 409) => {
                Self::TransientError(error.problem().about(id))
            }
            _ => Self::rejected(id, error),
        }
    }

    pub fn into_effect(self, entry: &Entry, masker: &Masker) -> Effect {
        match self {
            Self::TransientError(problem) => Effect::TransientError(problem.masked(masker)),
            Self::Refused(refusal) => Effect::Checked {
                id: entry.id.clone(),
                digest: entry.digest,
                result: Err(Refusal { problem: refusal.problem.masked(masker), ..refusal }),
            },
        }
    }
}

/// The words that may be the names of objects.
pub fn words_of(message: &str) -> impl Iterator<Item = &str> {
    message.split(|it: char| !it.is_alphanumeric() && !"-.:".contains(it)).map(|word| word.trim_end_matches([':', '.']))
}

/// The rule in the cluster that has refused an object.
pub enum Denial<'a> {
    /// `counts_objects` if the object would be one too many, whatever its size.
    Quota {
        name: &'a str,
        counts_objects: bool,
    },
    LimitRange,
    Policy {
        policy: &'a str,
        binding: &'a str,
    },
    Webhook(&'a str),
}

pub fn denial(message: &str) -> Option<Denial<'_>> {
    let between = |start: &str, end: char| Some(message.split_once(start)?.1.split(end).next().unwrap_or_default());
    if let Some(name) = between("exceeded quota: ", ',').or_else(|| between("failed quota: ", ':')) {
        let requested = between("requested: ", ' ').unwrap_or_default().trim_end_matches(',');
        let is_count = |request: &str| {
            request
                .strip_suffix("=1")
                .is_some_and(|it| it.starts_with("count/") || it.ends_with('s') && !it.contains('.'))
        };
        return Some(Denial::Quota { name, counts_objects: requested.split(',').all(is_count) });
    }
    if let Some((policy, binding)) = between("ValidatingAdmissionPolicy '", '\'').zip(between("with binding '", '\'')) {
        return Some(Denial::Policy { policy, binding });
    }
    let is_limited = [" usage per ", "limit to request ratio per "].iter().any(|phrase| message.contains(phrase));
    between("admission webhook \"", '"').map(Denial::Webhook).or(is_limited.then_some(Denial::LimitRange))
}

fn cause_of(message: &str) -> RefusalCause {
    if ["not found", "was found", "does not exist"].iter().any(|phrase| message.contains(phrase)) {
        RefusalCause::MissingObject(words_of(message).map(String::from).collect())
    } else if message.contains("is forbidden: User") {
        RefusalCause::Forbidden
    } else if message.contains("unknown field") {
        RefusalCause::UnknownField
    } else {
        RefusalCause::Other
    }
}

/// Whether an error is of the API server as a whole, rather than of one object's webhook.
pub fn is_outage(error: &ApiError) -> bool {
    error.is_transient() && !error.message.contains("webhook") || error.code == 401
}

pub fn is_unconvertible(error: &ApiError) -> bool {
    error.code == 500
        && !error.message.contains("webhook")
        && (UNCONVERTIBLE.iter().any(|phrase| error.message.contains(phrase))
            || error.message.contains("field not declared in schema") && !error.message.contains("typed patch object"))
}

pub fn is_immutable(cause: &(String, String)) -> bool {
    IMMUTABLE.iter().any(|phrase| cause.1.to_lowercase().contains(phrase))
}

pub fn immutable(id: &ObjectId, error: &ApiError) -> Problem {
    let fields: std::collections::BTreeSet<_> = error.causes.iter().map(|(field, _)| field.as_str()).collect();
    Problem::new(Reason::ImmutableField, format!("{} cannot be changed once it exists", list(fields))).about(id)
}

fn rejected(id: &ObjectId, error: &ApiError) -> Problem {
    // An immutable field's message repeats the whole value, and is beside the point while anything else is wrong.
    let causes: Vec<String> = error
        .causes
        .iter()
        .filter(|cause| error.code == 422 && !is_immutable(cause))
        .map(|(field, why)| format!("{field}: {why}"))
        .collect();
    let detail = error
        .message
        .split_once("typed patch object")
        .and_then(|(_, rest)| rest.split_once("): "))
        .map_or(&*error.message, |(_, detail)| detail);
    let lines = detail.lines().map(str::trim).filter(|line| *line != "errors:").map(|line| {
        match line.strip_suffix(": field not declared in schema") {
            Some(path) => format!("unknown field \"{}\"", path.trim_start_matches('.')),
            None => line.into(),
        }
    });
    let mut lines = if causes.is_empty() { lines.collect() } else { causes }.into_iter();
    let hint = if error.message.contains(" cannot ") && error.code == 403 {
        "grant that verb on that resource".into()
    } else if error.causes.iter().any(|(field, _)| field.starts_with("status.storedVersions")) {
        format!(
            "once the new version is the stored one, store each object again by `kubectl get {0} -A -o json | kubectl replace -f -`; \
             then run `kubectl patch crd {0} --subresource=status --type=merge -p '{{\"status\":{{\"storedVersions\":[\"NEW\"]}}}}'`",
            id.name
        )
    } else {
        "correct the manifest, and commit it".to_owned()
    };
    Problem::new(Reason::Rejected, lines.next().unwrap_or_default()).about(id).with_evidence(lines).with_hint(hint)
}
