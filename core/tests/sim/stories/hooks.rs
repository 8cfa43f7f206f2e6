//! Hooks and Jobs.

use super::check;
use crate::story::words::*;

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
fn an_object_is_handed_over_to_a_hook_that_has_already_run() {
    check(
        51001002,
        &[
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Put("web", "Widget/shop/w", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "Job/shop/migrate", 5, Plain)),
            Arm(A, Deletes, 0, ArrivesLate(25)),
            Git(A, Omit("web", "Widget/shop/w")),
            Wait(15000),
            Git(A, PutHook("web", "Job/shop/migrate", Post, Expires)),
            Git(A, Rename("web", "ops")),
        ],
    );
}

#[test]
fn a_delete_hook_that_a_suspension_leaves_behind_is_listed() {
    check(
        61005901,
        &[
            Git(A, PutHook("api", "Job/shop/last", PostDelete, Plain)),
            Wait(3000),
            Admission("Job/shop/last", Hangs, 30),
            Git(A, Put("web", "Namespace/shop", 2, Plain)),
            Git(A, Remove("api")),
            Wait(15000),
            Trueup(A, SuspendAll),
        ],
    );
}

#[test]
fn a_renamed_app_runs_no_post_hook_of_its_own_again() {
    let hook = Git(A, PutHook("db", "Job/shop/last", Post, Plain));
    check(1623, &[hook, Git(A, Set("db", OwnHooks)), Wait(15_000), Git(A, Rename("db", "ops"))]);
}

#[test]
fn a_reader_says_blocked_too_when_a_newer_revision_is_refused_while_a_hook_is_stuck() {
    check(
        72008866,
        &[
            Git(A, PutHook("db", "Job/shop/migrate", Post, Plain)),
            Wait(1000),
            Git(A, Put("db", "Job/shop/migrate", 2, Plain)),
            Kubectl(Replace, "Job/shop/migrate"),
        ],
    );
}

#[test]
fn a_late_apply_does_not_bring_back_a_job_that_had_lost_its_label() {
    check(
        73007560,
        &[
            Git(A, Put("db", "ConfigMap/shop/b", 1, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, CrashAfter),
            Arm(A, Applies, 1, Strays(25)),
            Git(A, Put("web", "Job/shop/migrate", 5, Expires)),
            Wait(15000),
            Kubectl(Unlabel, "Job/shop/migrate"),
        ],
    );
}

#[test]
fn a_hook_that_starts_as_its_app_is_renamed_runs_again_under_the_new_name() {
    check(
        80033651,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Wait(15000),
            Git(A, PutHook("web", "Job/shop/hook", Post, Plain)),
            Arm(A, Reads, 0, ReplyLate(6)),
            Wait(6000),
            Inject(A, SlowRenders(2)),
            Git(A, Rename("web", "db")),
        ],
    );
}

