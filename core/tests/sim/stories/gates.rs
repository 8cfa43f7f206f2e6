//! Changes that wait at gates.

use super::check;
use crate::story::words::*;
use crate::story::{Action, Gate};

/// The applies and deletes of ConfigMaps that follow an install, in which `web` gets the gate.
fn writes_after(gate: Gate, story: &[Action]) -> Vec<String> {
    let install = [
        Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
        Git(A, Put("web", "ConfigMap/default/web", 1, Plain)),
        Wait(15_000),
        Git(A, Set("web", Gated(gate))),
        Wait(5000),
    ];
    let requests = check(1, &[&install, story].concat()).into_iter();
    let writes = requests.filter(|it| it.contains("ConfigMap default/") && !it.starts_with("dry"));
    writes.skip(2).map(|it| it.replace("ConfigMap default/", "")).collect()
}

/// A write that shows where in the story the others came.
fn mark(value: u8) -> [Action; 2] {
    [Git(A, Put("base", "ConfigMap/default/base", value, Plain)), Wait(3000)]
}

#[test]
fn a_window_opens_by_the_local_clock_on_the_night_that_it_goes_forward() {
    let change = [Git(A, Put("web", "ConfigMap/default/web", 2, Plain)), Wait(60_000)];
    let repair = [Kubectl(Delete, "ConfigMap/default/web"), Inject(A, Crash(1)), Wait(815_000)];
    let writes = writes_after(BerlinNight, &[&change[..], &repair, &mark(2), &[Wait(4000)], &mark(3)].concat());
    assert_eq!(writes, ["APPLY web", "APPLY base", "APPLY web", "APPLY base"]);
}

#[test]
fn the_approval_of_a_setting_does_not_pass_the_removal_that_overtakes_it() {
    let setting = [Trueup(A, Hold("web")), Wait(1000), Git(A, Set("web", RollsBack(true))), Wait(3000)];
    let removal = [Trueup(A, Approve("web")), Wait(1000), Git(A, Remove("web")), Wait(3000), Trueup(A, Unhold("web"))];
    let writes = writes_after(Approval, &[&setting[..], &removal, &[Wait(20_000)], &mark(2)].concat());
    assert_eq!(writes, ["APPLY base", "DELETE web"]);
}

#[test]
fn a_removal_soaks_for_itself() {
    let story = [Git(A, Set("web", Prunes(false))), Wait(3000), Git(A, Remove("web"))];
    assert!(writes_after(AfterStaging, &story).is_empty());
}

#[test]
fn an_approved_app_that_shares_a_namespace_with_the_held_app_that_it_needs_goes_out() {
    check(
        851,
        &[
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("db", "Namespace/shop", 1, Plain)),
            Git(A, Put("db", "ConfigMap/default/d", 1, Plain)),
            Wait(15000),
            Git(A, Set("api", Gated(Approval))),
            Git(A, Set("db", Needs(Some("api")))),
            Git(A, PutHook("api", "Job/shop/hook", Pre, Plain)),
            Git(A, Omit("db", "Namespace/shop")),
            Wait(15000),
            Trueup(A, Approve("db")),
        ],
    );
}

#[test]
fn prune_false_protects_at_once_although_it_waits_for_approval() {
    check(
        72002672,
        &[
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Wait(15000),
            Git(A, Set("web", Gated(Approval))),
            Git(A, Move("Job/shop/migrate", "db")),
            Git(A, Omit("db", "Job/shop/migrate")),
            Wait(15000),
            Trueup(A, Approve("web")),
            Wait(15000),
            Trueup(A, PruneAll),
            Git(A, Set("web", Prunes(false))),
        ],
    );
}

#[test]
fn the_approval_of_a_removal_ends_when_the_app_returns_faulty() {
    check(
        72002770,
        &[
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Wait(15000),
            Git(A, Set("web", Gated(Approval))),
            Git(A, Omit("web", "CustomResourceDefinition/widgets.example.test")),
            Git(A, Set("api", Gated(OddMinutes))),
            Wait(15000),
            Git(A, Remove("api")),
            Wait(15000),
            Git(A, Rename("web", "api")),
            Trueup(A, Approve("api")),
            Wait(15000),
            Git(A, Put("db", "Widget/shop/w", 2, Plain)),
            Git(A, Move("Widget/shop/w", "web")),
        ],
    );
}

#[test]
fn time_that_an_app_spent_broken_on_staging_is_no_soak() {
    check(
        72004708,
        &[
            Git(A, Put("db", "Namespace/shop", 1, Plain)),
            Backup,
            Git(A, Set("db", Broken(true))),
            Git(A, Put("db", "ConfigMap/shop/a", 6, Plain)),
            Git(A, Set("db", Gated(AfterStaging))),
            Wait(15000),
            Git(A, Set("db", Broken(false))),
        ],
    );
}

