//! One decision for one app: judge its health, find its phase, collect proposals, and let the arbiter choose.

use super::arbiter::{self, Access, Choice, Wait};
use super::assess::assess;
use super::phase::{Phase, phase_of};
use super::proposal::{Intent, Proposal};
use super::view::{AppView, Triggers};
use super::world::{App, Edit, Extent, PodWatch, Role, Status, World};
use super::{bookkeeping, drift, preview, prune, rollout, verdict};
use crate::time::Now;

pub enum Decision {
    /// The app is decided again after the edit, so that several edits share one save.
    Edit(Edit),
    Act(Plan),
}

pub struct Plan {
    pub choice: Choice,
    pub status: Status,
    pub triggers: Triggers,
    pub pods: Vec<PodWatch>,
}

/// The proposals and the verdict, before the arbiter has chosen.
struct Findings {
    proposals: Vec<Option<Proposal>>,
    verdict: verdict::Verdict,
    pods: Vec<PodWatch>,
    to_recheck: Option<Box<[usize]>>,
}

impl Decision {
    fn outline(&self) -> String {
        match self {
            Self::Edit(edit) => format!("{edit:?}"),
            Self::Act(Plan { choice, status, triggers, pods }) => {
                let steps: Vec<_> = choice.steps.iter().map(|step| (step.name(), step.writes())).collect();
                format!("{steps:?} {:?} {status:?} {triggers:?} {pods:?}", choice.wanted)
            }
        }
    }
}

/// When only a few live objects of a settled app have changed, the rest are not looked at.
pub fn decide(world: &World, app: &App, extent: &Extent, now: Now) -> Decision {
    let view = AppView::new(world, app, now).focused(extent);
    let decision = decide_on(&view);
    // Debug builds, and so the simulator, check each focused decision against a full one.
    if cfg!(debug_assertions) && view.focus.is_some() {
        assert_eq!(
            decision.outline(),
            decide_on(&AppView::new(world, app, now)).outline(),
            "the focus on {extent:?} changes the decision"
        );
    }
    decision
}

fn decide_on(view: &AppView) -> Decision {
    let (app, access) = (view.app, arbiter::access(view));
    let Findings { proposals, verdict, pods, to_recheck } = match view.world.role {
        Role::Rehearsal if !app.is_passive() => {
            let (proposal, verdict) = preview::rehearse(view);
            Findings { proposals: vec![proposal], verdict, pods: Vec::new(), to_recheck: None }
        }
        _ => find(view, &access),
    };
    let is_pruning = proposals.iter().flatten().any(|it| matches!(it.intent, Intent::Prune | Intent::ListKept));
    let choice = match arbiter::choose(view, &access, proposals.into_iter().flatten()) {
        Ok(choice) => choice,
        Err(edit) => return Decision::Edit(edit),
    };
    let status = Status { to_recheck, ..verdict::conclude(view, verdict, &choice, is_pruning) };
    Decision::Act(Plan { choice, status, triggers: view.triggers(), pods })
}

fn find(view: &AppView, access: &Access) -> Findings {
    let mut health = assess(view);
    let is_whole = view.focus.is_none();
    let phase = phase_of(view, access, &health);
    let (gates, admission) = arbiter::admit(view);
    let verdict = verdict::judge(view, &phase, &health, &gates);
    let mut proposals = vec![
        admission,
        bookkeeping::take_in_git(view),
        is_whole.then(|| bookkeeping::inherit(view, &phase)).flatten(),
        bookkeeping::record_deferred(view),
        bookkeeping::record_outcome(&health),
        is_whole.then(|| bookkeeping::inherit_outcome(view)).flatten(),
        bookkeeping::record_silence(&health),
        bookkeeping::record_soak(view, &verdict),
        bookkeeping::record_unwell_since(view, &verdict),
        is_whole.then(|| bookkeeping::release_ttls(view)).flatten(),
        bookkeeping::record_obstacle(view, verdict.blocker.as_ref()),
        verdict::note_failure(view, &phase, &health, &verdict),
        rollout::run_failure_hooks(view, &health),
        verdict::prove_or_roll_back(view, &phase, &health, &verdict),
        rollout::apply_foundations_for_others(view, matches!(access, Access::Repair(Wait::Needs(_)))),
        is_whole.then(|| prune::propose(view, &phase, &health, verdict.state())).flatten(),
        drift::repair(view, &mut health),
        drift::replace_stuck_pods(&mut health),
        drift::diagnose(view, &mut health),
    ];
    let is_resting = verdict.is_at_rest && !phase.has_work() && !view.app.lanes.may_be_writing();
    let save = bookkeeping::save(view, &phase, is_resting && proposals.iter().all(Option::is_none));
    let is_settled = matches!(phase, Phase::Proven)
        && view.app.is_up_to_date()
        && !view.triggers().requeues_on_other_apps
        && proposals.iter().flatten().all(|it| matches!(it.intent, Intent::Repair | Intent::Read));
    proposals.extend([save, phase.into_proposal()]);
    Findings { proposals, verdict, pods: health.pods, to_recheck: is_settled.then(|| health.to_recheck.into()) }
}
