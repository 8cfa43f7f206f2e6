//! Stories that are told on purpose, one for each rule. `SIM_LOG=1` prints their logs.

use crate::driver::run;
use crate::stories::check;
use crate::story::words::*;
use crate::story::{Action, Ask, Edit};

const A_MAP: &str = "ConfigMap/shop/a";
const B_MAP: &str = "ConfigMap/shop/b";
const LOGIN: &str = "Secret/shop/login";
const MIGRATE: &str = "Job/shop/migrate";
const WEB: &str = "Deployment/shop/web";
const SETTLE: Action = Wait(20_000);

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
fn a_delete_does_not_rest_on_old_facts() {
    for skipped in 0..8 {
        let first = [put("web", A_MAP, 1), put("web", WEB, 1), SETTLE, Arm(A, Reads, skipped, ReplyLate(25))];
        check(1, &[&first[..], &[git(Omit("web", WEB)), Wait(3000), Kubectl(AddData, WEB)]].concat());
    }
}

#[test]
fn a_suspension_withdraws_the_writes_that_have_not_been_sent() {
    let first = [put("web", A_MAP, 1), put("web", WEB, 1)];
    let slow = Arm(A, Applies, 0, ReplyLate(6));
    let sent = requests_of(&first, &[slow, put("web", A_MAP, 2), put("web", WEB, 2), Wait(2000), ask(Suspend("web"))]);
    let applied: Vec<_> = sent.iter().filter(|it| it.starts_with("APPLY")).collect();
    assert_eq!(applied, ["APPLY ConfigMap shop/a"]);
}

#[test]
fn an_approval_that_was_not_spent_does_not_pass_the_next_change() {
    let gated = [put("web", WEB, 1), git(Set("web", Gated(Approval))), SETTLE, ask(Approve("web")), SETTLE];
    let refused = [git(Put("web", WEB, 2, Invalid)), SETTLE, ask(Approve("web")), SETTLE];
    check(1, &[&gated[..], &refused, &[put("web", WEB, 3), SETTLE]].concat());
}

#[test]
fn a_hook_that_is_not_deleted_first_leaves_another_installations_object() {
    let sent = requests_of(&[put("web", LOGIN, 1)], &[Git(B, PutHook("web", LOGIN, Pre, Expires))]);
    assert!(!sent.iter().any(|it| it == "APPLY Secret shop/login"), "{sent:?}");
}

#[test]
fn a_repair_recreates_nothing_while_git_may_be_giving_the_object_to_another_app() {
    let first = [put("web", A_MAP, 1), git(Put("web", WEB, 1, Immutable)), git(Set("web", Recreates(true)))];
    let moved = [Inject(A, SlowRenders(5)), git(Move(WEB, "db")), Wait(200)];
    let sent = requests_of(&first, &[&moved[..], &[Kubectl(Delete, WEB), Kubectl(Create, WEB)]].concat());
    assert!(!sent.iter().any(|it| it.starts_with("DELETE Deployment")), "{sent:?}");
}

#[test]
fn a_request_is_answered_only_once_its_record_is_stored() {
    let asked = [put("web", A_MAP, 1), SETTLE, Arm(A, Saves, 0, Refused), ask(Suspend("web")), Wait(150)];
    check(1, &[&asked[..], &[Inject(A, Crash(1)), SETTLE, put("web", A_MAP, 2)]].concat());
}

#[test]
fn a_late_reply_does_not_hide_a_change_that_the_watch_has_shown() {
    let late = [put("web", A_MAP, 1), SETTLE, Arm(A, Applies, 0, ReplyLate(6)), put("web", A_MAP, 2)];
    check(1, &[&late[..], &[Wait(2000), Kubectl(Change, A_MAP), SETTLE]].concat());
}

#[test]
fn a_renamed_chart_of_nothing_but_crds_runs_no_delete_hook() {
    let crd = put("ops", "CustomResourceDefinition/widgets.example.test", 1);
    let first = [put("web", A_MAP, 1), crd, git(PutHook("ops", "Job/shop/last", PostDelete, Plain))];
    let runs_hook = |edits: &[Action]| requests_of(&first, edits).iter().any(|it| it == "APPLY Job shop/last");
    assert!(!runs_hook(&[git(Rename("ops", "db"))]));
    assert!(!runs_hook(&[git(Rename("ops", "db")), git(Set("db", Gated(Approval)))]));
    assert!(runs_hook(&[git(Remove("ops"))]));
}

