//! Stories that are told on purpose, and those that seeds have found. `SIM_LOG=1` prints their logs.

use crate::driver::run_aloud;
use crate::story::words::*;
use crate::story::{Action, Ask, Edit};

const A_MAP: &str = "ConfigMap/shop/a";
const B_MAP: &str = "ConfigMap/shop/b";
const LOGIN: &str = "Secret/shop/login";
const MIGRATE: &str = "Job/shop/migrate";
const WEB: &str = "Deployment/shop/web";
const SETTLE: Action = Wait(20_000);

/// Gives the dry runs and writes.
#[track_caller]
fn check(seed: u64, story: &[Action]) -> Vec<String> {
    let run = run_aloud(seed, story);
    run.verdict.unwrap();
    run.requests
}

/// The dry runs and writes that `then` adds to a story.
#[track_caller]
fn requests_of(first: &[Action], then: &[Action]) -> Vec<String> {
    check(1, &[first, &[SETTLE], then].concat()).split_off(check(1, first).len())
}

fn put(app: &'static str, object: &'static str, value: u8) -> Action {
    Git(A, Put(app, object, value, Plain))
}

fn git(edit: Edit) -> Action {
    Git(A, edit)
}

fn ask(ask: Ask) -> Action {
    Trueup(A, ask)
}

#[test]
fn any_order_of_files_gives_the_same_requests() {
    let objects = [WEB, B_MAP, LOGIN, A_MAP, MIGRATE].map(|object| put("web", object, 1));
    assert_eq!(check(1, &objects), check(1, &[&objects[..], &[git(Set("web", Reversed))]].concat()));
}

#[test]
fn planning_again_changes_nothing() {
    let first = [put("web", WEB, 1), put("web", MIGRATE, 1), git(PutHook("web", "Job/shop/hook", Pre, Plain))];
    assert_eq!(requests_of(&first, &[Inject(A, Crash(1)), SETTLE, Compact]), [""; 0]);
    let again = requests_of(&first, &[put("web", WEB, 1)]);
    assert!(again.iter().all(|request| request == "PUT Secret trueup-system/cluster"), "{again:?}");
}

#[test]
fn a_usual_change_is_dry_run_whole_then_recorded_then_applied_in_stages_and_saved_twice() {
    let first = [put("web", A_MAP, 1), put("db", "CustomResourceDefinition/widgets.example.test", 1)];
    let mut requests = requests_of(&first, &[put("web", A_MAP, 2), put("web", "Widget/shop/w", 1)]);
    requests.retain(|request| !request.ends_with("/cluster"));
    let expected = [
        "dry APPLY ConfigMap shop/a",
        "dry APPLY Widget shop/w",
        "PUT Secret trueup-system/app.web",
        "APPLY ConfigMap shop/a",
        "APPLY Widget shop/w",
        "PUT Secret trueup-system/app.web",
    ];
    assert_eq!(requests, expected);
}

#[test]
fn an_object_that_moves_with_a_renamed_app_is_not_made_again() {
    let first = [put("web", A_MAP, 1), put("web", MIGRATE, 1), put("db", B_MAP, 1)];
    let requests = requests_of(&first, &[git(Rename("web", "api")), git(Move(B_MAP, "api"))]);
    assert!(requests.iter().all(|it| !it.starts_with("DELETE") || it.contains("/app.")), "{requests:?}");
}

#[test]
fn a_hook_or_recreate_leaves_another_installations_object() {
    check(1, &[put("web", LOGIN, 1), SETTLE, Git(B, PutHook("web", LOGIN, Pre, Plain))]);
    check(
        1,
        &[put("web", MIGRATE, 1), SETTLE, Git(B, Put("web", MIGRATE, 2, Plain)), Git(B, Set("web", Recreates(true)))],
    );
}

#[test]
fn only_a_listed_reason_is_waived() {
    let first = [put("web", A_MAP, 1), put("web", B_MAP, 1), put("db", LOGIN, 1), SETTLE];
    let then = [git(Omit("web", A_MAP)), git(Put("web", WEB, 1, Fails)), git(Set("db", Broken(true))), SETTLE];
    check(1, &[&first[..], &then, &[ask(Prune("web"))]].concat());
}

#[test]
fn a_damaged_record_stops_no_other_app() {
    let first = [put("web", A_MAP, 1), put("db", B_MAP, 1), SETTLE];
    check(1, &[&first[..], &[Inject(A, DamageRecord("web")), Inject(A, Crash(1)), put("db", B_MAP, 2)]].concat());
}

#[test]
fn an_app_whose_chunks_are_lost_is_still_repaired() {
    let first = [put("web", A_MAP, 1), git(Set("web", Large)), SETTLE, Inject(A, Crash(1)), SETTLE];
    check(1, &[&first[..], &[Inject(A, LoseChunks), Kubectl(Delete, A_MAP)]].concat());
}

#[test]
fn holds_outlast_the_state_namespace() {
    let first = [put("web", A_MAP, 1), put("db", B_MAP, 1), SETTLE, put("web", A_MAP, 2), SETTLE];
    let holds = [ask(Rollback("web")), SETTLE, ask(Suspend("db")), SETTLE, Kubectl(Change, B_MAP)];
    check(1, &[&first[..], &holds, &[Inject(A, DeleteStateNamespace), Wait(60_000), Inject(A, Crash(1))]].concat());
}

#[test]
fn a_step_back_in_time_is_noticed() {
    for restore in [Restore, RestoreQuietly] {
        check(1, &[put("web", A_MAP, 1), SETTLE, Backup, put("web", A_MAP, 2), SETTLE, restore]);
    }
}

#[test]
fn a_write_that_outlives_its_lease_leaves_no_orphan() {
    let late = [Arm(A, Applies, 0, OutlivesLease), put("web", B_MAP, 1), Wait(3000), git(Omit("web", B_MAP))];
    check(1, &[&[put("web", A_MAP, 1), SETTLE], &late[..]].concat());
}

#[test]
fn a_reader_sees_that_a_webhook_keeps_failing() {
    for quirk in [Plain, Fails] {
        check(1, &[git(Put("web", WEB, 1, quirk)), SETTLE, git(Put("web", A_MAP, 1, Denied))]);
    }
}

#[test]
fn a_repair_does_not_wait_for_other_apps_webhooks() {
    for wait in [2000, 30_000] {
        check(1, &[put("web", A_MAP, 1), Wait(60_000), git(Crowd(12)), Wait(wait), Kubectl(Delete, A_MAP), SETTLE]);
    }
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
fn a_delete_does_not_rest_on_old_facts() {
    for skipped in 0..8 {
        let first = [put("web", A_MAP, 1), put("web", WEB, 1), SETTLE, Arm(A, Reads, skipped, ReplyLate(25))];
        check(1, &[&first[..], &[git(Omit("web", WEB)), Wait(3000), Kubectl(AddData, WEB)]].concat());
    }
}
