//! Stories that seeds have found. `SIM_LOG=1` prints their logs.

use crate::driver::run_aloud;
use crate::story::Action;
use crate::story::words::*;

/// Gives the dry runs and writes.
#[track_caller]
pub fn check(seed: u64, story: &[Action]) -> Vec<String> {
    let run = run_aloud(seed, story);
    run.verdict.unwrap();
    run.requests
}

#[test]
fn a_namesake_of_a_claim_does_not_release_the_rest_of_its_app() {
    check(
        403,
        &[
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("api", "Deployment/shop/db", 1, Plain)),
            Wait(15_000),
            Git(A, Remove("api")),
            Wait(15_000),
            Git(A, Put("web", "PersistentVolumeClaim/data/disk", 1, Plain)),
        ],
    );
}

#[test]
fn an_app_that_returns_and_leaves_during_its_render_stays_removed() {
    check(
        2445,
        &[
            Git(A, Put("db", "ConfigMap/default/d", 1, Plain)),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(15_000),
            Git(A, Remove("db")),
            Wait(15_000),
            Git(A, Put("db", "Namespace/shop", 3, Plain)),
            Wait(20),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn an_app_is_not_healthy_on_a_borrowed_namespace_that_is_being_deleted() {
    check(
        2210,
        &[
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("db", "ConfigMap/data/c", 1, Plain)),
            Wait(15_000),
            Kubectl(AddFinalizer, "ConfigMap/data/c"),
            Git(A, Put("api", "Namespace/data", 2, Plain)),
            Kubectl(Delete, "Namespace/data"),
        ],
    );
}

#[test]
fn a_reader_sees_that_two_installations_made_one_object() {
    check(18, &[Git(A, Put("web", "ConfigMap/shop/a", 7, Plain)), Git(B, Put("web", "ConfigMap/shop/a", 7, Plain))]);
}

#[test]
fn two_installations_that_make_one_crd_at_once_do_not_fight() {
    check(
        528,
        &[
            Git(B, Put("web", "CustomResourceDefinition/widgets.example.test", 3, Plain)),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 2, Plain)),
        ],
    );
}