#[test]
fn a_restored_job_does_not_run_again_if_its_successor_was_never_written() {
    let first = [put("web", A_MAP, 1), git(Put("web", MIGRATE, 1, Expires)), Wait(120_000)];
    let second = [Arm(A, Applies, 0, ReplyLate(6)), put("web", A_MAP, 2), git(Put("web", MIGRATE, 2, Expires))];
    let back = [Wait(2000), ask(Rollback("web")), SETTLE, git(Set("web", Broken(true))), SETTLE, ask(Resume("web"))];
    let sent = requests_of(&first, &[&second[..], &back].concat());
    assert!(!sent.iter().any(|it| it == "APPLY Job shop/migrate"), "{sent:?}");
}

#[test]
fn a_job_that_git_asks_for_again_after_a_rollback_is_still_due_with_no_git() {
    let first = [put("web", WEB, 1), put("web", MIGRATE, 1), git(Set("web", RollsBack(true))), SETTLE];
    let failing =
        [git(Put("web", WEB, 2, Fails)), put("web", MIGRATE, 2), git(Set("web", Recreates(true))), Wait(400_000)];
    let reverted = [put("web", WEB, 1), put("web", MIGRATE, 1), git(Set("web", Recreates(false))), SETTLE];
    let restart = [Inject(A, GitAway(60)), Inject(A, Crash(1))];
    let run = run(1, &[&first[..], &failing, &reverted, &restart].concat(), true);
    run.verdict.unwrap();
    let verdicts: Vec<_> = run.log.iter().filter_map(|line| Some(line.split_once("says web is ")?.1)).collect();
    let rollback = verdicts.iter().position(|it| it.starts_with("RolledBack")).unwrap();
    assert!(!verdicts[rollback..].iter().any(|it| it.starts_with("Healthy")), "{verdicts:#?}");
}

#[test]
fn a_failed_delete_hook_stays_listed_while_another_app_renders() {
    let chart = [put("web", A_MAP, 1), put("ops", B_MAP, 1), git(PutHook("ops", "Job/shop/last", PostDelete, Fails))];
    let first = [&chart[..], &[SETTLE, git(Remove("ops")), Wait(60_000)]].concat();
    let sent = requests_of(&first, &[Inject(A, SlowRenders(5)), put("web", A_MAP, 2), Wait(3000), Compact]);
    assert!(!sent.iter().any(|it| it.ends_with("/app.ops")), "{sent:?}");
}

#[test]
fn a_removal_is_recorded_only_once_the_rollout_has_stopped_writing() {
    let first = [put("web", A_MAP, 1), put("web", WEB, 1), put("db", B_MAP, 1)];
    let slow = [Arm(A, Applies, 0, ReplyLate(6)), put("web", A_MAP, 2), put("web", WEB, 2), Wait(2000)];
    let sent = requests_of(&first, &[&slow[..], &[git(Remove("web"))]].concat());
    let after_first_write = sent.iter().skip_while(|it| *it != "APPLY ConfigMap shop/a").skip(1);
    let next: Vec<_> = after_first_write.filter(|it| it.ends_with("web")).take(2).collect();
    assert_eq!(next, ["APPLY Deployment shop/web", "PUT Secret trueup-system/app.web"]);
}

#[test]
fn a_hook_waits_for_the_repair_of_its_object() {
    let first = [put("web", A_MAP, 1), put("web", LOGIN, 1), SETTLE];
    let repair = [Arm(A, Applies, 0, ReplyLate(6)), Kubectl(Delete, LOGIN), Wait(1000)];
    check(1, &[&first[..], &repair, &[git(PutHook("web", LOGIN, Pre, Plain))]].concat());
}

