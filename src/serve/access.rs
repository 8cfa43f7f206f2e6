//! What a person may see and do. Pages and the API are made only from the board that this leaves them. Pure.

use std::sync::Arc;

use trueup_core::spec::{ConsoleRole, Grant};
use trueup_core::status::{AppReport, Board, ClusterView, Duty, Reason, Report};

/// trueup's sentences about another app have one of these words.
const CUES: [&str; 6] = ["app", "apps", "needs", "Held", "cycle", "trueup"];
const HIDDEN: &str = "it depends on an app that your roles do not show";

pub enum Viewer {
    /// There is no `login`. Anyone sees every app's report, and nothing more.
    Anonymous,
    Person {
        name: String,
        roles: Vec<ConsoleRole>,
    },
}

impl Viewer {
    pub fn person(name: String, groups: &[String], roles: &[ConsoleRole]) -> Self {
        let is_held = |role: &&ConsoleRole| role.groups.iter().any(|group| groups.contains(group));
        Self::Person { name, roles: roles.iter().filter(is_held).cloned().collect() }
    }

    pub fn name(&self) -> Option<&str> {
        if let Self::Person { name, .. } = self { Some(name) } else { None }
    }

    fn has_role(&self, fits: impl Fn(&ConsoleRole) -> bool) -> bool {
        matches!(self, Self::Person { roles, .. } if roles.iter().any(fits))
    }

    /// Whether a role grants it. `view` is then more than the report: the pods, manifests and differences.
    pub fn may(&self, grant: Grant, cluster: &str, app: &str) -> bool {
        self.has_role(|role| role.grants(grant) && role.clusters.has(cluster) && role.apps.has(app))
    }

    pub fn may_anywhere(&self, grant: Grant) -> bool {
        self.has_role(|role| role.grants(grant))
    }

    pub fn sees(&self, cluster: &str, app: &str) -> bool {
        self.name().is_none() || self.may(Grant::View, cluster, app)
    }

    fn has_all_of(&self, grant: Grant, cluster: &str) -> bool {
        let covers = |role: &ConsoleRole| role.grants(grant) && role.clusters.has(cluster) && role.apps.is_all();
        self.name().is_none() || self.has_role(covers)
    }

    pub fn visible(&self, board: &Board) -> Board {
        let mut visible = board.clone();
        visible.clusters.retain(|name, _| self.name().is_none() || self.has_role(|role| role.clusters.has(name)));
        for (name, view) in visible.clusters.iter_mut().filter(|(name, _)| !self.has_all_of(Grant::Logs, name)) {
            self.restrict(name, view);
        }
        // Why a commit is refused may quote any team's file.
        if !board.clusters.keys().all(|name| self.has_all_of(Grant::View, name)) {
            visible.fetch.error = board.fetch.error.as_ref().map(|_| "The daemon's log says why.".into());
        }
        visible
    }

    fn restrict(&self, cluster: &str, view: &mut ClusterView) {
        let (report, is_whole) = (&view.report, self.has_all_of(Grant::View, cluster));
        let restricted = |app: &Arc<AppReport>| {
            let is_plain = app.reason.is_none() && app.needs.is_empty() && app.notes.is_empty() && app.held.is_none();
            if is_plain { app.clone() } else { Arc::new(self.restricted(cluster, report, AppReport::clone(app))) }
        };
        let apps = report.apps.iter().filter(|app| is_whole || self.sees(cluster, &app.name)).map(restricted).collect();
        let mut kept = report.kept.clone();
        kept.retain(|kept| is_whole || !kept.app.is_empty() && self.sees(cluster, &kept.app));
        kept.iter_mut().for_each(|kept| self.hide_others(cluster, report, &mut kept.message));
        let fate = if report.has_refusal() { "refused by" } else { "held back from" };
        let behind = |_: &String| format!("The newest commit is {fate} this cluster.");
        let notes =
            if is_whole { report.notes.clone() } else { report.notes.first().map(behind).into_iter().collect() };
        view.report =
            Arc::new(Report { cluster: report.cluster.clone(), revision: report.revision.clone(), apps, kept, notes });
        if let (Duty::Failing(why), false) = (&mut view.duty, is_whole) {
            *why = "The daemon's log says why.".into();
        }
    }