#[test]
fn a_namespace_that_is_deleted_as_it_is_applied_is_made_again() {
    check(
        1071,
        &[
            Git(A, Put("db", "Secret/shop/login", 1, Plain)),
            Wait(15_000),
            Arm(A, Applies, 0, Raced(Replace)),
            Inject(A, DamageRecord("db")),
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn a_delete_hook_that_cannot_be_written_is_listed() {
    check(2392, &[Git(A, PutHook("web", "Job/shop/last", PostDelete, Denied)), Wait(15_000), Git(A, Remove("web"))]);
}

#[test]
fn a_delete_hook_that_another_app_owns_is_listed() {
    check(
        2954,
        &[
            Git(A, PutHook("db", "Secret/shop/login", PostDelete, Plain)),
            Git(A, PutHook("db", "Job/shop/last", PreDelete, Plain)),
            Wait(15_000),
            Git(A, Move("Secret/shop/login", "web")),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn a_renamed_chart_takes_over_its_finished_hooks() {
    check(97, &[Git(A, PutHook("db", "Job/shop/hook", Post, Plain)), Wait(15_000), Git(A, Rename("db", "ops"))]);
}

#[test]
fn an_object_does_not_wait_for_a_delete_hook_of_its_name() {
    check(
        635,
        &[
            Git(A, Put("api", "Secret/shop/login", 3, Plain)),
            Wait(15_000),
            Git(A, Remove("api")),
            Git(A, PutHook("ops", "Secret/shop/login", PostDelete, Plain)),
        ],
    );
}

#[test]
fn a_namespace_does_not_wait_for_an_app_that_only_borrows_it() {
    check(
        1687,
        &[
            Git(A, Put("api", "Deployment/shop/web", 1, Plain)),
            Git(B, Put("db", "ConfigMap/shop/a", 3, Plain)),
            Git(A, Put("web", "ConfigMap/default/d", 2, Plain)),
            Git(A, Put("web", "Namespace/shop", 3, Plain)),
            Wait(15_000),
            Git(A, Omit("web", "Namespace/shop")),
        ],
    );
}

#[test]
fn a_reader_knows_that_a_namespace_is_borrowed() {
    check(98, &[Git(A, Put("db", "ConfigMap/shop/a", 1, Denied)), Git(A, Put("api", "Secret/shop/login", 1, Plain))]);
}

#[test]
fn two_failing_objects_do_not_take_turns_in_the_record() {
    check(
        2205,
        &[
            Git(A, Put("db", "Job/shop/migrate", 1, Denied)),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 1, Denied)),
        ],
    );
}

#[test]
fn a_repair_does_not_recreate_what_has_moved_to_another_app() {
    check(
        342,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "ConfigMap/data/c", 1, Plain)),
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("api", "Widget/shop/w", 1, Plain)),
            Git(A, Put("api", "Deployment/shop/web", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/migrate", Pre, Plain)),
            Git(A, Omit("web", "ConfigMap/shop/a")),
            Wait(15_000),
            Git(A, Move("Job/shop/migrate", "web")),
            Wait(192),
            Git(A, Put("db", "ConfigMap/data/c", 2, Immutable)),
            Arm(A, Deletes, 0, CrashAfter),
            Git(A, Omit("api", "ConfigMap/data/c")),
            Git(A, Set("api", Recreates(true))),
            Wait(0),
            Git(A, Put("api", "Namespace/data", 2, Plain)),
        ],
    );
}

#[test]
fn an_app_is_not_healthy_on_a_borrowed_namespace_that_cannot_be_seen() {
    check(
        1567,
        &[
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Git(A, Put("web", "Namespace/shop", 3, Plain)),
            Wait(15_000),
            Outage(30),
            Kubectl(Delete, "Namespace/shop"),
        ],
    );
}

#[test]
fn a_reader_knows_that_a_namespace_has_moved_to_a_blocked_app() {
    check(
        1581,
        &[
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Git(A, Put("web", "Namespace/shop", 1, Plain)),
            Wait(15_000),
            Git(A, Put("db", "Job/shop/migrate", 3, Plain)),
            Git(A, Move("Namespace/shop", "db")),
        ],
    );
}

#[test]
fn a_namespace_of_two_installations_follows_a_renamed_app() {
    check(
        1234,
        &[
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(B, Put("web", "Namespace/data", 1, Plain)),
            Wait(15_000),
            Git(A, Rename("web", "db")),
        ],
    );
}

#[test]
fn a_waiver_does_not_delete_a_crd_with_an_annotated_instance() {
    check(
        9211,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("db", "Widget/shop/w", 1, Plain)),
            Wait(15000),
            Kubectl(Annotate, "Widget/shop/w"),
            Git(A, Remove("db")),
            Wait(15000),
            Trueup(A, PruneAll),
        ],
    );
}

#[test]
fn a_repair_does_not_outlast_the_content_that_it_restores() {
    check(
        4568,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("ops", "Namespace/shop", 1, Plain)),
            Wait(15000),
            Git(A, Omit("ops", "Job/shop/migrate")),
            Wait(30000),
            Git(A, Omit("api", "CustomResourceDefinition/widgets.example.test")),
            Wait(3000),
            Git(A, Put("ops", "ConfigMap/shop/a", 6, Plain)),
            Git(B, Put("ops", "ConfigMap/shop/a", 6, Plain)),
            Wait(15000),
            Git(A, Omit("ops", "ConfigMap/shop/a")),
            Wait(102),
            Kubectl(Delete, "Namespace/shop"),
            Wait(122),
            Wait(28),
            Trueup(A, Rollback("ops")),
        ],
    );
}

#[test]
fn an_app_that_returns_while_it_is_forgotten_is_not_healthy() {
    check(
        7836,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Wait(15000),
            Arm(A, Reads, 3, ReplyLate(25)),
            Git(A, Remove("api")),
            Wait(3000),
            Trueup(A, Forget("api")),
            Git(A, Put("api", "Secret/shop/login", 5, Plain)),
        ],
    );
}