#[test]
fn a_record_is_not_erased_while_its_app_is_being_repaired() {
    let first = [put("db", B_MAP, 1), SETTLE, put("web", A_MAP, 1), SETTLE];
    let repair = [Arm(A, Applies, 0, ReplyLate(25)), Kubectl(Change, A_MAP), Wait(1000)];
    let gone = [git(Move(A_MAP, "db")), git(Remove("web")), Wait(3000), ask(Forget("web"))];
    check(1, &[&first[..], &repair, &gone].concat());
}

#[test]
fn nothing_is_repaired_while_the_lease_has_lapsed() {
    let own = "ConfigMap/trueup-system/own";
    let first = [put("web", A_MAP, 1), SETTLE, Kubectl(Create, own), Kubectl(AddFinalizer, own)];
    check(1, &[&first[..], &[Inject(A, DeleteStateNamespace), SETTLE, Kubectl(Change, A_MAP), SETTLE]].concat());
}

#[test]
fn a_finished_job_outlasts_a_refused_revert_after_a_rollback() {
    let job = |value| git(Put("web", MIGRATE, value, Expires));
    let first = [put("web", WEB, 1), job(1), git(Set("web", RollsBack(true))), Wait(120_000)];
    let failing = [git(Put("web", WEB, 2, Fails)), job(2), Wait(400_000)];
    let reverted = [Admission(MIGRATE, Errors, 15), put("web", WEB, 1), job(1), Wait(5000), put("web", WEB, 3), job(2)];
    let sent = requests_of(&[&first[..], &failing].concat(), &reverted);
    assert!(!sent.iter().any(|it| it == "APPLY Job shop/migrate"), "{sent:?}");
}

/// What the writers have said of an app, in order.
fn verdicts_of(app: &str, story: &[Action]) -> Vec<String> {
    let run = run(1, story, true);
    run.verdict.unwrap();
    run.log.iter().filter_map(|line| Some(line.split_once(&format!(" says {app} is "))?.1.to_owned())).collect()
}

#[test]
fn the_revert_of_an_unfinished_move_waits_at_the_other_apps_gate() {
    // The first by name owns what both list. An app that still owns the object has nothing to wait for.
    for (first_app, other_app, is_held) in [("web", "db", true), ("db", "web", false)] {
        let first = [put(first_app, A_MAP, 1), put(first_app, B_MAP, 1), put(other_app, LOGIN, 1), SETTLE];
        let unfinished = [Admission(A_MAP, Unreachable, 100), git(Move(A_MAP, other_app)), SETTLE];
        let revert = [git(Move(A_MAP, first_app)), git(Set(other_app, Gated(Approval)))];
        let said = verdicts_of(first_app, &[&first[..], &unfinished, &revert].concat());
        let has_said = |verdict: &str| said.iter().any(|it| it.starts_with(verdict));
        assert_eq!((has_said("Held (AwaitsApproval)"), has_said("Blocked")), (is_held, false), "{said:#?}");
    }
}

#[test]
fn a_restart_with_no_git_in_mid_move_rolls_nothing_back() {
    let first =
        [put("web", WEB, 1), git(Set("web", RollsBack(true))), put("db", A_MAP, 1), put("db", LOGIN, 1), SETTLE];
    let moved = [Admission(LOGIN, Hangs, 10), git(Move(A_MAP, "web")), put("db", LOGIN, 2), put("web", WEB, 2)];
    let restart = [Wait(1500), Inject(A, GitAway(60)), Inject(A, Crash(1))];
    let said = verdicts_of("web", &[&first[..], &moved, &restart].concat());
    assert!(said.iter().any(|it| it.contains("OwnedByAnotherApp") && it.contains("only git can tell")), "{said:#?}");
    assert!(!said.iter().any(|it| it.starts_with("RolledBack")), "{said:#?}");
}

#[test]
fn an_app_that_declares_again_what_another_has_listed_names_that_app() {
    let first = [put("web", A_MAP, 1), put("web", B_MAP, 1), SETTLE];
    let unfinished = [Admission(A_MAP, Unreachable, 100), git(Move(A_MAP, "db")), SETTLE];
    let said = verdicts_of("web", &[&first[..], &unfinished, &[put("web", A_MAP, 1), Wait(5000)]].concat());
    let verdict = said.iter().skip_while(|it| *it != "Healthy: 1 object").nth(1).unwrap();
    assert!(verdict.starts_with("Blocked (OwnedByAnotherApp): ConfigMap shop/a: the app db"), "{said:#?}");
}