    /// One of `report`'s apps, without the log lines and the other apps that are not granted.
    pub fn restricted(&self, cluster: &str, report: &Report, mut app: AppReport) -> AppReport {
        if self.name().is_none() {
            return app;
        }
        if !self.may(Grant::Logs, cluster, &app.name) && !app.evidence.is_empty() && may_quote_logs(app.reason) {
            app.evidence.clear();
            app.notes.push("its log lines are shown only with the grant `logs`".into());
        }
        app.needs.retain(|need| self.sees(cluster, need));
        // A program's own words may well hold another app's name, and tell nothing of that app.
        let is_about_apps = !app.reason.is_some_and(is_about_own_pods);
        app.evidence.retain(|line| !is_about_apps || !self.names_another(cluster, report, line));
        app.hint.take_if(|hint| is_about_apps && self.names_another(cluster, report, hint));
        let held = app.held.iter_mut().map(|held| &mut held.message);
        let resources = app.detail.iter_mut().flat_map(|it| &mut it.resources).map(|it| &mut it.message);
        for text in
            is_about_apps.then_some(&mut app.message).into_iter().chain(&mut app.notes).chain(held).chain(resources)
        {
            self.hide_others(cluster, report, text);
        }
        app
    }

    pub fn hide_others(&self, cluster: &str, report: &Report, text: &mut String) {
        if self.names_another(cluster, report, text) {
            *text = HIDDEN.into();
        }
    }

    fn names_another(&self, cluster: &str, report: &Report, text: &str) -> bool {
        words(text).any(|word| CUES.contains(&word))
            && words(text).any(|word| report.app(word).is_some() && !self.sees(cluster, word))
    }
}

/// Without the punctuation around them.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().map(|word| word.trim_matches(|character: char| !character.is_alphanumeric()))
}

fn is_about_own_pods(reason: Reason) -> bool {
    use Reason::*;
    matches!(reason, CrashLoop | OutOfMemory | ProbeFailing | JobFailed | HookFailed | ImagePull)
}

/// A new reason is taken to quote logs until it is listed here.
fn may_quote_logs(reason: Option<Reason>) -> bool {
    use Reason::*;
    let of_git =
        [InvalidSpec, NotPinned, DigestMismatch, NotVerified, NotAllowed, LimitReached, FetchFailed, RenderFailed];
    let of_server = [EmptyRender, RequirementNotMet, UnknownKind, Rejected, ImmutableField, Drifted];
    !reason.is_some_and(|reason| of_git.contains(&reason) || of_server.contains(&reason))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use trueup_core::spec::Config;
    use trueup_core::status::State;

    use super::*;
    use crate::serve::fixtures::{app, board, crashing, healthy};

    fn viewer(role: &str) -> Viewer {
        let login = "url: 'https://a.test', oidc: {issuer: 'https://b.test', clientId: c}, sessionKeyFile: key";
        let text = format!("login: {{{login}, roles: [{{groups: [shop], {role}}}, {{groups: [sre], can: [logs]}}]}}");
        let roles = Config::parse(Path::new("config.yaml"), &text).unwrap().login.unwrap().roles;
        Viewer::person("someone".into(), &["shop".into()], &roles)
    }

    fn seen_by(role: &str) -> String {
        let waiting = AppReport {
            message: "needs vault, which is Degraded (CrashLoop)".into(),
            hint: Some("see `trueup status vault`".into()),
            needs: vec!["vault".into()],
            ..app("shop.api", State::Blocked, Some(Reason::WaitingForApp))
        };
        let logging =
            AppReport { evidence: vec!["token=abc: the app cannot reach base".into()], ..crashing("shop.web") };
        let mut board = board([healthy("base"), waiting, logging, healthy("vault")]);
        board.fetch.error = Some("apps/vault/app.yaml:3".into());
        format!("{:?}", viewer(role).visible(&board))
    }

    #[test]
    fn another_teams_app_is_absent_even_where_ones_own_waits_for_it() {
        assert!(seen_by("can: [view]").contains("needs vault"));
        let seen = seen_by("apps: ['shop.*'], can: [logs]");
        assert!(seen.contains("shop.api") && !seen.contains("vault"), "{seen}");
    }

    #[test]
    fn log_lines_in_a_report_need_their_grant() {
        assert!(seen_by("apps: ['shop.*'], can: [logs]").contains("token=abc"));
        assert!(!seen_by("can: [operate, approve, delete]").contains("token=abc"));
    }

    #[test]
    fn a_cluster_that_no_role_names_is_absent() {
        assert!(!seen_by("clusters: [staging], can: [view]").contains("prod"));
    }
}