#[test]
fn an_object_that_is_repaired_as_its_app_leaves_is_not_orphaned() {
    check(
        3282,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/default/d", 1, Plain)),
            Git(A, Put("web", "ConfigMap/trueup-system/own", 1, Plain)),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("db", "Deployment/shop/db", 1, Plain)),
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Wait(15000),
            Git(A, Remove("db")),
            Wait(62000),
            Kubectl(Delete, "ConfigMap/trueup-system/own"),
            Wait(21),
            Git(A, Remove("web")),
        ],
    );
}

#[test]
fn a_reader_agrees_when_a_borrowed_namespace_is_missing() {
    check(
        2492,
        &[
            Git(A, Put("db", "Job/shop/migrate", 1, Plain)),
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Wait(15000),
            Trueup(A, Suspend("api")),
            Kubectl(Delete, "Namespace/shop"),
        ],
    );
}

#[test]
fn an_unlabelled_object_is_made_again_once_its_deletion_ends() {
    let disk = "PersistentVolumeClaim/shop/disk";
    check(3673, &[Git(A, Put("ops", disk, 1, Plain)), Wait(15000), Kubectl(Replace, disk), Kubectl(Unlabel, disk)]);
}

#[test]
fn a_rollback_keeps_a_job_that_ended_unrecorded() {
    check(
        7007159,
        &[
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Wait(15000),
            Git(A, Put("web", "Job/shop/migrate", 6, Plain)),
            Wait(1027),
            Inject(A, Crash(16)),
            Arm(A, Reads, 0, ReplyLate(25)),
        ],
    );
}

#[test]
fn a_repair_does_not_fight_a_failing_hook_of_its_name() {
    check(
        7002403,
        &[
            Git(A, Put("api", "Secret/shop/login", 1, Plain)),
            Wait(15000),
            Git(A, PutHook("api", "Secret/shop/login", Pre, Denied)),
        ],
    );
}

#[test]
fn a_rollback_does_not_prune_what_another_app_declares() {
    check(
        504159,
        &[
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/web", 1, Denied)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15_000),
            Git(A, Put("api", "ConfigMap/shop/a", 6, Plain)),
            Wait(15_000),
            Trueup(A, Rollback("api")),
            Wait(15_000),
            Trueup(A, Prune("api")),
        ],
    );
}

#[test]
fn a_stray_apply_does_not_run_a_finished_job_again() {
    check(
        509623,
        &[
            Git(A, Put("ops", "Job/shop/migrate", 6, Expires)),
            Wait(1000),
            Inject(A, Crash(16)),
            Arm(A, Applies, 0, Strays(6)),
        ],
    );
}

#[test]
fn a_forgotten_object_is_not_taken_for_one_whose_apply_went_unanswered() {
    check(
        31001654,
        &[
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(3000),
            Git(A, Remove("web")),
            Wait(3000),
            Trueup(A, Forget("web")),
            Wait(15000),
            Arm(A, Applies, 1, Refused),
            Git(A, Put("db", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(15000),
            Git(A, Put("db", "ConfigMap/shop/b", 1, Plain)),
            Wait(100),
            Git(A, Omit("db", "ConfigMap/shop/b")),
        ],
    );
}

#[test]
fn a_kind_that_a_restore_brings_back_is_watched_again() {
    check(
        31006891,
        &[
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("web", "Widget/shop/w", 1, Plain)),
            Wait(15000),
            Git(A, Omit("web", "CustomResourceDefinition/widgets.example.test")),
            Git(A, Omit("web", "Widget/shop/w")),
            Backup,
            Wait(15000),
            Restore,
        ],
    );
}

#[test]
fn a_crash_in_mid_rollout_does_not_use_up_the_timeout() {
    check(
        7007159,
        &[
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Wait(2420),
            Wait(15000),
            Git(A, Put("web", "Job/shop/migrate", 6, Plain)),
            Wait(1027),
            Inject(A, Crash(16)),
            Arm(A, Reads, 0, ReplyLate(25)),
            Kubectl(Delete, "Job/shop/migrate"),
        ],
    );
}

#[test]
fn a_removed_app_is_kept_whole_while_its_claim_waits_for_a_faulty_app() {
    check(
        40001209,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Git(A, Put("db", "Job/shop/migrate", 1, Plain)),
            Wait(15000),
            Git(A, Omit("api", "PersistentVolumeClaim/data/disk")),
            Git(A, Put("api", "Deployment/shop/web", 7, Plain)),
            Git(A, Omit("db", "Job/shop/migrate")),
            Wait(15000),
            Git(A, Remove("api")),
        ],
    );
}