#[test]
fn a_removal_that_has_lost_its_manifests_says_that_its_hook_cannot_start() {
    check(
        110137180,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("db", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Set("db", Large)),
            Git(A, PutHook("db", "Job/shop/migrate", PreDelete, Plain)),
            Wait(15000),
            Inject(A, LoseChunks),
            Inject(A, Crash(1)),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn two_stuck_hooks_of_one_wave_are_not_reported_in_turns() {
    check(
        140010662,
        &[
            Git(A, PutHook("db", "Job/shop/last", Post, Fails)),
            Git(B, Put("api", "Job/shop/migrate", 3, Plain)),
            Git(A, PutHook("db", "Job/shop/migrate", Post, Plain)),
            Git(A, Set("db", OwnHooks)),
        ],
    );
}

#[test]
fn a_late_repair_of_a_label_does_not_make_an_expired_job_again() {
    check(
        140036516,
        &[
            Git(A, Put("api", "Job/shop/migrate", 1, Plain)),
            Git(A, Set("api", Recreates(true))),
            Wait(15000),
            Arm(A, Applies, 1, Strays(25)),
            Git(A, Put("api", "Job/shop/migrate", 5, Expires)),
            Wait(1000),
            Kubectl(Unlabel, "Job/shop/migrate"),
        ],
    );
}

#[test]
fn a_late_apply_after_a_recreation_does_not_make_an_expired_job_again() {
    check(
        140036516,
        &[
            Git(A, Put("api", "Job/shop/migrate", 1, Plain)),
            Git(A, Set("api", Recreates(true))),
            Wait(15000),
            Arm(A, Applies, 0, CrashAfter),
            Arm(A, Applies, 1, Strays(25)),
            Git(A, Put("api", "Job/shop/migrate", 5, Expires)),
            Wait(1000),
            Kubectl(Unlabel, "Job/shop/migrate"),
        ],
    );
}

#[test]
fn a_delete_hook_that_a_held_app_awaits_is_not_repaired_to_its_earlier_form() {
    check(
        300002394,
        &[
            Git(A, Put("web", "Secret/shop/login", 1, Plain)),
            Wait(15000),
            Git(A, PutHook("web", "Secret/shop/login", PostDelete, Denied)),
            Wait(15000),
            Git(A, PutHook("db", "Job/shop/migrate", PreDelete, Denied)),
            Git(A, Remove("web")),
            Git(A, Put("db", "Secret/shop/login", 5, Plain)),
            Git(A, Set("db", Gated(AfterStaging))),
        ],
    );
}

#[test]
fn a_late_ttl_does_not_reach_a_newer_job_of_the_same_name() {
    check(
        320020183,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(13886),
            Arm(A, Applies, 1, Strays(25)),
            Git(A, Put("api", "Job/shop/migrate", 6, Expires)),
            Wait(11522),
            Git(A, Remove("api")),
            Git(A, Put("web", "Job/shop/migrate", 6, Plain)),
            Wait(483),
            Inject(A, Crash(16)),
        ],
    );
}

#[test]
fn a_delete_hook_and_a_blocked_app_do_not_undo_each_other() {
    check(
        57054,
        &[
            Git(A, Put("web", "Secret/shop/login", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/hook", Pre, Plain)),
            Wait(15000),
            Git(A, PutHook("api", "Secret/shop/login", PostDelete, Denied)),
            Git(A, Set("web", Needs(Some("ops")))),
            Wait(15000),
            Git(A, Remove("api")),
            Git(A, Omit("web", "Secret/shop/login")),
            Git(A, Put("web", "CustomResourceDefinition/widgets.example.test", 5, Plain)),
        ],
    );
}

#[test]
fn an_unlabelled_job_that_succeeds_after_a_rollback_is_not_listed_as_kept() {
    check(
        400010118,
        &[
            Git(A, Put("api", "Namespace/data", 1, Plain)),
            Wait(15000),
            Git(A, PutHook("api", "Job/shop/hook", Pre, Slow)),
            Wait(25000),
            Git(A, Put("api", "ConfigMap/data/c", 1, Plain)),
            Wait(15000),
            Arm(A, Reads, 1, ReplyLate(25)),
            Trueup(A, Rollback("api")),
            Kubectl(Unlabel, "Job/shop/hook"),
        ],
    );
}

#[test]
fn a_delete_hook_that_starts_after_its_app_has_returned_runs_again_at_the_next_removal() {
    check(
        84804,
        &[
            Git(A, PutHook("api", "Job/shop/last", PostDelete, Plain)),
            Wait(3000),
            Admission("Job/shop/last", Hangs, 30),
            Git(A, Put("web", "Namespace/shop", 2, Plain)),
            Git(A, Remove("api")),
            Wait(15000),
            Git(A, Omit("web", "Namespace/shop")),
            Git(A, Rename("web", "api")),
            Wait(15000),
            Git(A, Rename("api", "web")),
        ],
    );
}

#[test]
fn a_renamed_app_keeps_its_release_while_its_successor_renders() {
    check(
        91521,
        &[
            Git(A, Put("db", "Job/shop/migrate", 1, Plain)),
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/migrate", Pre, Plain)),
            Git(A, PutHook("api", "Job/shop/last", Pre, Plain)),
            Trueup(B, PruneAll),
            Wait(3000),
            Git(A, Rename("api", "web")),
            Arm(A, Applies, 2, CrashBefore),
        ],
    );
}

#[test]
fn a_suspended_apps_delete_hook_is_listed_once_another_app_has_rendered() {
    check(
        80615,
        &[
            Git(A, PutHook("api", "Job/shop/last", PostDelete, Plain)),
            Wait(15000),
            Admission("Job/shop/last", Hangs, 30),
            Git(A, Put("web", "Namespace/shop", 2, Plain)),
            Git(A, Remove("api")),
            Wait(15000),
            Inject(A, SlowRenders(30)),
            Git(A, Put("web", "ConfigMap/shop/a", 2, Plain)),
            Trueup(A, SuspendAll),
        ],
    );
}

#[test]
fn a_revert_after_a_resume_prunes_what_the_failed_revision_laid() {
    check(
        900001,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "Namespace/data", 1, Plain)),
            Git(A, PutHook("web", "Job/shop/hook", Pre, Fails)),
            Wait(15000),
            Trueup(A, Suspend("web")),
            Git(A, Omit("web", "Namespace/data")),
            Git(A, Omit("web", "Job/shop/hook")),
            Wait(3000),
            Trueup(A, Resume("web")),
        ],
    );
}