#[test]
fn an_app_that_gives_up_the_crd_which_it_now_lacks_stays_held_behind_the_app_that_brings_it() {
    const CRD: &str = "CustomResourceDefinition/widgets.example.test";
    check(
        73005771,
        &[
            Git(A, Put("api", CRD, 1, Plain)),
            Wait(15000),
            Git(A, Remove("api")),
            Trueup(A, SuspendAll),
            Wait(15000),
            Git(A, Put("api", "Widget/shop/w", 6, Plain)),
            Git(A, Put("web", CRD, 1, Plain)),
            Git(A, Set("web", Gated(Approval))),
            Kubectl(Delete, CRD),
        ],
    );
}

#[test]
fn an_app_that_returns_behind_a_gate_while_it_is_forgotten_is_not_lost() {
    check(
        76005406,
        &[
            Git(A, Put("db", "Deployment/shop/db", 1, Plain)),
            Wait(15000),
            Git(A, Remove("db")),
            Wait(15000),
            Trueup(A, Forget("db")),
            Git(A, Put("db", "Job/shop/migrate", 3, Plain)),
            Git(A, Set("db", Gated(AfterStaging))),
        ],
    );
}

#[test]
fn an_app_does_not_wait_for_its_own_crd_while_a_suspended_app_still_has_it() {
    const CRD: &str = "CustomResourceDefinition/widgets.example.test";
    check(
        76006217,
        &[
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Set("db", Gated(Approval))),
            Git(A, Put("web", CRD, 1, Plain)),
            Git(A, Put("db", "Widget/shop/w", 1, Plain)),
            Wait(15000),
            Trueup(A, Suspend("web")),
            Git(A, Move(CRD, "db")),
        ],
    );
}

#[test]
fn a_reader_agrees_again_once_a_window_has_closed_on_a_blocked_app() {
    check(
        81049376,
        &[
            Git(A, Put("ops", "Secret/shop/login", 1, Plain)),
            Wait(15000),
            Wait(15000),
            Wait(59000),
            Wait(15000),
            Git(A, Set("ops", Broken(true))),
            Git(A, Put("api", "PersistentVolumeClaim/data/disk", 3, Plain)),
            Git(A, Set("api", Gated(OddMinutes))),
            Inject(A, Crash(1)),
            Wait(1000),
        ],
    );
}

#[test]
fn an_object_that_has_passed_both_gates_stays_moved_when_the_old_app_is_held_again() {
    check(
        82002788,
        &[
            Git(A, Put("ops", "Job/shop/migrate", 1, Plain)),
            Git(A, Put("ops", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(15000),
            Git(A, Omit("ops", "PersistentVolumeClaim/shop/disk")),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 3, Plain)),
            Arm(A, Applies, 0, ReplyLate(12)),
            Git(A, Put("ops", "Job/shop/migrate", 3, Plain)),
            Git(A, Set("ops", Gated(OddMinutes))),
            Wait(15000),
            Trueup(A, Approve("ops")),
            Wait(1000),
            Git(A, Put("ops", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
        ],
    );
}

#[test]
fn what_a_begun_rollout_has_yet_to_apply_waits_for_an_app_that_does_not_render() {
    check(
        90001843,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Git(A, Put("api", "Deployment/shop/web", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/hook", Pre, Slow)),
            Wait(15000),
            Git(A, Set("api", Gated(Approval))),
            Git(A, Omit("api", "Deployment/shop/web")),
            Git(A, Move("PersistentVolumeClaim/data/disk", "web")),
            Git(A, Omit("web", "PersistentVolumeClaim/data/disk")),
        ],
    );
}

#[test]
fn two_removed_apps_do_not_repair_one_namespace_in_turns() {
    check(
        91006232,
        &[
            Git(A, Put("db", "Namespace/shop", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/web", 1, Plain)),
            Wait(15000),
            Git(A, Set("web", Gated(Approval))),
            Wait(15000),
            Git(A, Remove("web")),
            Wait(15000),
            Git(A, Remove("db")),
            Wait(17),
            Trueup(A, Approve("web")),
            Git(A, Put("ops", "Namespace/shop", 2, Plain)),
            Git(A, Set("ops", Gated(Approval))),
        ],
    );
}

#[test]
fn a_resume_that_meets_a_gate_runs_no_job_of_the_restored_revision() {
    check(
        120044684,
        &[
            Git(A, Put("db", "Job/shop/migrate", 1, Plain)),
            Git(A, Set("db", Gated(OddMinutes))),
            Git(A, Put("db", "Deployment/shop/db", 1, Plain)),
            Git(A, Wave("db", "Deployment/shop/db", -1)),
            Wait(15000),
            Trueup(A, Approve("db")),
            Wait(1000),
            Git(A, Remove("db")),
            Wait(15000),
            Git(A, Put("db", "ConfigMap/shop/a", 6, Plain)),
            Wait(15000),
            Trueup(A, Rollback("db")),
            Wait(15000),
            Trueup(A, HoldAll),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn an_object_that_waits_for_its_new_owner_is_not_recreated() {
    check(
        180077803,
        &[
            Git(A, Put("db", "Deployment/shop/web", 1, Immutable)),
            Git(A, Put("ops", "ConfigMap/shop/a", 1, Plain)),
            Git(A, PutHook("db", "Job/shop/migrate", Post, Plain)),
            Git(A, Set("db", Recreates(true))),
            Wait(15000),
            Git(A, Set("db", Gated(AfterStaging))),
            Trueup(A, Hold("ops")),
            Git(A, Omit("db", "Deployment/shop/web")),
            Wait(15000),
            Git(A, Put("ops", "Deployment/shop/web", 5, Plain)),
            Wait(15000),
            Kubectl(Replace, "Deployment/shop/web"),
        ],
    );
}

#[test]
fn an_automatic_rollback_may_reach_a_revert_that_waits_at_its_gate() {
    check(
        230084433,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("team.a", "ConfigMap/default/team-a", 1, Plain)),
            Git(A, Put("team.b", "ConfigMap/default/team-b", 1, Plain)),
            Git(A, Put("team.c", "ConfigMap/default/team-c", 1, Plain)),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/db", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Wait(15000),
            Git(A, Set("web", Gated(Approval))),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 3, Plain)),
            Git(A, Remove("db")),
            Wait(15000),
            Trueup(A, Approve("web")),
            Wait(5),
            Git(A, Move("PersistentVolumeClaim/shop/disk", "db")),
        ],
    );
}

#[test]
fn what_has_moved_and_been_pruned_does_not_count_against_an_app_whose_save_is_slow() {
    check(
        320049940,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "Deployment/shop/db", 1, Plain)),
            Git(A, Set("db", Large)),
            Wait(15000),
            Git(A, Set("db", Gated(Approval))),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 2, Plain)),
            Wait(15000),
            Arm(A, Saves, 1, ReplyLate(25)),
            Git(A, Omit("db", "PersistentVolumeClaim/shop/disk")),
            Git(A, Move("Deployment/shop/db", "web")),
            Wait(15000),
            Trueup(A, Approve("db")),
            Wait(4000),
            Git(A, Remove("web")),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 3, Plain)),
            Git(A, Set("db", Gated(Approval))),
        ],
    );
}