#[test]
fn a_suspension_that_goes_with_its_record_is_not_acknowledged() {
    check(
        40004122,
        &[
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("db", "Secret/shop/login", 1, Denied)),
            Wait(15000),
            Inject(A, DamageRecord("db")),
            Inject(A, Crash(1)),
            Wait(15000),
            Inject(A, Crash(16)),
            Arm(A, Applies, 0, Refused),
            Trueup(A, Suspend("db")),
            Wait(2000),
            Wait(9000),
            Arm(A, AnyRequest, 9, ReplyLost),
            Wait(3000),
            Git(A, Remove("db")),
            Wait(3000),
            Git(A, Put("db", "Widget/shop/w", 5, Plain)),
        ],
    );
}

#[test]
fn a_rollback_withdraws_a_hook_that_is_being_started() {
    check(
        40004181,
        &[
            Git(A, PutHook("ops", "Secret/shop/login", Pre, Plain)),
            Wait(15000),
            Git(A, Put("ops", "ConfigMap/shop/a", 7, Plain)),
            Git(A, Put("ops", "Deployment/shop/web", 7, Plain)),
            Wait(15000),
            Arm(A, Reads, 0, ReplyLate(25)),
            Git(A, Omit("ops", "Deployment/shop/web")),
            Wait(3000),
            Trueup(A, Rollback("ops")),
        ],
    );
}

#[test]
fn a_crd_that_comes_before_the_first_list_is_discovered() {
    check(
        40000043,
        &[
            Git(A, Put("api", "Widget/shop/w", 1, Plain)),
            Wait(0),
            Inject(A, Freeze(14)),
            Git(B, Put("ops", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
        ],
    );
}

#[test]
fn a_renamed_app_inherits_the_outcome_of_an_expired_job() {
    check(
        41002397,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("api", "Job/shop/migrate", 7, Expires)),
            Wait(15000),
            Git(A, Rename("api", "db")),
        ],
    );
}

#[test]
fn a_record_that_a_restore_brings_back_waits_for_a_faulty_app() {
    check(
        41006112,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("api", "Secret/shop/login", 1, Plain)),
            Git(A, Put("api", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(15000),
            Backup,
            Git(A, Move("PersistentVolumeClaim/shop/disk", "web")),
            Git(A, Remove("api")),
            Wait(15000),
            Restore,
            Git(A, Omit("web", "PersistentVolumeClaim/shop/disk")),
        ],
    );
}

#[test]
fn a_late_answer_to_a_delete_does_not_hide_what_a_restore_brought_back() {
    check(
        42000889,
        &[
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("api", "Widget/shop/w", 1, Plain)),
            Wait(15000),
            Arm(A, Deletes, 0, ReplyLate(25)),
            Backup,
            Git(A, Omit("api", "Widget/shop/w")),
            Wait(15000),
            Restore,
        ],
    );
}

#[test]
fn what_two_suspended_apps_leave_behind_is_listed() {
    check(
        42012510,
        &[
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("db", "Secret/shop/login", 1, Plain)),
            Git(A, PutHook("web", "Secret/shop/login", Post, Plain)),
            Wait(15000),
            Trueup(A, Suspend("db")),
            Wait(15000),
            Trueup(A, Suspend("web")),
            Git(A, Omit("db", "Secret/shop/login")),
            Git(A, Rename("db", "ops")),
            Git(A, Remove("web")),
        ],
    );
}

#[test]
fn a_reader_sees_that_a_namespace_of_a_suspended_app_is_missing() {
    check(
        42014986,
        &[
            Git(A, Put("ops", "Namespace/shop", 1, Plain)),
            Git(A, Put("web", "ConfigMap/trueup-system/own", 3, Plain)),
            Git(A, PutHook("web", "Job/shop/hook", Pre, Slow)),
            Wait(15000),
            Git(A, Put("ops", "Namespace/shop", 7, Plain)),
            Wait(15000),
            Trueup(A, Rollback("ops")),
            Wait(15000),
            Inject(A, DamageRecord("ops")),
            Inject(A, Crash(1)),
            Kubectl(Delete, "Namespace/shop"),
        ],
    );
}