#[test]
fn an_app_that_returns_is_repaired_though_it_left_in_mid_hook() {
    check(
        900004,
        &[
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("web", "Secret/shop/login", 1, Plain)),
            Wait(15000),
            Git(A, PutHook("web", "Secret/shop/login", Pre, Plain)),
            Git(A, PutHook("web", "Job/shop/hook", Pre, Fails)),
            Wait(15000),
            Git(A, Remove("web")),
            Wait(15000),
            Git(A, Put("web", "PersistentVolumeClaim/shop/disk", 1, Plain)),
            Git(A, Put("web", "Secret/shop/login", 1, Plain)),
            Kubectl(Change, "Secret/shop/login"),
        ],
    );
}

#[test]
fn a_renamed_app_keeps_its_release_through_a_restart_with_no_git() {
    check(
        900021,
        &[
            Git(A, Put("db", "Job/shop/migrate", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/migrate", Pre, Plain)),
            Git(A, PutHook("api", "Job/shop/last", Pre, Plain)),
            Wait(15000),
            Inject(A, SlowRenders(30)),
            Git(A, Rename("api", "web")),
            Wait(10000),
            Inject(A, GitAway(30)),
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn two_removed_apps_take_turns_with_a_delete_hook_of_one_name() {
    check(
        82360,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, PutHook("web", "Job/shop/last", PostDelete, Plain)),
            Git(A, Put("db", "ConfigMap/shop/b", 1, Plain)),
            Git(A, PutHook("db", "Job/shop/last", PostDelete, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, ReplyLate(6)),
            Git(A, Put("db", "ConfigMap/shop/a", 7, Plain)),
            Git(A, Put("db", "Deployment/shop/web", 7, Plain)),
            Trueup(A, Rollback("db")),
            Wait(15000),
            Git(A, Remove("web")),
            Git(A, Remove("db")),
        ],
    );
}

#[test]
fn an_app_that_is_removed_in_mid_rename_runs_its_delete_hook_once() {
    check(
        900502,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, PutHook("web", "Job/shop/last", PostDelete, Plain)),
            Wait(15000),
            Admission("ConfigMap/shop/a", Unreachable, 30),
            Git(A, Rename("web", "api")),
            Wait(15000),
            Git(A, Remove("api")),
        ],
    );
}

#[test]
fn an_unlabelled_hook_that_is_deleted_is_started_again() {
    check(
        900514,
        &[
            Git(A, PutHook("web", "Job/shop/last", Pre, Slow)),
            Wait(5000),
            Kubectl(Unlabel, "Job/shop/last"),
            Wait(3000),
            Kubectl(Delete, "Job/shop/last"),
        ],
    );
}

#[test]
fn a_delete_hook_that_waits_for_a_blocked_app_is_listed() {
    check(
        900712,
        &[
            Git(A, Put("api", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, PutHook("api", "Job/shop/last", PreDelete, Plain)),
            Git(A, Put("web", "Widget/shop/w", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Put("db", "Deployment/shop/web", 1, Fails)),
            Wait(15000),
            Git(A, Omit("web", "Widget/shop/w")),
            Git(A, Set("web", Needs(Some("db")))),
            Git(A, Put("base", "CustomResourceDefinition/widgets.example.test", 1, Plain)),
            Git(A, Remove("api")),
        ],
    );
}

#[test]
fn a_resume_that_was_given_up_may_still_run_a_hook_again() {
    check(
        900601,
        &[
            Git(A, PutHook("web", "Job/shop/hook", Pre, Fails)),
            Wait(15000),
            Inject(A, Lag("Secret", 70)),
            Trueup(A, Resume("web")),
        ],
    );
}

#[test]
fn a_delete_hook_runs_once_though_the_other_name_of_its_app_is_slow() {
    check(
        98619,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, PutHook("web", "Job/shop/last", PreDelete, Plain)),
            Wait(15000),
            Admission("ConfigMap/shop/a", Unreachable, 70),
            Git(A, Rename("web", "api")),
            Git(A, Rename("api", "ops")),
            Wait(15000),
            Git(A, Remove("ops")),
            Arm(A, Reads, 1, ReplyLate(6)),
        ],
    );
}

#[test]
fn two_slow_post_hooks_each_have_the_whole_timeout() {
    check(
        20400,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Set("web", RollsBack(true))),
            Wait(15000),
            Git(A, PutHook("web", "Job/shop/hook", Post, Slow)),
            Git(A, PutHook("web", "Job/shop/last", Post, Slow)),
        ],
    );
}

