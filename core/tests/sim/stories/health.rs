//! Health and repair, as the writer and a reader see them.

use super::check;
use crate::story::words::*;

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
fn a_stray_apply_that_changes_only_metadata_within_a_second_is_undone() {
    check(
        61015138,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "Widget/shop/w", 1, Plain)),
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Wait(11735),
            Git(A, PutHook("web", "Job/shop/hook", Pre, Plain)),
            Arm(A, Applies, 1, Strays(25)),
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 5, Plain)),
            Wait(2000),
            Arm(A, Applies, 2, ArrivesLate(2)),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 2, Plain)),
            Git(A, Remove("db")),
            Wait(20975),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 3, Plain)),
        ],
    );
}

#[test]
fn an_app_makes_the_namespace_that_the_app_it_needs_declares_too() {
    check(
        72000096,
        &[
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "ConfigMap/data/c", 1, Plain)),
            Git(A, Set("api", Needs(Some("db")))),
            Git(A, Put("api", "Namespace/data", 2, Plain)),
        ],
    );
}

#[test]
fn a_late_apply_within_the_same_second_is_found_by_the_next_writer() {
    check(
        6943,
        &[
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(1621),
            Arm(A, Applies, 0, Strays(2)),
            Git(A, Put("web", "ConfigMap/shop/a", 5, Plain)),
            Wait(1590),
            Git(A, Put("web", "ConfigMap/shop/a", 6, Plain)),
            Wait(244),
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn a_commit_that_ends_a_rollback_may_bring_a_kind_that_is_new() {
    let requests = check(
        1,
        &[
            Git(A, Put("web", "Deployment/shop/web", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Wait(30_000),
            Git(A, Put("web", "Deployment/shop/web", 2, Fails)),
            Wait(400_000),
            Git(A, Put("web", "Deployment/shop/web", 3, Plain)),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
        ],
    );
    assert_eq!(requests.iter().filter(|it| *it == "APPLY Deployment shop/web").count(), 4);
}

#[test]
fn a_reader_sees_that_a_namespace_which_two_apps_imply_is_missing() {
    check(
        100116688,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "Namespace/shop", 1, Denied)),
            Git(A, Put("web", "ConfigMap/default/d", 1, Plain)),
            Git(A, Put("db", "Deployment/shop/db", 1, Plain)),
            Wait(47000),
            Git(A, PutHook("web", "Job/shop/last", PostDelete, Plain)),
            Git(A, Move("Namespace/shop", "db")),
        ],
    );
}

#[test]
fn a_reader_that_gives_up_on_a_needed_app_comes_to_rest() {
    check(
        110181844,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Git(A, Set("api", Large)),
            Wait(15000),
            Inject(A, Crash(1)),
            Git(A, Put("api", "Namespace/data", 5, Plain)),
            Wait(15000),
            Trueup(A, Rollback("api")),
            Wait(15000),
            Inject(A, DeleteStateNamespace),
            Kubectl(Delete, "Namespace/data"),
            Git(A, Move("Namespace/data", "db")),
            Git(A, Set("db", Needs(Some("api")))),
        ],
    );
}

#[test]
fn two_steps_that_keep_failing_are_not_reported_in_turns() {
    check(
        160035829,
        &[
            Git(A, Put("web", "Namespace/shop", 1, Plain)),
            Git(A, Set("web", Large)),
            Git(A, Put("web", "Deployment/shop/web", 5, Plain)),
            Wait(15000),
            Git(A, Put("web", "Deployment/shop/web", 3, Denied)),
            Inject(A, Crash(1)),
            Wait(15000),
            Inject(A, LoseChunks),
            Arm(A, Reads, 3, Raced(Replace)),
            Git(A, Omit("web", "Namespace/shop")),
        ],
    );
}

#[test]
fn an_app_that_declares_again_what_has_moved_to_another_is_not_healthy() {
    check(
        240082542,
        &[
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/db", 1, Plain)),
            Wait(15000),
            Git(A, Move("Deployment/shop/db", "db")),
            Git(A, Put("db", "Deployment/shop/db", 3, Invalid)),
            Kubectl(Delete, "Namespace/shop"),
            Wait(15000),
            Git(A, Put("web", "Deployment/shop/db", 1, Plain)),
        ],
    );
}

#[test]
fn a_namespace_is_left_to_the_broken_app_that_had_begun_to_declare_it() {
    check(
        310006107,
        &[
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("api", "Namespace/shop", 1, Denied)),
            Wait(15000),
            Git(A, Move("Namespace/shop", "db")),
            Wait(15000),
            Git(A, Omit("db", "Namespace/shop")),
        ],
    );
}

