//! One app's spec on one cluster.

use std::sync::Arc;

use trueup_core::manifest::{Fault, Node};
use trueup_core::spec::{
    AppName, AppSpec, Definitions, Gates, Imposed, Merged, PullRequest, Signer, Trust, Vars, unknown_name,
};

use super::cluster::{Cluster, EXAMPLE_COMMIT, Member};
use super::generator::{Generator, check_name};
use super::layout::{Repository, invalid};
use super::local_items::item;
use super::stack::AppStack;
use super::tenant;
use super::variables::Variables;
use crate::source::{Outcome, Tree, join};

/// Where an app's files are. For a team's app, that is the team's repository.
pub struct Home<'a> {
    pub repository: &'a Arc<Repository>,
    /// The app's name there, which its release goes by.
    pub name: &'a str,
    /// The name of its spec in `apps/`, and of its entry in the lock. A generator's apps share one.
    pub spec: &'a str,
}

/// A path that starts with `/` starts at the top of the git repository.
fn rebase_paths(spec: &mut AppSpec, tree: &Tree) {
    let mut paths: Vec<&mut String> = spec.patches.iter_mut().flat_map(|patch| &mut patch.path).collect();
    for source in &mut spec.sources {
        match source.remote {
            Some(_) => source.path = source.path.trim_start_matches('/').into(),
            None => paths.push(&mut source.path),
        }
        paths.extend(source.chart.values_files.iter_mut().chain(&mut source.chart.optional_files));
        paths.extend(if let Some(Signer::Key(path)) = &mut source.verify { Some(path) } else { None });
    }
    for image in &mut spec.images {
        paths.extend(if let Some(Signer::Key(path)) = &mut image.verify { Some(path) } else { None });
    }
    paths.into_iter().for_each(|path| *path = tree.relative(path));
}

impl Cluster {
    pub fn home<'a>(&'a self, app: &'a str) -> Home<'a> {
        match self.members.get(app) {
            Some((_, Member::Team(Some(team), name))) => team.home(name),
            member => Home { repository: &self.repository, name: app, spec: member.map_or(app, |(it, _)| it.name()) },
        }
    }

    pub fn is_tenant(&self, app: &str) -> bool {
        self.listed.apps.get(app).is_some_and(|generated| generated.trust.is_tenant())
    }

    /// Whether `other` differs from this cluster only in what generators have said of other apps.
    pub fn has_same_input(&self, other: &Self, app: &str) -> bool {
        Arc::ptr_eq(self.home(app).repository, other.home(app).repository)
            && Arc::ptr_eq(&self.repository, &other.repository)
            && self.listed.apps.get(app) == other.listed.apps.get(app)
    }

    /// The app's layers in this repository, and its item if a generator makes it.
    fn stack_of(&self, app: &str, base: &Vars) -> Outcome<(AppStack<'_>, Option<Definitions>)> {
        let Some((generator, member)) = self.members.get(app) else {
            check_name(app, &join("apps", app))?;
            return Ok((AppStack::new(self, app, None, self.repository.spec(app, &base.budget)?), None));
        };
        let keys = match member {
            Member::Item(keys) | Member::Preview(keys, _) => keys.clone(),
            Member::Team(_, name) => item([("name", Node::text(&**name))], ""),
            Member::Fault(problem) => return Err(problem.clone()),
        };
        Ok((AppStack::new(self, app, Some(generator.name()), generator.template.clone()), Some(keys)))
    }

    /// `base` has no variables yet, but brings the budget and any placeholder.
    pub fn app(&self, name: &str, variables: &Variables, base: &Vars) -> Outcome<AppSpec> {
        self.resolve(name, variables, base).map(|(spec, _)| spec)
    }

    pub(super) fn resolve(&self, name: &str, variables: &Variables, base: &Vars) -> Outcome<(AppSpec, Merged)> {
        let base = base.fork();
        let (stack, keys) = self.stack_of(name, &base)?;
        let mut vars = base.for_app(name, keys.clone());
        stack.push_vars(variables, &mut vars)?;
        let (mut spec, merged) = match self.members.get(name) {
            Some((generator, Member::Team(team, inner))) => {
                team_app(&stack, generator, team.as_deref(), inner, vars, &base)?
            }
            Some((generator, Member::Preview(_, pull_request))) => {
                preview(&stack, generator, pull_request, &name.into(), vars, base.for_app(name, keys))?
            }
            _ => own_app(&stack, vars)?,
        };
        spec.settings.generated = self.listed.apps.get(name).cloned().map(Box::new);
        rebase_paths(&mut spec, &self.home(name).repository.tree);
        // `defaults: {needs: [cni]}` cannot mean that cni needs itself.
        if stack.setter("needs").is_none() || spec.settings.trust() == Trust::Team {
            spec.settings.needs.retain(|need| **need != *name);
        }
        self.check_needs(&spec, &merged)?;
        let addresses: String =
            spec.sources.iter().filter_map(|source| Some(source.remote.as_ref()?.to_string())).collect();
        spec.vars.check_address(&addresses).map_err(|message| invalid(merged.fault_at("sources", message)))?;
        Ok((spec, merged))
    }