#[test]
fn a_job_that_ends_in_another_app_does_not_run_again_when_it_moves_back() {
    check(
        30100,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, ReplyLate(25)),
            Git(A, Put("web", "Job/shop/migrate", 2, Expires)),
            Wait(3000),
            Git(A, Move("Job/shop/migrate", "db")),
            Wait(8000),
            Git(A, Move("Job/shop/migrate", "web")),
        ],
    );
}

#[test]
fn a_job_that_ends_in_another_app_does_not_run_again_when_its_old_app_breaks() {
    check(
        30300,
        &[
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, ReplyLate(25)),
            Git(A, Put("api", "Job/shop/migrate", 2, Expires)),
            Wait(3000),
            Git(A, Move("Job/shop/migrate", "db")),
            Wait(8000),
            Git(A, Set("api", Broken(true))),
        ],
    );
}

#[test]
fn both_names_of_a_removed_app_run_one_delete_hook_through_a_crash() {
    check(
        30800,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, PutHook("web", "Job/shop/last", PreDelete, Plain)),
            Wait(15000),
            Admission("ConfigMap/shop/a", Unreachable, 70),
            Git(A, Rename("web", "api")),
            Wait(15000),
            Arm(A, Saves, 1, CrashAfter),
            Git(A, Remove("api")),
        ],
    );
}

#[test]
fn an_app_that_takes_the_name_of_one_being_erased_runs_no_hook_again() {
    check(
        31100,
        &[
            Git(A, Put("db", "ConfigMap/default/d", 1, Plain)),
            Git(A, PutHook("web", "Job/shop/hook", Pre, Plain)),
            Git(A, Set("web", OwnHooks)),
            Wait(15000),
            Arm(A, Saves, 2, ReplyLate(12)),
            Git(A, Remove("db")),
            Wait(6000),
            Git(A, Rename("web", "db")),
        ],
    );
}

#[test]
fn an_app_that_returns_broken_runs_no_pruned_job() {
    check(
        31600,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("web", "ConfigMap/shop/a", 1, Annotated)),
            Admission("Job/shop/migrate", Unreachable, 8),
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Wait(2000),
            Git(A, Omit("web", "Job/shop/migrate")),
            Git(A, Set("web", Broken(true))),
            Wait(25000),
            Git(A, Remove("web")),
            Wait(10000),
            Git(A, Put("web", "ConfigMap/shop/b", 1, Plain)),
            Git(A, Set("web", Broken(true))),
        ],
    );
}