#[test]
fn a_new_commit_withdraws_the_replacement_of_a_hook() {
    check(
        43011679,
        &[
            Git(A, PutHook("db", "Job/shop/migrate", PreDelete, Plain)),
            Git(A, PutHook("db", "Job/shop/hook", Pre, Plain)),
            Wait(15000),
            Arm(A, Deletes, 0, ArrivesLate(25)),
            Git(A, Omit("db", "Job/shop/migrate")),
            Wait(15000),
            Git(A, Put("db", "Job/shop/hook", 1, Plain)),
            Git(A, Rename("db", "ops")),
        ],
    );
}

#[test]
fn a_restored_record_does_not_excuse_a_failing_object() {
    check(
        43008471,
        &[
            Git(A, Put("web", "Deployment/shop/web", 1, Plain)),
            Git(A, Put("db", "Job/shop/migrate", 1, Fails)),
            Wait(15000),
            Backup,
            Git(A, Move("Job/shop/migrate", "web")),
            Git(A, Omit("web", "Deployment/shop/web")),
            Wait(15000),
            RestoreQuietly,
        ],
    );
}

#[test]
fn a_reader_trusts_a_proven_app_about_a_namespace_that_another_holds() {
    check(
        43007791,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("ops", "Namespace/shop", 1, Plain)),
            Git(A, Put("ops", "ConfigMap/default/d", 1, Denied)),
            Git(A, Put("api", "ConfigMap/trueup-system/own", 1, Plain)),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/db", 1, Plain)),
            Wait(1051),
            Arm(A, AnyRequest, 0, CrashAfter),
            Git(A, Put("ops", "ConfigMap/shop/a", 3, Plain)),
            Wait(15000),
            Git(A, Put("web", "Namespace/shop", 1, Plain)),
        ],
    );
}

#[test]
fn a_recreation_does_not_delete_what_has_just_replaced_its_object() {
    check(
        44008311,
        &[
            Git(A, Put("db", "Deployment/shop/web", 1, Immutable)),
            Git(A, Set("db", Recreates(true))),
            Wait(15000),
            Arm(A, Deletes, 0, Raced(Replace)),
            Git(A, Put("db", "Deployment/shop/web", 2, Plain)),
        ],
    );
}

#[test]
fn a_renamed_release_is_handed_over_although_one_hook_goes_to_a_third_app() {
    check(
        44000572,
        &[
            Git(A, Put("db", "Job/shop/migrate", 1, Plain)),
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/migrate", Pre, Plain)),
            Git(A, PutHook("api", "Job/shop/last", Pre, Plain)),
            Wait(15000),
            Git(A, Rename("api", "web")),
        ],
    );
}

#[test]
fn a_stray_apply_after_a_slow_delete_is_listed() {
    check(
        44002720,
        &[
            Git(A, Put("api", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Wait(15000),
            Arm(A, Applies, 2, Strays(6)),
            Git(A, Put("api", "Widget/shop/w", 2, Plain)),
            Wait(15000),
            Arm(A, Deletes, 0, ReplyLate(25)),
            Git(A, Put("api", "PersistentVolumeClaim/shop/disk", 2, Plain)),
            Git(A, Put("api", "Deployment/shop/web", 2, Plain)),
            Wait(2000),
            Git(A, Omit("api", "Deployment/shop/web")),
        ],
    );
}

#[test]
fn an_operator_that_waits_for_a_blocked_app_is_listed() {
    check(
        45010367,
        &[
            Git(A, Put("db", "Job/shop/migrate", 1, Plain)),
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("db", "Widget/shop/w", 1, Plain)),
            Git(A, Move("CustomResourceDefinition/widgets.example.test", "web")),
            Git(A, Set("db", Needs(Some("web")))),
            Wait(15000),
            Git(A, Remove("web")),
            Git(A, Omit("db", "Widget/shop/w")),
        ],
    );
}
