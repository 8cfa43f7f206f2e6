//! Crashes, lost records and restores of etcd.

use super::check;
use crate::story::words::*;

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
fn a_write_that_lands_after_every_record_is_lost_is_untracked() {
    check(
        50007498,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("ops", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(14000),
            Arm(A, Applies, 1, OutlivesLease),
            Git(A, PutHook("ops", "Job/shop/hook", Pre, Plain)),
            Git(A, Put("ops", "Namespace/data", 1, Plain)),
            Wait(2000),
            Git(A, Remove("ops")),
            Wait(15000),
            Inject(A, DeleteStateNamespace),
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn an_object_that_another_installation_had_is_made_again_once_it_is_gone() {
    check(
        61014927,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "ConfigMap/shop/a", 5, Plain)),
            Git(B, Put("web", "ConfigMap/shop/a", 5, Plain)),
            Wait(15000),
            Git(A, Move("PersistentVolumeClaim/shop/disk", "db")),
            Backup,
            Git(A, Remove("web")),
            Wait(29000),
            RestoreQuietly,
        ],
    );
}

#[test]
fn what_a_restore_brings_back_is_listed_while_its_removed_app_is_suspended() {
    check(
        80016620,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "Namespace/data", 1, Plain)),
            Git(A, Put("db", "PersistentVolumeClaim/data/disk", 1, Plain)),
            Wait(15000),
            Arm(A, Reads, 2, Raced(Replace)),
            Git(A, Put("web", "ConfigMap/data/c", 3, Plain)),
            Git(A, Wave("db", "PersistentVolumeClaim/data/disk", 2)),
            Wait(15000),
            Backup,
            Git(A, Remove("db")),
            Wait(15000),
            RestoreQuietly,
            Trueup(A, Suspend("db")),
        ],
    );
}

