//! What is deleted, kept or handed over.

use super::check;
use crate::story::words::*;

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

#[test]
fn a_late_confirmation_does_not_cover_a_reason_that_came_after_it() {
    check(
        50006950,
        &[
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Wait(15000),
            Git(A, Remove("web")),
            Wait(15000),
            Git(A, Put("api", "Widget/shop/w", 1, Plain)),
            Wait(17),
            Trueup(A, Prune("web")),
            Wait(15000),
            Inject(A, Lag("", 70)),
            Trueup(A, PruneAll),
            Git(A, Remove("api")),
        ],
    );
}

#[test]
fn a_confirmation_that_outlasts_two_crashes_covers_nothing_new() {
    check(
        51003423,
        &[
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Move("PersistentVolumeClaim/shop/disk", "api")),
            Wait(15000),
            Git(A, Omit("api", "PersistentVolumeClaim/shop/disk")),
            Git(A, Put("ops", "ConfigMap/shop/a", 6, Plain)),
            Wait(15000),
            Arm(A, Saves, 0, CrashBefore),
            Trueup(A, PruneAll),
            Arm(A, Applies, 0, CrashBefore),
            Git(A, Move("ConfigMap/shop/a", "ops")),
        ],
    );
}

#[test]
fn a_write_that_lands_after_its_app_was_forgotten_is_listed() {
    check(
        60015097,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "Deployment/shop/web", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("api", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("db", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, OutlivesLease),
            Git(A, PutHook("db", "Job/shop/hook", Pre, Plain)),
            Wait(3000),
            Git(A, Remove("db")),
            Trueup(A, Forget("db")),
            Wait(15000),
            Git(A, Put("api", "Namespace/data", 3, Plain)),
        ],
    );
}

#[test]
fn a_removed_operator_does_not_wait_for_a_rollout_that_keeps_failing() {
    check(
        60015385,
        &[
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("web", "Widget/shop/w", 1, Plain)),
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("db", "ConfigMap/data/c", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, OutlivesLease),
            Git(A, Omit("api", "CustomResourceDefinition/widgets.example.test")),
            Git(A, Move("ConfigMap/data/c", "db")),
            Git(A, Omit("web", "Widget/shop/w")),
            Git(A, Put("web", "ConfigMap/shop/a", 3, Denied)),
            Git(A, Put("db", "ConfigMap/data/c", 3, Plain)),
            Wait(15000),
            Git(A, Omit("db", "ConfigMap/shop/a")),
        ],
    );
}

#[test]
fn what_a_repair_brought_back_waits_for_an_app_that_does_not_render() {
    check(
        61001342,
        &[
            Git(A, Put("db", "Secret/shop/login", 1, Plain)),
            Git(A, Put("web", "ConfigMap/default/d", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/web", 1, Plain)),
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Arm(A, Applies, 0, CrashBefore),
            Wait(19000),
            Git(A, Remove("web")),
            Wait(1000),
            Git(A, Omit("db", "Secret/shop/login")),
            Inject(A, FailRenders(30)),
            Git(A, Rename("api", "web")),
        ],
    );
}

#[test]
fn an_object_that_another_app_has_made_again_is_no_longer_listed_as_terminating() {
    check(
        61029165,
        &[
            Git(A, Put("api", "Job/shop/migrate", 1, Plain)),
            Wait(15000),
            Git(A, Put("api", "ConfigMap/shop/a", 5, Plain)),
            Wait(15000),
            Trueup(A, Rollback("api")),
            Kubectl(AddFinalizer, "ConfigMap/shop/a"),
            Wait(15000),
            Git(A, Put("db", "ConfigMap/shop/a", 5, Plain)),
        ],
    );
}

#[test]
fn a_crd_waits_for_a_blocked_app_to_delete_its_custom_resources() {
    check(
        80043187,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Wait(15000),
            Git(A, Remove("web")),
            Git(A, Put("api", "Widget/shop/w", 1, Plain)),
            Wait(15000),
            Git(A, Omit("api", "Widget/shop/w")),
            Git(A, Put("api", "ConfigMap/data/c", 3, Plain)),
        ],
    );
}

#[test]
fn a_claim_that_was_not_confirmed_keeps_the_rest_of_its_app() {
    check(
        91001624,
        &[
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/db", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 3, Denied)),
            Git(A, Rename("web", "db")),
            Git(A, Omit("db", "Deployment/shop/db")),
            Wait(15000),
            Trueup(A, PruneAll),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn a_check_that_fails_under_prune_false_with_no_git_is_listed_once() {
    check(
        110155389,
        &[
            Git(A, Put("ops", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Set("ops", Prunes(false))),
            Git(A, Put("ops", "Deployment/shop/web", 6, Plain)),
            Wait(15000),
            Git(A, Omit("ops", "Deployment/shop/web")),
            Wait(3000),
            Inject(A, GitAway(30)),
            Inject(A, Crash(1)),
            Wait(3000),
            Outage(30),
        ],
    );
}

#[test]
fn a_waiver_deletes_nothing_while_a_render_is_under_way() {
    check(
        155046732,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("api", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("api", "Deployment/shop/db", 1, Plain)),
            Git(A, Put("api", "Secret/shop/login", 1, Plain)),
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "ConfigMap/data/c", 1, Plain)),
            Wait(15000),
            Git(A, Remove("api")),
            Git(A, PutHook("db", "Secret/shop/login", PostDelete, Plain)),
            Git(A, Set("db", Broken(true))),
            Wait(19),
            Git(A, Remove("web")),
            Trueup(A, Suspend("web")),
            Wait(15000),
            Trueup(A, PruneAll),
            Arm(B, Reads, 0, ReplyLost),
            Git(B, Put("web", "PersistentVolumeClaim/shop/disk", 3, Plain)),
            Wait(19000),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 3, Plain)),
            Wait(27),
            Git(A, Omit("web", "PersistentVolumeClaim/shop/disk")),
        ],
    );
}