    /// None if the platform's spec is faulty, which its generator reports.
    pub(super) fn imposed(&self, app: &str, generator: &Generator) -> Option<Imposed> {
        let stack = AppStack::new(self, app, Some(generator.name()), generator.template.clone());
        let name = app.strip_prefix(&generator.naming.prefix)?;
        let mut vars = Vars::for_cluster(&self.name).for_app(app, Some(item([("name", Node::text(name))], "")));
        stack.push_vars(&Variables::Offline(None), &mut vars).ok()?;
        let mut value = |key: &str| {
            let mut node = stack.setter(key)?.keys.get(key)?.clone();
            vars.replace_in(&mut node).ok()?;
            node.into_json().ok()
        };
        let account = value("serviceAccount")?.as_str()?.to_owned();
        let service_account =
            if account.contains('/') { account } else { format!("{}/{account}", value("namespace")?.as_str()?) };
        let suspends = value("suspend").is_some_and(|it| it == true);
        Some(Imposed { service_account, suspends, forbids_pruning: value("prune").is_some_and(|it| it == false) })
    }

    /// What `defaults` and overrides say under `gates` of an app that has no spec. None if they say nothing that can be read.
    pub fn standing_gates(&self, app: &str, generator: Option<&str>) -> Option<Gates> {
        let stack = AppStack::new(self, app, generator, self.repository.defaults.clone());
        let mut vars = Vars::for_cluster(&self.name).for_app(app, None);
        self.push_vars(&Variables::Offline(None), &mut vars).ok()?;
        Some(stack.only("gates", stack.layers(), &vars).ok()??.settings.gates)
    }

    fn check_needs(&self, spec: &AppSpec, merged: &Merged) -> Outcome<()> {
        let Some(need) = spec.settings.needs.iter().find(|need| !self.may_run(need)) else { return Ok(()) };
        let message = match () {
            // A team is not told what else runs here.
            _ if spec.settings.trust().is_tenant() => format!("no app {need} runs on this cluster"),
            _ if self.repository.templates.contains_key(need) => format!("{need} is a generator; name one of its apps"),
            _ if self.repository.apps.contains(need) => {
                format!("the app {need} does not run on the cluster {}", self.name)
            }
            _ => unknown_name("app", need, self.apps.iter().map(|name| &**name)),
        };
        let mut written = merged.keys.get("needs").into_iter().flat_map(Node::items);
        let line = written.find(|item| item.as_text() == Some(need)).map_or(0, |item| item.line);
        Err(invalid(merged.locate(Fault::at(line, format!("in `needs`: {message}")))))
    }
}

fn own_app(stack: &AppStack, mut vars: Vars) -> Outcome<(AppSpec, Merged)> {
    let mut merged = Merged::default();
    stack.merge(stack.all_layers(), &mut merged, &mut vars)?;
    stack.add_folder(&mut merged)?;
    let mut spec = AppSpec::read(&merged, vars).map_err(invalid)?;
    spec.settings.inherits_prune = stack.own.file.is_empty() && merged.keys.get("prune").is_none();
    Ok((spec, merged))
}

fn team_app(
    platform: &AppStack,
    generator: &Generator,
    team: Option<&Cluster>,
    name: &str,
    own: Vars,
    base: &Vars,
) -> Outcome<(AppSpec, Merged)> {
    let (team, keys) = team.map(|team| team.stack_of(name, base)).transpose()?.unzip();
    let (merged, vars) = tenant::merge_team(platform, team.as_ref(), own, base.for_app(name, keys.flatten()))?;
    let mut spec = AppSpec::read(&merged, vars).map_err(invalid)?;
    tenant::confine(&mut spec, &merged, generator, &platform.cluster.repository.tree, Vec::new())?;
    spec.allows_empty |= team.is_none();
    spec.settings.inherits_prune =
        team.is_some_and(|team| team.own.file.is_empty()) && merged.keys.get("prune").is_none();
    Ok((spec, merged))
}

fn preview(
    stack: &AppStack,
    generator: &Generator,
    pull_request: &PullRequest,
    name: &AppName,
    mut own: Vars,
    bare: Vars,
) -> Outcome<(AppSpec, Merged)> {
    let merged = tenant::merge_preview(stack, name, &mut own)?;
    let mut spec = AppSpec::read(&merged, tenant::handed_vars(stack, &own, bare)).map_err(invalid)?;
    // An address with the branch in it is the pull request's choice, and not the platform's.
    let addresses = spec.sources.iter().filter_map(|source| Some(source.remote.as_ref()?.address()));
    let is_chosen = |address: &String| own.used.contains("each.branch") && address.contains(&pull_request.branch);
    let written = addresses.filter(|address| !is_chosen(address)).collect();
    tenant::confine(&mut spec, &merged, generator, &stack.cluster.repository.tree, written)?;
    if pull_request.commit == EXAMPLE_COMMIT {
        let is_made_up = |remote: String| {
            remote.contains(EXAMPLE_COMMIT) || own.used.contains("each.branch") && remote.ends_with(" example")
        };
        spec.sources.retain(|source| !source.remote.as_ref().is_some_and(|remote| is_made_up(remote.to_string())));
        (spec.patches, spec.allows_empty) = (Vec::new(), true);
    }
    Ok((spec, merged))
}