#[test]
fn a_rename_under_a_hold_runs_no_hook_again() {
    check(
        900017,
        &[
            Git(A, PutHook("web", "Job/shop/hook", Post, Plain)),
            Git(A, Set("web", OwnHooks)),
            Wait(15000),
            Trueup(A, HoldAll),
            Git(A, Rename("web", "api")),
        ],
    );
}

#[test]
fn held_is_not_judged_by_a_record_that_is_being_saved() {
    check(
        900307,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(15000),
            Git(A, Set("web", Gated(Approval))),
            Git(A, Omit("web", "ConfigMap/shop/a")),
            Wait(15000),
            Arm(A, Saves, 0, ArrivesLate(25)),
            Trueup(A, Approve("web")),
            Wait(3000),
            Git(A, Put("web", "ConfigMap/shop/b", 2, Plain)),
            Kubectl(Delete, "ConfigMap/shop/a"),
        ],
    );
}

#[test]
fn a_gated_change_that_always_fails_is_tried_only_once_more() {
    check(
        10893,
        &[
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Wait(15000),
            Git(A, Set("web", Gated(Approval))),
            Git(A, Put("web", "Deployment/shop/web", 1, Fails)),
        ],
    );
}

#[test]
fn the_refused_repair_of_an_object_that_waits_to_move_backs_off() {
    check(
        20200,
        &[
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "ConfigMap/data/c", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Trueup(A, Hold("db")),
            Git(A, Move("ConfigMap/data/c", "db")),
            Git(A, Omit("web", "Namespace/data")),
            Wait(15000),
            Git(A, Set("db", Broken(true))),
            Kubectl(Delete, "Namespace/data"),
        ],
    );
}

#[test]
fn a_hook_does_not_replace_what_another_app_declares_behind_its_gate() {
    check(
        11200,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Set("web", Prunes(false))),
            Wait(15000),
            Git(A, Set("web", Gated(Approval))),
            Git(A, Put("web", "Secret/shop/login", 1, Plain)),
            Wait(3000),
            Trueup(A, Approve("web")),
            Wait(15000),
            Trueup(A, Rollback("web")),
            Wait(15000),
            Trueup(A, Resume("web")),
            Git(A, PutHook("db", "Secret/shop/login", Pre, Plain)),
        ],
    );
}

#[test]
fn an_app_that_lacked_a_namespace_is_resumed_after_the_one_that_brings_it() {
    check(
        20700,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("api", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Git(A, Set("api", RollsBack(true))),
            Wait(15000),
            Admission("Namespace/data", Unreachable, 70),
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "ConfigMap/data/c", 1, Plain)),
            Wait(60000),
            Git(A, Set("web", Gated(Approval))),
        ],
    );
}