#[test]
fn an_object_that_becomes_a_delete_hook_in_mid_move_is_handed_over() {
    check(
        170012502,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "Secret/shop/login", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/last", Post, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, ArrivesLate(25)),
            Git(A, Move("Secret/shop/login", "api")),
            Wait(2000),
            Git(A, Put("db", "ConfigMap/shop/a", 1, Plain)),
            Git(A, PutHook("api", "Secret/shop/login", PreDelete, Plain)),
            Arm(A, Applies, 0, CrashAfter),
        ],
    );
}

#[test]
fn a_job_whose_app_is_forgotten_may_run_again_in_another() {
    check(
        320000314,
        &[
            Git(A, Put("web", "Job/shop/migrate", 5, Expires)),
            Wait(15000),
            Git(A, Rename("web", "ops")),
            Git(A, Set("ops", Broken(true))),
            Wait(15000),
            Trueup(A, HoldAll),
            Git(A, Set("ops", Broken(false))),
            Wait(15000),
            Trueup(A, Forget("web")),
        ],
    );
}

#[test]
fn a_copy_that_matched_git_is_adopted_and_then_pruned() {
    check(
        320036062,
        &[
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/a", 9, Plain)),
            Wait(15000),
            Kubectl(Replace, "ConfigMap/shop/a"),
            Git(A, Omit("db", "ConfigMap/shop/a")),
        ],
    );
}

#[test]
fn a_removed_app_that_is_suspended_has_no_claim_to_what_it_has_pruned() {
    check(
        54092,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "Namespace/shop", 1, Plain)),
            Git(A, Put("db", "ConfigMap/trueup-system/own", 1, Plain)),
            Wait(15000),
            Git(A, Remove("db")),
            Wait(15000),
            Trueup(A, Suspend("db")),
            Git(A, Put("web", "Namespace/shop", 3, Plain)),
        ],
    );
}

#[test]
fn an_app_that_returns_while_suspended_has_no_claim_to_what_it_has_pruned() {
    check(
        40268,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "Namespace/shop", 1, Plain)),
            Git(A, Put("db", "ConfigMap/trueup-system/own", 1, Plain)),
            Wait(15000),
            Git(A, Remove("db")),
            Wait(15000),
            Trueup(A, Suspend("db")),
            Git(A, Put("web", "Namespace/shop", 3, Plain)),
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 5, Plain)),
        ],
    );
}

#[test]
fn a_labelled_copy_that_is_adopted_just_before_it_leaves_git_is_pruned() {
    check(
        42132,
        &[
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/a", 9, Plain)),
            Wait(15000),
            Kubectl(Replace, "ConfigMap/shop/a"),
            Git(A, Omit("db", "ConfigMap/shop/a")),
        ],
    );
}

#[test]
fn a_waiver_does_not_pass_to_a_claim_that_is_made_again() {
    check(
        87957,
        &[
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Wait(15000),
            Git(A, Omit("web", "PersistentVolumeClaim/shop/disk")),
            Wait(15000),
            Trueup(A, PruneAll),
            Wait(145),
            Git(A, Put("api", "PersistentVolumeClaim/shop/disk", 5, Plain)),
            Git(A, Set("api", Gated(Approval))),
            Wait(15000),
            Git(A, Remove("api")),
        ],
    );
}

#[test]
fn what_was_laid_for_a_revision_that_never_went_live_awaits_no_health() {
    check(
        900035,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "ConfigMap/data/c", 1, Denied)),
            Wait(15000),
            Git(A, Omit("web", "Namespace/data")),
            Git(A, Set("web", Broken(true))),
            Wait(15000),
            Trueup(A, PruneAll),
        ],
    );
}

