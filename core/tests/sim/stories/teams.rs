//! A team's repository that is away or slow.

use super::check;
use crate::story::Action;
use crate::story::words::*;

/// The writes that follow `trouble`, in which the platform drops an object and the team changes one.
fn writes_after(trouble: &[Action]) -> Vec<String> {
    let install = [
        Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
        Git(A, Put("web", "ConfigMap/default/old", 1, Plain)),
        Git(A, Put("team.a", "ConfigMap/default/team-a", 1, Plain)),
        Git(A, Put("team.b", "ConfigMap/default/team-b", 1, Plain)),
        Git(A, Set("team.a", Team)),
        Git(A, Set("team.b", Team)),
        Wait(15_000),
    ];
    let commit = [Git(A, Remove("web")), Git(A, Put("team.b", "ConfigMap/default/team-b", 2, Plain)), Wait(90_000)];
    let mut requests = check(1, &[&install, trouble, &commit].concat());
    requests.retain(|request| request.contains("ConfigMap default/"));
    requests.split_off(requests.iter().position(|request| request.starts_with("DELETE")).unwrap())
}

#[test]
fn a_team_that_is_away_or_slow_loses_nothing_and_delays_no_pruning() {
    for trouble in [
        &[Inject(A, TeamAway(0, 70))][..],
        &[Inject(A, TeamAway(1, 70))],
        &[Inject(A, TeamAway(0, 70)), Inject(A, Crash(1))],
        &[Inject(A, TeamSlow(70))],
    ] {
        let writes = writes_after(trouble);
        let deletes: Vec<_> = writes.iter().filter(|request| request.starts_with("DELETE")).collect();
        assert!(deletes.len() == 1 && deletes[0].contains("default/old"), "{trouble:?}: {writes:#?}");
        assert!(writes.last().unwrap().contains("team-b"), "{trouble:?}: {writes:#?}");
    }
}

#[test]
fn what_is_kept_for_a_broken_app_stays_while_half_a_list_leaves_that_app_out() {
    let put = |app, object| [Git(A, Put(app, object, 1, Plain)), Git(A, Set(app, Team))];
    let apps = [
        put("team.a", "ConfigMap/default/team-a"),
        put("team.b", "ConfigMap/default/team-b"),
        put("team.c", "ConfigMap/default/team-c"),
    ];
    let trouble = [
        Wait(15000),
        Git(A, Remove("team.a")),
        Git(A, Set("team.c", Broken(true))),
        Wait(15000),
        Inject(A, TeamAway(1, 8)),
        Inject(A, Crash(1)),
    ];
    check(3816, &[&apps.concat()[..], &trouble].concat());
}

#[test]
fn a_removal_that_waited_for_a_render_still_waits_after_a_restart_while_the_team_is_away() {
    check(
        74004818,
        &[
            Git(A, Put("team.a", "ConfigMap/default/team-a", 1, Plain)),
            Git(A, Set("team.a", Team)),
            Git(A, Put("team.c", "ConfigMap/default/team-c", 1, Plain)),
            Git(A, Set("team.c", Team)),
            Wait(15000),
            Inject(A, TeamSlow(30)),
            Git(A, Put("team.c", "ConfigMap/default/team-c", 3, Plain)),
            Git(A, Remove("team.a")),
            Wait(15000),
            Inject(A, TeamAway(0, 70)),
            Inject(A, Crash(1)),
        ],
    );
}

#[test]
fn a_removed_app_is_not_pruned_while_its_teams_list_is_unknown() {
    check(
        80031522,
        &[
            Git(A, Put("team.a", "ConfigMap/default/team-a", 1, Plain)),
            Git(A, Set("team.a", Team)),
            Git(A, Put("team.b", "ConfigMap/default/team-b", 1, Plain)),
            Git(A, Set("team.b", Team)),
            Git(A, Put("api", "Namespace/shop", 1, Plain)),
            Git(A, Set("api", Gated(AfterStaging))),
            Wait(15000),
            Git(A, Remove("team.b")),
            Wait(5000),
            Git(A, Put("team.a", "ConfigMap/default/team-a", 4, Plain)),
            Inject(A, TeamAway(0, 70)),
        ],
    );
}

#[test]
fn a_list_that_is_lost_in_mid_commit_holds_back_that_commits_removals() {
    check(
        80049513,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("team.a", "ConfigMap/default/team-a", 1, Plain)),
            Git(A, Set("team.a", Team)),
            Wait(15000),
            Git(A, Put("team.c", "ConfigMap/default/team-c", 4, Plain)),
            Git(A, Set("team.c", Team)),
            Git(A, Remove("team.a")),
            Inject(A, TeamAway(0, 70)),
        ],
    );
}

#[test]
fn an_app_whose_return_is_held_does_not_leave_again_when_its_team_is_away() {
    check(
        81062936,
        &[
            Git(A, Put("base", "ConfigMap/default/base", 1, Plain)),
            Git(A, Put("team.a", "ConfigMap/default/team-a", 1, Plain)),
            Git(A, Set("team.a", Team)),
            Git(A, Put("web", "Secret/shop/login", 1, Plain)),
            Git(A, Set("web", Gated(Approval))),
            Wait(15000),
            Git(A, Remove("team.a")),
            Wait(15000),
            Trueup(A, HoldAll),
            Inject(A, TeamAway(0, 30)),
            Wait(15000),
            Git(A, Put("team.a", "ConfigMap/default/team-a", 2, Plain)),
            Git(A, Set("team.a", Team)),
            Wait(5000),
            Trueup(A, PruneAll),
            Wait(15000),
            Trueup(A, PruneAll),
            Inject(A, TeamAway(0, 8)),
        ],
    );
}