#[test]
fn an_app_that_rolls_back_once_it_is_resumed_can_be_tried_again() {
    check(
        1767,
        &[
            Git(A, Put("ops", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("ops", "Widget/shop/w", 1, Plain)),
            Wait(1000),
            Git(A, Set("ops", RollsBack(true))),
            Trueup(A, Suspend("ops")),
            Inject(A, LoseRecord("ops")),
            Wait(15000),
            Inject(A, Crash(1)),
            Kubectl(Delete, "CustomResourceDefinition/widgets.example.test"),
            Git(A, Omit("ops", "CustomResourceDefinition/widgets.example.test")),
        ],
    );
}

#[test]
fn a_late_apply_that_changes_only_an_annotation_is_seen_after_a_restart() {
    check(
        61015138,
        &[
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Wait(15000),
            Git(A, PutHook("web", "Job/shop/hook", Pre, Plain)),
            Arm(A, Applies, 1, Strays(25)),
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 5, Plain)),
            Wait(2000),
            Arm(A, Applies, 2, ArrivesLate(2)),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 2, Plain)),
            Git(A, Remove("db")),
            Wait(20975),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 3, Plain)),
            Arm(A, Saves, 2, CrashAfter),
        ],
    );
}

#[test]
fn a_reader_sees_that_a_proven_app_has_waited_too_long() {
    check(
        7357,
        &[
            Git(A, Put("db", "Secret/shop/login", 1, Plain)),
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Git(A, Wave("web", "Job/shop/migrate", -1)),
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("web", "Widget/shop/w", 1, Plain)),
            Wait(15000),
            Git(A, Set("db", Gated(AfterStaging))),
            Git(A, Omit("db", "CustomResourceDefinition/widgets.example.test")),
            Git(A, Remove("web")),
            Git(A, Put("ops", "Widget/shop/w", 2, Plain)),
            Wait(60000),
            Git(A, Omit("ops", "Widget/shop/w")),
            Git(A, Move("Secret/shop/login", "web")),
            Wait(15000),
            Git(A, Omit("web", "Secret/shop/login")),
            Wait(15000),
            Git(A, Put("web", "PersistentVolumeClaim/data/disk", 3, Plain)),
            Git(A, Set("web", Gated(Approval))),
        ],
    );
}

#[test]
fn a_blocked_rollback_leaves_a_namespace_to_the_app_that_has_it_in_git() {
    check(
        900010,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Omit("api", "Namespace/data")),
            Git(A, Put("api", "ConfigMap/shop/a", 2, Immutable)),
            Wait(15000),
            Trueup(A, Rollback("api")),
            Git(A, Put("web", "Namespace/data", 1, Plain)),
        ],
    );
}

#[test]
fn a_broken_app_leaves_a_namespace_that_it_no_longer_lists_to_another() {
    check(
        900033,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Wait(15000),
            Git(A, Move("Namespace/data", "db")),
            Git(A, PutHook("api", "Job/shop/hook", Pre, Fails)),
            Wait(15000),
            Git(A, Remove("db")),
            Wait(15000),
            Git(A, Set("api", Broken(true))),
            Wait(3000),
            Git(A, Put("web", "Namespace/data", 2, Plain)),
        ],
    );
}