#[test]
fn a_confirmed_namespace_takes_what_a_broken_app_may_declare() {
    check(
        900301,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Wait(15000),
            Git(A, Move("PersistentVolumeClaim/data/disk", "db")),
            Git(A, Set("db", Broken(true))),
            Wait(15000),
            Git(A, Omit("web", "Namespace/data")),
            Wait(15000),
            Trueup(A, PruneAll),
        ],
    );
}

#[test]
fn a_rollback_declares_nothing_while_its_end_is_being_saved() {
    check(
        900315,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(15000),
            Git(A, Move("ConfigMap/shop/a", "db")),
            Wait(15000),
            Trueup(A, Rollback("web")),
            Wait(15000),
            Arm(A, Saves, 0, ArrivesLate(12)),
            Trueup(A, Resume("web")),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn a_namespace_is_not_empty_because_a_crds_watch_is_behind() {
    check(
        900319,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Inject(A, Lag("", 70)),
            Kubectl(Create, "CustomResourceDefinition/widgets.example.test"),
            Wait(3000),
            Kubectl(Create, "Widget/shop/w"),
            Wait(15000),
            Git(A, Remove("web")),
        ],
    );
}

#[test]
fn a_late_confirmation_does_not_cover_a_newer_claim() {
    check(
        900623,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(15000),
            Git(A, Omit("web", "PersistentVolumeClaim/shop/disk")),
            Wait(15000),
            Inject(A, Lag("Secret", 30)),
            Trueup(A, PruneAll),
            Kubectl(Delete, "PersistentVolumeClaim/shop/disk"),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(10000),
            Git(A, Omit("web", "PersistentVolumeClaim/shop/disk")),
        ],
    );
}

#[test]
fn a_rollback_that_has_ended_declares_nothing_though_its_record_lists_the_object() {
    check(
        8477,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(15000),
            Git(A, Move("ConfigMap/shop/a", "db")),
            Wait(26),
            Trueup(A, Rollback("web")),
            Wait(15000),
            Arm(A, Saves, 0, ArrivesLate(12)),
            Trueup(A, Resume("web")),
            Wait(3000),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn what_a_suspended_rollback_declares_outlives_the_app_that_it_had_moved_to() {
    check(
        10100,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(15000),
            Git(A, Move("ConfigMap/shop/a", "db")),
            Wait(15000),
            Trueup(A, Rollback("web")),
            Wait(15000),
            Trueup(A, Suspend("web")),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn a_namespace_of_a_refused_revision_may_be_pruned_while_renders_fail() {
    check(
        10400,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "ConfigMap/data/c", 1, Denied)),
            Wait(15000),
            Inject(A, FailRenders(70)),
            Git(A, Omit("web", "Namespace/data")),
            Wait(15000),
            Trueup(A, PruneAll),
        ],
    );
}

#[test]
fn a_resume_counts_while_its_save_waits_behind_a_slow_one() {
    check(
        11500,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(15000),
            Git(A, Move("ConfigMap/shop/a", "db")),
            Wait(15000),
            Trueup(A, Rollback("web")),
            Wait(15000),
            Arm(A, Saves, 0, ArrivesLate(25)),
            Git(A, Put("web", "ConfigMap/shop/b", 2, Plain)),
            Wait(2000),
            Trueup(A, Resume("web")),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn a_waiver_does_not_take_the_namespace_of_what_a_suspended_rollback_declares() {
    check(
        60600,
        &[
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "ConfigMap/data/c", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Move("ConfigMap/data/c", "db")),
            Wait(15000),
            Trueup(A, Rollback("web")),
            Wait(15000),
            Trueup(A, Suspend("web")),
            Git(A, Remove("db")),
            Wait(15000),
            Trueup(A, PruneAll),
        ],
    );
}

#[test]
fn a_late_delete_of_an_empty_namespace_may_meet_what_a_mended_app_has_made_since() {
    check(
        60900,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Wait(15000),
            Git(A, Put("db", "ConfigMap/data/c", 1, Plain)),
            Git(A, Set("db", Broken(true))),
            Wait(15000),
            Arm(A, Deletes, 0, ArrivesLate(25)),
            Git(A, Omit("web", "Namespace/data")),
            Wait(8000),
            Git(A, Set("db", Broken(false))),
        ],
    );
}

#[test]
fn with_no_git_a_suspended_app_has_no_claim_to_what_it_has_handed_over() {
    check(
        61200,
        &[
            Git(A, Put("db", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/default/d", 1, Plain)),
            Wait(15000),
            Git(A, Move("ConfigMap/shop/a", "web")),
            Git(A, Put("db", "ConfigMap/shop/b", 2, Denied)),
            Wait(15000),
            Trueup(A, Suspend("db")),
            Wait(3000),
            Inject(A, GitAway(70)),
            Inject(A, Crash(1)),
            Trueup(A, Rollback("web")),
        ],
    );
}