#[test]
fn recreate_leaves_an_object_that_a_person_has_just_made_again() {
    let first = [git(Put("web", WEB, 1, Immutable)), git(Set("web", Recreates(true))), SETTLE];
    for skipped in 0..12 {
        check(1, &[&first[..], &[Arm(A, Reads, skipped, Raced(Replace)), put("web", WEB, 2)]].concat());
    }
}

#[test]
fn a_suspended_app_that_left_with_all_others_is_kept_when_the_clusters_record_goes_back() {
    let first = [put("web", A_MAP, 1), SETTLE, ask(SuspendAll), SETTLE, git(Remove("web")), SETTLE];
    let lost = [Inject(A, Crash(5)), Kubectl(Delete, "Secret/trueup-system/cluster")];
    assert!(!requests_of(&first, &lost).iter().any(|it| it.starts_with("DELETE")));
}

#[test]
fn a_forgotten_app_that_a_restore_brings_back_is_kept_again() {
    let first = [put("web", A_MAP, 1), SETTLE, git(Remove("web")), SETTLE, Backup, ask(Forget("web")), SETTLE];
    let requests = requests_of(&first, &[put("db", B_MAP, 1), SETTLE, Restore]);
    assert!(!requests.iter().any(|it| it.starts_with("DELETE ConfigMap")), "{requests:?}");
}

#[test]
fn a_late_erase_spares_the_record_of_an_app_that_has_come_back() {
    let first = [put("web", A_MAP, 1), put("db", B_MAP, 1), SETTLE];
    let back = [git(Remove("web")), Wait(3000), put("web", A_MAP, 2), Wait(3000), Inject(A, Crash(30))];
    let mut refused = 0;
    for skipped in 0..8 {
        let run = run(1, &[&first[..], &[Arm(A, Saves, skipped, Strays(12))], &back].concat(), true);
        run.verdict.unwrap();
        let erases = || run.log.iter().filter_map(|line| line.split_once("DELETE Secret trueup-system/app.web -> "));
        assert_eq!(erases().filter(|(_, code)| code.starts_with("200")).count(), 1);
        refused += erases().filter(|(_, code)| code.starts_with("409")).count();
    }
    assert!(refused > 0, "no erase came late");
}

#[test]
fn a_suspended_app_that_returns_broken_has_no_claim_to_what_it_has_pruned() {
    let (own, shop) = ("ConfigMap/trueup-system/own", "Namespace/shop");
    let first =
        [put("api", "ConfigMap/default/d", 1), put("db", shop, 1), put("db", own, 1), SETTLE, git(Remove("db"))];
    let back = [ask(Suspend("db")), SETTLE, put("db", own, 1), git(Set("db", Broken(true))), put("web", shop, 2)];
    assert!(requests_of(&first, &back).iter().any(|it| it == "APPLY Namespace shop"));
}

#[test]
fn a_removed_app_goes_though_an_object_moves_during_its_delete_hook() {
    let hook = git(PutHook("web", "Job/shop/last", PreDelete, Slow));
    let first = [put("db", LOGIN, 1), put("web", A_MAP, 1), put("web", B_MAP, 1), hook];
    let sent = requests_of(&first, &[git(Remove("web")), Wait(5000), put("db", A_MAP, 1)]);
    assert!(sent.iter().any(|it| it == "DELETE Secret trueup-system/app.web"), "{sent:?}");
}

#[test]
fn a_charts_rollback_ends_though_the_app_does_not_render() {
    let hook = git(PutHook("web", "Job/shop/hook", Pre, Plain));
    let first = [put("web", A_MAP, 1), hook, SETTLE, put("web", A_MAP, 2), SETTLE, git(Set("web", Broken(true)))];
    assert!(requests_of(&first, &[ask(Rollback("web"))]).iter().any(|it| it == "APPLY ConfigMap shop/a"));
}