#[test]
fn a_chart_of_hooks_alone_runs_no_delete_hook_while_its_new_name_does_not_render() {
    check(
        31700,
        &[
            Git(A, PutHook("web", "Job/shop/last", PreDelete, Plain)),
            Wait(15000),
            Git(A, Rename("web", "api")),
            Git(A, Set("api", Broken(true))),
            Wait(10000),
            Git(A, Set("api", Broken(false))),
            Wait(15000),
            Git(A, Rename("api", "ops")),
            Git(A, Set("ops", Broken(true))),
        ],
    );
}

#[test]
fn a_hook_does_not_replace_what_a_broken_app_may_still_declare() {
    check(
        11000,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Wait(15000),
            Git(A, Put("web", "Job/shop/migrate", 1, Plain)),
            Wait(15000),
            Trueup(A, Rollback("web")),
            Git(A, Set("web", Broken(true))),
            Wait(3000),
            Trueup(A, Resume("web")),
            Git(A, PutHook("db", "Job/shop/migrate", Pre, Plain)),
        ],
    );
}

#[test]
fn a_hook_leaves_an_object_that_another_app_has_begun_to_take() {
    check(
        10800,
        &[
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("api", "Secret/shop/login", 1, Plain)),
            Wait(15000),
            Arm(A, Applies, 0, ArrivesLate(25)),
            Git(A, Move("Secret/shop/login", "db")),
            Wait(3000),
            Git(A, PutHook("api", "Secret/shop/login", Post, Plain)),
        ],
    );
}

#[test]
fn a_job_is_applied_after_an_unlabelled_hook_of_its_name_has_gone() {
    check(
        50200,
        &[
            Git(A, PutHook("web", "Job/shop/migrate", Post, Expires)),
            Wait(1000),
            Kubectl(Unlabel, "Job/shop/migrate"),
            Wait(15000),
            Git(A, Put("web", "Job/shop/migrate", 2, Plain)),
        ],
    );
}

#[test]
fn a_terminating_hook_with_no_label_is_read_until_it_has_gone() {
    check(
        50700,
        &[
            Git(A, PutHook("web", "Job/shop/hook", Pre, Slow)),
            Wait(5000),
            Kubectl(AddFinalizer, "Job/shop/hook"),
            Kubectl(Delete, "Job/shop/hook"),
            Kubectl(Unlabel, "Job/shop/hook"),
        ],
    );
}

#[test]
fn a_hook_does_not_wait_for_the_check_of_another_object() {
    check(
        51000,
        &[
            Git(A, Put("web", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Set("web", Large)),
            Wait(15000),
            Inject(A, LoseChunks),
            Inject(A, Crash(1)),
            Git(A, PutHook("web", "Secret/shop/login", Pre, Plain)),
            Git(A, Set("web", OwnHooks)),
            Kubectl(Delete, "ConfigMap/shop/a"),
        ],
    );
}

#[test]
fn a_hook_does_not_delete_a_job_that_another_app_is_applying() {
    check(
        60400,
        &[
            Git(A, Put("api", "ConfigMap/shop/a", 1, Plain)),
            Git(A, Put("api", "Job/shop/migrate", 1, Expires)),
            Wait(15000),
            Arm(A, Applies, 0, ReplyLate(25)),
            Git(A, Omit("api", "Job/shop/migrate")),
            Git(A, Put("db", "Job/shop/migrate", 2, Plain)),
            Wait(3000),
            Git(A, PutHook("api", "Job/shop/migrate", Pre, Plain)),
        ],
    );
}

#[test]
fn a_hook_counts_as_run_after_a_stray_apply_and_the_loss_of_its_record() {
    check(
        1300123234,
        &[
            Git(A, PutHook("ops", "Job/shop/last", Pre, Plain)),
            Git(A, Set("ops", OwnHooks)),
            Git(A, Rename("ops", "db")),
            Wait(15000),
            Arm(A, Applies, 0, Strays(2)),
            Git(A, Put("db", "ConfigMap/shop/a", 7, Plain)),
            Wait(2000),
            Git(A, Put("db", "ConfigMap/shop/a", 8, Plain)),
            Inject(A, DeleteStateNamespace),
        ],
    );
}
