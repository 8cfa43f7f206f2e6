//! What one of the console's actions would do to an app, and the request that does it. Pure.

use trueup_core::inspect::Subject;
use trueup_core::manifest::Digest;
use trueup_core::record::{Content, Request};
use trueup_core::spec::Grant;
use trueup_core::status::{KeptObject, short_revision};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Approve,
    Rollback,
    Resume,
    Unhold,
    Hold,
    Suspend,
    Prune,
}

impl Action {
    pub const ALL: [Self; 7] =
        [Self::Approve, Self::Rollback, Self::Resume, Self::Unhold, Self::Hold, Self::Suspend, Self::Prune];

    /// The command that sends the same request.
    pub fn command(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Approve => "Approve",
            Self::Rollback => "Roll back",
            Self::Resume => "Resume",
            Self::Unhold => "End hold",
            Self::Hold => "Hold",
            Self::Suspend => "Suspend",
            Self::Prune => "Delete kept objects",
        }
    }

    pub fn grant(self) -> Grant {
        match self {
            Self::Approve => Grant::Approve,
            Self::Prune => Grant::Delete,
            _ => Grant::Operate,
        }
    }
}

pub struct Plan<'a> {
    pub request: Request,
    pub basis: Digest,
    /// Sentences.
    pub effects: Vec<String>,
    /// What is live, and what takes its place. None stands for the app not being there.
    pub change: Option<(Option<&'a Content>, Option<&'a Content>)>,
    /// What is deleted for good, and what is known of each.
    pub losses: Vec<(String, String)>,
}

impl<'a> Plan<'a> {
    /// `to` is a rollback's revision. The error says why it cannot be done.
    pub fn of(subject: &'a Subject, action: Action, to: Option<String>) -> Result<Self, String> {
        let (record, name, controls) = (&subject.record, &subject.name, &subject.record.controls);
        let (app, live) = (name.clone(), record.current.as_deref().filter(|_| !record.has_left_git));
        let (mut effects, mut change, mut losses) = (Vec::new(), None, Vec::new());
        let request = match action {
            Action::Approve => {
                let waiting = record.waiting.as_deref().ok_or(format!("no change of {name} waits at a gate"))?;
                if waiting.content.as_ref().is_some_and(|content| content.adoption.is_some()) {
                    return Err(format!("another tool still manages its objects; use `trueup adopt {name}`"));
                }
                effects
                    .push(format!("The change of {} goes out, and no later one.", short_revision(waiting.revision())));
                effects.extend(waiting.settings.iter().map(|key| format!("It changes the setting `{key}`.")));
                let holds = controls.hold.iter().chain(&subject.cluster_controls.hold);
                effects
                    .extend(holds.map(|hold| format!("No approval passes a hold, and there is one{}.", hold.terms())));
                change = Some((live, waiting.content.as_deref()));
                Request::Approve { app, digest: waiting.digest }
            }
            Action::Rollback | Action::Resume if record.has_left_git => {
                return Err(format!("{name} has left git; restore it there, or use the command"));
            }
            Action::Rollback => {
                let past = record.to_restore(to.as_deref()).map_err(|why| format!("{name} {why}"))?;
                let revision = short_revision(&past.content.revision);
                effects.push(format!("{revision} is restored, and stays until someone resumes the app."));
                change = Some((live, Some(&*past.content)));
                Request::Rollback { app, to }
            }
            Action::Resume if !controls.is_suspended() && record.rollback.is_none() => {
                return Err(format!("{name} is neither suspended by a request nor rolled back"));
            }
            Action::Resume => {
                effects.push("It follows git again, and hand edits are undone.".into());
                change = Some((live, record.resumed().map(|content| &**content)));
                Request::Resume { app: Some(app) }
            }
            Action::Unhold if controls.hold.is_none() => return Err(format!("{name} has no hold of its own")),
            Action::Unhold => {
                effects.push("Its changes go out again, once its other gates are open.".into());
                change = record.waiting.as_ref().map(|waiting| (live, waiting.content.as_deref()));
                Request::Unhold { app: Some(app) }
            }
            Action::Hold => {
                effects.push("No change of it goes out. What is live is still repaired.".into());
                Request::Hold { app: Some(app), span: None }
            }
            Action::Suspend => {
                effects.push("Nothing of it is changed, repaired or deleted.".into());
                Request::Suspend { app: Some(app), span: None }
            }
            Action::Prune => {
                let kept = record.inventory.iter().filter_map(|(id, item)| item.as_kept(name, id));
                let kept: Vec<KeptObject> = kept.filter(|kept| kept.prunable).collect();
                losses.extend(kept.iter().map(|kept| (kept.object.replacen('/', " ", 1), kept.message.clone())));
                if losses.is_empty() {
                    return Err(format!("nothing is kept for {name} that can be deleted"));
                }
                Request::prune(Some(app), &kept)
            }
        };
        let keeps_objects = record.waiting.as_ref().is_some_and(|waiting| waiting.keeps_objects);
        if matches!(change, Some((Some(_), None))) && record.settings.disposable && !keeps_objects {
            losses.push(("Its claims and its own Namespace".into(), "it is `disposable`".into()));
        }
        Ok(Self { basis: request.basis(record), request, effects, change, losses })
    }

    /// Names what a dialog shows of it.
    pub fn shown(&self) -> Digest {
        Digest::of(&(self.basis, &self.losses))
    }
}

/// The actions that make sense for the app as it is.
pub fn offered(subject: &Subject) -> impl Iterator<Item = Action> {
    let (record, controls) = (&subject.record, &subject.record.controls);
    let is_useless = move |action: &Action| match action {
        Action::Approve => record.waiting.as_ref().is_some_and(|waiting| waiting.approval.is_some()),
        Action::Rollback => controls.is_suspended() || record.settings.suspend,
        Action::Hold => controls.hold.is_some(),
        Action::Suspend => controls.is_suspended(),
        _ => false,
    };
    Action::ALL.into_iter().filter(move |action| !is_useless(action) && Plan::of(subject, *action, None).is_ok())
}