#[test]
fn a_resume_behind_a_gate_takes_no_crd_back() {
    let crd = "CustomResourceDefinition/widgets.example.test";
    let first = [put("web", A_MAP, 1), put("web", crd, 1), SETTLE, put("web", crd, 2), SETTLE];
    let back = [git(Set("web", Gated(Approval))), SETTLE, ask(Rollback("web")), SETTLE, ask(Resume("web"))];
    let sent = requests_of(&first, &back);
    assert!(!sent.iter().any(|it| it.starts_with("APPLY CustomResourceDefinition")), "{sent:?}");
}

#[test]
fn a_renamed_chart_runs_no_hook_again_if_its_first_render_fails_while_an_object_moves() {
    let hooks = [MIGRATE, "Job/shop/hook"].map(|job| git(PutHook("api", job, Pre, Plain)));
    let renamed = [git(Rename("api", "web")), git(Set("web", Broken(true))), SETTLE, git(Set("web", Broken(false)))];
    check(1, &[&[put("db", MIGRATE, 1)], &hooks[..], &[SETTLE], &renamed].concat());
}

#[test]
fn a_namespace_stays_for_the_hook_of_an_app_that_has_since_broken() {
    let first =
        [put("api", A_MAP, 1), git(PutHook("db", "Job/shop/hook", Pre, Fails)), SETTLE, git(Set("db", Broken(true)))];
    let sent = requests_of(&first, &[git(Remove("api")), SETTLE, ask(PruneAll)]);
    assert!(!sent.iter().any(|it| it == "DELETE Namespace shop"), "{sent:?}");
}

#[test]
fn the_removal_of_an_app_that_has_only_begun_its_hooks_waits_at_its_gate() {
    let first =
        [put("db", "Namespace/shop", 1), put("db", MIGRATE, 1), SETTLE, git(PutHook("web", MIGRATE, Pre, Plain))];
    let gated = [SETTLE, git(Set("web", Gated(Approval))), SETTLE, Arm(A, Saves, 0, Refused), git(Remove("web"))];
    check(1, &[&first[..], &gated].concat());
}

#[test]
fn a_failed_pre_delete_hook_keeps_what_both_names_of_a_renamed_app_list() {
    let first = [put("db", B_MAP, 1), put("web", A_MAP, 1), git(PutHook("web", "Job/shop/last", PreDelete, Fails))];
    let renamed = [Admission(A_MAP, Unreachable, 30), git(Rename("web", "api")), SETTLE, git(Remove("api"))];
    let sent = requests_of(&first, &renamed);
    assert_eq!(sent.iter().filter(|it| *it == "APPLY Job shop/last").count(), 1);
    assert!(!sent.iter().any(|it| it == "DELETE ConfigMap shop/a"), "{sent:?}");
}

#[test]
fn a_renamed_chart_lets_go_of_its_release_though_another_app_is_broken() {
    let hook = git(PutHook("web", "Job/shop/hook", Pre, Plain));
    let first = [put("db", B_MAP, 1), put("web", A_MAP, 1), hook, SETTLE, git(Rename("web", "api"))];
    let broken_old = [git(Set("db", Broken(true))), put("api", A_MAP, 2)];
    let broken_new = [put("ops", LOGIN, 1), git(Set("ops", Broken(true))), SETTLE, put("api", A_MAP, 2)];
    for broken in [&broken_old[..], &broken_new] {
        let sent = requests_of(&[&first[..], broken].concat(), &[put("api", A_MAP, 1)]);
        assert_eq!(sent.iter().filter(|it| *it == "APPLY Job shop/hook").count(), 1, "{broken:?}");
    }
}

#[test]
fn a_crd_that_no_revision_has_changed_is_repaired_after_a_rollback_behind_a_gate() {
    let crd = "CustomResourceDefinition/widgets.example.test";
    let first = [put("web", A_MAP, 1), put("web", crd, 1), SETTLE, put("web", A_MAP, 2), SETTLE, ask(Rollback("web"))];
    let gated = [SETTLE, git(Set("web", Gated(Approval))), put("web", crd, 2), SETTLE, ask(Resume("web")), SETTLE];
    let applies =
        |story: &[Action]| check(1, story).iter().filter(|it| it.starts_with("APPLY CustomResourceDefinition")).count();
    let story = [&first[..], &gated].concat();
    assert_eq!(applies(&[&story[..], &[Kubectl(Unlabel, crd)]].concat()), applies(&story) + 1);
}