#[test]
fn an_automatic_rollback_whose_record_is_damaged_is_ended_by_resume() {
    check(
        81067433,
        &[
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Git(A, Set("web", Recreates(true))),
            Wait(15000),
            Arm(A, Deletes, 0, Raced(Replace)),
            Git(A, Put("web", "Job/shop/migrate", 7, Plain)),
            Wait(15000),
            Inject(A, DamageRecord("web")),
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn a_save_that_a_restore_undoes_before_its_answer_is_made_again() {
    check(
        120197302,
        &[
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Wait(15000),
            Arm(B, AnyRequest, 11, ReplyLate(25)),
            Git(B, Put("ops", "CustomResourceDefinition/widgets.example.test", 3, Plain)),
            Wait(15000),
            Backup,
            Git(B, Put("web", "CustomResourceDefinition/widgets.example.test", 2, Plain)),
            Wait(15000),
            Restore,
        ],
    );
}

#[test]
fn a_new_writer_checks_an_object_whose_version_has_gone_back() {
    check(
        130019251,
        &[
            Git(A, Put("ops", "Namespace/data", 1, Plain)),
            Wait(4000),
            Inject(A, Lag("Secret", 14)),
            Git(A, Put("db", "PersistentVolumeClaim/data/disk", 2, Fails)),
            Wait(164),
            Backup,
            Git(A, Put("db", "PersistentVolumeClaim/data/disk", 2, Plain)),
            Wait(13000),
            RestoreQuietly,
            Wait(2000),
            Inject(A, Partition(30)),
        ],
    );
}

#[test]
fn a_restored_record_that_reaches_its_old_version_again_is_checked() {
    check(
        180075428,
        &[
            Git(A, Put("ops", "ConfigMap/trueup-system/own", 1, Plain)),
            Git(A, Put("web", "ConfigMap/trueup-system/own", 2, Plain)),
            Git(A, Set("ops", Gated(Approval))),
            Wait(40000),
            Backup,
            Git(A, PutHook("ops", "Secret/shop/login", Post, Plain)),
            Wait(15000),
            Restore,
            Inject(A, DamageRecord("ops")),
        ],
    );
}

#[test]
fn a_hold_is_not_promised_by_a_backup_that_lacks_its_record() {
    check(
        300034520,
        &[
            Git(A, Put("db", "Deployment/shop/web", 1, Plain)),
            Wait(2000),
            Trueup(A, Hold("db")),
            Wait(15000),
            Git(A, PutHook("db", "Job/shop/hook", Pre, Plain)),
            Inject(A, LoseRecord("db")),
            Backup,
            Wait(25000),
            RestoreQuietly,
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn a_restore_of_the_clusters_record_releases_no_app_that_left_with_all_others() {
    check(
        320071221,
        &[
            Git(A, Put("api", "Secret/shop/login", 1, Plain)),
            Arm(A, Applies, 0, Strays(2)),
            Git(A, Put("api", "ConfigMap/shop/a", 6, Plain)),
            Wait(15000),
            Backup,
            Git(A, Remove("api")),
            Wait(105),
            Inject(A, Crash(1)),
            Restore,
        ],
    );
}

#[test]
fn a_forget_goes_on_once_a_restore_has_been_mended() {
    let sent = check(
        83994,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Wait(1000),
            Backup,
            Git(A, Remove("db")),
            Wait(27),
            Trueup(A, Forget("db")),
            Wait(14),
            Restore,
        ],
    );
    assert!(sent.iter().any(|it| it == "DELETE Secret trueup-system/app.db"), "{sent:?}");
}

#[test]
fn a_stray_apply_after_the_slow_delete_of_an_object_with_no_recorded_uid_is_listed() {
    check(
        91955,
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
            Inject(A, Crash(1)),
            Git(A, Omit("api", "Deployment/shop/web")),
        ],
    );
}

#[test]
fn a_backup_with_no_records_leaves_objects_untracked() {
    check(
        900603,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "Deployment/shop/web", 1, Plain)),
            Wait(15000),
            Inject(A, DeleteStateNamespace),
            Wait(2000),
            Backup,
            Git(A, Omit("web", "Deployment/shop/web")),
            Wait(60000),
            Restore,
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn damage_is_mended_after_a_restore_of_the_same_record() {
    check(
        900605,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Backup,
            Inject(A, LoseRecord("web")),
            Wait(15000),
            Restore,
            Wait(15000),
            Inject(A, DamageRecord("web")),
        ],
    );
}

#[test]
fn a_chunk_that_is_lost_before_its_answer_is_written_again() {
    check(
        900608,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Set("web", Large)),
            Wait(15000),
            Arm(A, Saves, 0, ReplyLate(12)),
            Git(A, Put("web", "ConfigMap/shop/a", 2, Plain)),
            Wait(3000),
            Inject(A, LoseChunks),
            Wait(30000),
            Kubectl(Annotate, "ConfigMap/shop/a"),
        ],
    );
}

#[test]
fn a_reader_needs_no_lost_manifests_for_what_the_writer_has_checked() {
    check(
        21100,
        &[
            Git(A, Put("web", "Deployment/shop/web", 1, Plain)),
            Git(A, Set("web", Large)),
            Wait(15000),
            Inject(A, Crash(1)),
            Trueup(A, HoldAll),
            Git(A, Remove("web")),
            Kubectl(Annotate, "Deployment/shop/web"),
            Wait(15000),
            Inject(A, LoseChunks),
        ],
    );
}

#[test]
fn a_served_kind_is_used_though_its_provider_has_lost_its_manifests() {
    check(
        21200,
        &[
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Set("db", Large)),
            Wait(15000),
            Git(A, Put("db", "CustomResourceDefinition/widgets.example.test", 2, Denied)),
            Inject(A, Crash(1)),
            Inject(A, LoseChunks),
            Kubectl(Annotate, "CustomResourceDefinition/widgets.example.test"),
            Git(A, Put("web", "Widget/shop/w", 2, Plain)),
        ],
    );
}

#[test]
fn a_hook_may_run_again_if_the_record_of_its_new_name_is_lost_in_mid_rename() {
    check(
        30600,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Git(A, PutHook("web", "Job/shop/hook", Pre, Plain)),
            Wait(15000),
            Admission("ConfigMap/shop/a", Unreachable, 30),
            Git(A, Rename("web", "api")),
            Wait(8000),
            Inject(A, DamageRecord("api")),
            Inject(A, Crash(1)),
        ],
    );
}