#[test]
fn two_apps_that_have_given_up_a_namespace_do_not_repair_it_in_turns() {
    check(
        900016,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(15000),
            Admission("ConfigMap/shop/a", Hangs, 14),
            Git(A, Put("api", "ConfigMap/shop/a", 2, Plain)),
            Git(A, Omit("api", "Namespace/data")),
            Git(A, Put("web", "Namespace/data", 2, Plain)),
            Wait(3000),
            Git(A, Omit("web", "Namespace/data")),
            Git(A, Set("web", Needs(Some("db")))),
            Git(A, Set("api", Needs(Some("db")))),
        ],
    );
}

#[test]
fn a_reader_sees_a_failing_webhook_beside_an_earlier_revisions_hook() {
    check(
        900025,
        &[
            Git(A, PutHook("web", "Job/shop/hook", Pre, Slow)),
            Wait(5000),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Denied)),
            Kubectl(Replace, "Job/shop/hook"),
        ],
    );
}

#[test]
fn an_object_of_a_later_wave_may_be_recreated_as_it_was() {
    check(
        900311,
        &[
            Git(A, Put("web", "Deployment/shop/web", 1, Immutable)),
            Git(A, Set("web", Recreates(true))),
            Wait(15000),
            Git(A, Put("web", "Deployment/shop/web", 2, Plain)),
            Git(A, Wave("web", "Deployment/shop/web", 1)),
            Git(A, Put("web", "Deployment/shop/db", 1, Plain)),
            Kubectl(Replace, "Deployment/shop/web"),
        ],
    );
}

#[test]
fn an_object_of_a_later_wave_is_repaired_until_a_rollback_can_begin() {
    check(
        900410,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "ConfigMap/shop/b", 2, Plain)),
            Git(A, Put("web", "Deployment/shop/web", 1, Fails)),
            Git(A, Put("web", "ConfigMap/shop/a", 2, Plain)),
            Wait(15000),
            Git(A, Wave("web", "ConfigMap/shop/b", 1)),
            Wait(15000),
            Admission("ConfigMap/shop/a", Errors, 30),
            Trueup(A, Rollback("web")),
            Wait(5000),
            Kubectl(Delete, "ConfigMap/shop/b"),
        ],
    );
}

#[test]
fn every_app_that_implies_a_namespace_hears_that_no_app_has_it() {
    check(
        43495,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Put("api", "Deployment/shop/web", 1, Invalid)),
            Inject(A, LoseRecord("api")),
            Inject(A, Crash(1)),
            Wait(30000),
            Git(A, Omit("api", "Namespace/shop")),
            Kubectl(Change, "ConfigMap/shop/b"),
        ],
    );
}

#[test]
fn a_broken_app_does_not_keep_another_from_making_their_namespace() {
    check(
        900701,
        &[
            Git(A, Put("ops", "Namespace/shop", 1, Plain)),
            Git(A, Put("ops", "ConfigMap/default/d", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, PutHook("db", "Job/shop/hook", Pre, Fails)),
            Wait(15000),
            Git(A, Omit("db", "ConfigMap/shop/b")),
            Git(A, Omit("db", "Job/shop/hook")),
            Git(A, Omit("ops", "Namespace/shop")),
            Kubectl(Delete, "Namespace/shop"),
        ],
    );
}

#[test]
fn a_blocked_rollback_does_not_keep_another_app_from_making_its_namespace() {
    check(
        900707,
        &[
            Git(A, Put("db", "Namespace/shop", 1, Plain)),
            Git(A, Put("db", "ConfigMap/default/d", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Omit("db", "Namespace/shop")),
            Git(A, Put("db", "ConfigMap/default/d", 2, Immutable)),
            Wait(15000),
            Trueup(A, Rollback("db")),
            Kubectl(Delete, "Namespace/shop"),
        ],
    );
}

#[test]
fn the_owner_of_a_namespace_is_told_though_a_broken_app_comes_first_by_name() {
    check(
        29251,
        &[
            Git(A, Put("ops", "Namespace/shop", 1, Plain)),
            Git(A, Put("ops", "ConfigMap/default/d", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Omit("db", "ConfigMap/shop/b")),
            Git(A, Omit("ops", "Namespace/shop")),
            Wait(15000),
            Kubectl(Delete, "ConfigMap/shop/a"),
        ],
    );
}