#[test]
fn a_chart_of_hooks_alone_runs_no_delete_hook_under_prune_false() {
    let hook = git(PutHook("web", "Job/shop/last", PreDelete, Plain));
    let first = [put("db", "ConfigMap/default/d", 1), git(Set("db", Home("default"))), hook];
    for prunes in [true, false] {
        let sent = requests_of(&[&first[..], &[git(Set("web", Prunes(prunes)))]].concat(), &[git(Remove("web"))]);
        assert_eq!(sent.iter().any(|it| it == "APPLY Job shop/last"), prunes);
    }
}

#[test]
fn a_hook_whose_last_run_must_be_kept_holds_the_rollout_until_that_is_deleted() {
    let hook = "Job/shop/hook";
    let first = [put("web", A_MAP, 1), git(PutHook("web", hook, Pre, Plain)), SETTLE, Kubectl(Annotate, hook)];
    let is_applied = |then: &[Action]| requests_of(&first, then).iter().any(|it| it == "APPLY ConfigMap shop/a");
    assert!(!is_applied(&[put("web", A_MAP, 2)]));
    assert!(is_applied(&[put("web", A_MAP, 2), SETTLE, Kubectl(Delete, hook)]));
}

#[test]
fn prune_skips_a_delete_hook_whose_last_run_must_be_kept() {
    let (hook, base) = ("Job/shop/hook", put("db", B_MAP, 1));
    let installed =
        [base, put("web", A_MAP, 1), git(PutHook("web", hook, Pre, Plain)), SETTLE, Kubectl(Annotate, hook)];
    let removed = [git(PutHook("web", hook, PreDelete, Plain)), SETTLE, git(Remove("web")), SETTLE];
    let deletes = |then: &[Action]| {
        check(1, &[&installed, &removed[..], then].concat()).iter().any(|it| it.starts_with("DELETE ConfigMap shop/a"))
    };
    assert!(!deletes(&[]));
    assert!(deletes(&[ask(Prune("web"))]));
}

#[test]
fn a_job_that_waits_for_git_does_not_roll_its_app_back() {
    let (map, job) = ("ConfigMap/default/team-a", "Job/default/migrate");
    let team = [put("team.a", map, 1), git(Set("team.a", Team)), git(Set("team.a", RollsBack(true))), SETTLE];
    let upgrade = [Admission(job, Unreachable, 20), put("team.a", map, 2), put("team.a", job, 1), Wait(5000)];
    let outage = [Inject(A, GitAway(200)), Inject(A, Crash(1)), Wait(250_000)];
    let sent = check(1, &[&team[..], &upgrade, &outage].concat());
    let applies = |object: &str| sent.iter().filter(|it| **it == format!("APPLY {object}")).count();
    assert_eq!((applies("ConfigMap default/team-a"), applies("Job default/migrate")), (2, 1), "{sent:#?}");
}

#[test]
fn a_request_neither_skips_nor_repeats_delete_hooks_that_have_not_failed() {
    let (before, after) = ("Job/shop/before", "Job/shop/after");
    let hooks = [git(PutHook("web", before, PreDelete, Slow)), git(PutHook("web", after, PostDelete, Plain))];
    let upgraded = [SETTLE, git(PutHook("web", before, PreDelete, Plain)), put("web", A_MAP, 2), SETTLE];
    let refusals = [0, 1, 2, 3, 4, 5].map(|earlier| Arm(A, Deletes, earlier, Refused));
    let removed = [&refusals[..], &[git(Remove("web")), Wait(5000)]].concat();
    for request in [Prune("web"), Resume("web")] {
        let installed = [put("db", B_MAP, 1), put("web", A_MAP, 1)];
        let sent = check(1, &[&installed[..], &hooks, &upgraded, &removed, &[ask(request)]].concat());
        let runs = |name: &str| sent.iter().filter(|it| **it == format!("APPLY Job shop/{name}")).count();
        assert_eq!((runs("before"), runs("after")), (1, 1), "{request:?}: {sent:#?}");
    }
}
