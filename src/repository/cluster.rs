//! A repository as one cluster sees it: which apps it runs, and what makes each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trueup_core::manifest::{Budget, Digest, Node};
use trueup_core::reconcile::Generators;
use trueup_core::spec::{
    AppName, Claim, ClusterStack, Definitions, Generated, Items, PullRequest, Roster, Trust, Vars, is_app_name,
    unknown_name,
};
use trueup_core::status::{Problem, Reason, count, list};

use super::generator::Generator;
use super::layout::{Repository, invalid};
use super::local_items::item;
use super::variables::Variables;
use crate::source::Outcome;

/// The commit of the made-up pull request that stands for all others when there is no network.
pub(super) const EXAMPLE_COMMIT: &str = "0000000000000000000000000000000000000000";

#[derive(Clone)]
pub struct Cluster {
    pub repository: Arc<Repository>,
    pub name: String,
    pub apps: Arc<BTreeSet<AppName>>,
    /// Those of which an app may run here.
    pub generators: Vec<Arc<Generator>>,
    /// The same, as the reconciler knows them.
    pub listed: Arc<Generators>,
    pub(super) stack: ClusterStack,
    pub(super) members: BTreeMap<AppName, (Arc<Generator>, Member)>,
}

/// What a generator makes an app from.
#[derive(Clone)]
pub(super) enum Member {
    Item(Definitions),
    Preview(Definitions, PullRequest),
    /// The team's own view of this cluster, which a made-up app lacks, and the app's name there.
    Team(Option<Arc<Cluster>>, AppName),
    /// The generator itself, while something is wrong with it.
    Fault(Problem),
}

/// What a forge or a team's repository has said.
#[derive(Clone)]
pub enum Listing {
    PullRequests(Vec<PullRequest>),
    /// None stands for any team.
    Team(Option<Arc<Cluster>>),
}

#[derive(Clone, Default)]
pub struct Answer {
    /// The last that was whole.
    pub listing: Option<Listing>,
    /// Why there is no newer one.
    pub failure: Option<Problem>,
}

impl Listing {
    /// It changes when the list, or any of its apps, may have.
    pub fn version(&self) -> String {
        match self {
            Self::PullRequests(all) => Digest::of(all).to_string(),
            Self::Team(team) => team.as_ref().map(|team| team.repository.revision.clone()).unwrap_or_default(),
        }
    }
}

/// One generator's apps, before the roster has chosen among them.
struct Offer {
    generator: Arc<Generator>,
    members: Vec<(AppName, Member)>,
    is_whole: bool,
    problem: Option<Problem>,
}

fn pull_request_keys(it: &PullRequest) -> Definitions {
    let keys = [("name", it.number.to_string()), ("commit", it.commit.clone()), ("branch", it.branch.clone())];
    item(keys.map(|(key, text)| (key, Node::text(text))), &format!("the pull request {}", it.number))
}

fn members_of(generator: &Generator, listing: Option<&Listing>) -> Outcome<Vec<(AppName, Member)>> {
    let team_app = |team: &Option<Arc<Cluster>>, name: &AppName| {
        (format!("{}.{name}", generator.name()).into(), Member::Team(team.clone(), name.clone()))
    };
    Ok(match listing {
        None => generator.local.clone()?.into_iter().map(|(name, keys)| (name, Member::Item(keys))).collect(),
        Some(Listing::PullRequests(all)) => {
            let items = all.iter().map(|it| (pull_request_keys(it), it.clone())).collect();
            let named = generator.named(items, |(keys, _)| keys)?.into_iter();
            named.map(|(name, (keys, pull_request))| (name, Member::Preview(keys, pull_request))).collect()
        }
        Some(Listing::Team(team @ Some(cluster))) => cluster.apps.iter().map(|name| team_app(team, name)).collect(),
        Some(Listing::Team(None)) => vec![team_app(&None, &"example".into())],
    })
}

impl Offer {
    fn new(generator: &Arc<Generator>, answer: Option<&Answer>, stack: &ClusterStack) -> Self {
        let listing = answer.and_then(|answer| answer.listing.as_ref());
        let (mut members, fault) =
            members_of(generator, listing).map_or_else(|it| (Vec::new(), Some(it)), |it| (it, None));
        let mut problem = fault.or_else(|| answer?.failure.clone());
        let is_whole = match listing {
            Some(Listing::Team(Some(team))) => team.listed.unknown.is_empty(),
            _ => listing.is_some() || generator.question().is_none(),
        };
        let is_whole = is_whole && problem.is_none();
        let is_example = |member: &Member| {
            matches!(member, Member::Team(None, _))
                || matches!(member, Member::Preview(_, it) if it.commit == EXAMPLE_COMMIT)
        };
        members.retain(|(name, member)| is_example(member) || stack.runs(name, Some(generator.name())));
        if let Some((name, _)) = members.extract_if(.., |(name, _)| !is_app_name(name)).last() {
            let message =
                format!("`{name}` cannot name an app, which takes at most 63 letters, digits, `-`, `_` and `.`");
            problem.get_or_insert(invalid(generator.template.fault_at("each", message)).with_hint("rename the item"));
        }
        Self { generator: generator.clone(), members, is_whole, problem }
    }

    fn claim(&self) -> Claim<'_> {
        let (names, max) =
            (self.members.iter().map(|(name, _)| name).collect(), self.generator.each.as_ref().map_or(0, |it| it.max));
        Claim { generator: self.generator.name(), names, max, is_whole: self.is_whole }
    }

    fn roster_problem(&self, roster: &Roster) -> Option<Problem> {
        let (name, template) = (self.generator.name(), &self.generator.template);
        if let Some((app, rival)) = roster.clashes.get(name) {
            let rival = rival.as_ref().map_or_else(|| format!("apps/{app}"), |other| format!("the generator {other}"));
            let message =
                format!("it makes an app named {app}, and so does {rival}; only the one that came first is applied");
            return Some(invalid(template.fault_at("each", message)).with_hint("rename one of the two"));
        }
        let waiting = roster.waiting.get(name)?;
        let (number, max) = (count(waiting.len(), "app"), self.claim().max);
        let problem =
            Problem::new(Reason::LimitReached, format!("its `max` is {max}, so {number} must wait: {}", list(waiting)));
        Some(problem.with_hint(format!("raise `max` under `each` in {}", template.file)))
    }
}

impl Repository {
    /// The cluster of this name, or the only one.
    fn chosen_cluster(&self, name: Option<&str>) -> Outcome<&str> {
        let names = self.cluster_names();
        let message = match (name, &names[..]) {
            (Some(name), _) => match names.iter().find(|known| **known == name) {
                Some(known) => return Ok(known),
                None => unknown_name("cluster", name, names.iter().copied()),
            },
            (None, [only]) => return Ok(only),
            (None, _) => format!("the repository has several clusters; choose with --cluster: {}", names.join(", ")),
        };
        Err(Problem::new(Reason::InvalidSpec, message))
    }

    /// The cluster that this one comes after. It reads no file.
    pub fn after(&self, cluster: Option<&str>) -> Option<String> {
        Some(self.stack(self.chosen_cluster(cluster).ok()?).ok()?.after()?.0.to_owned())
    }

    /// Generators that ask a forge or another repository have no apps yet. The others read their items from git.
    pub fn cluster(self: &Arc<Self>, name: Option<&str>) -> Outcome<Cluster> {
        let name = self.chosen_cluster(name)?;
        let stack = self.stack(name)?;
        self.check_after(name, &stack)?;
        let mut cluster = Cluster {
            repository: self.clone(),
            name: name.into(),
            apps: Arc::default(),
            generators: Vec::new(),
            listed: Arc::default(),
            stack,
            members: BTreeMap::new(),
        };
        // A faulty variable is each app's fault, and `each` may well do without it.
        let mut vars = Vars::for_cluster(name);
        let _ = self.templates.first_key_value().map(|_| cluster.push_vars(&Variables::Offline(None), &mut vars));
        let all: Vec<_> =
            self.templates.iter().map(|(name, it)| Arc::new(Generator::new(name, it, &vars, &self.tree))).collect();
        cluster.stack.check_names(&self.apps, &all.iter().map(|it| &it.naming).collect::<Vec<_>>()).map_err(invalid)?;
        cluster.generators = all.into_iter().filter(|generator| cluster.stack.may_run(&generator.naming)).collect();
        // In a clash that no record decides, the platform's own come first.
        cluster.generators.sort_by_key(|generator| generator.trust().is_tenant());
        Ok(cluster.with_answers(&BTreeMap::new(), &BTreeMap::new()))
    }

    fn check_after(&self, name: &str, stack: &ClusterStack) -> Outcome<()> {
        let (Some((other, file)), names) = (stack.after(), self.cluster_names()) else { return Ok(()) };
        // An invalid file ends the chain, so that it affects no other cluster.
        let after = |cluster: &String| self.after(Some(cluster));
        let message = if other == name || !names.contains(&other) {
            format!(
                "in `after`: {}",
                unknown_name("other cluster", other, names.iter().copied().filter(|it| *it != name))
            )
        } else if std::iter::successors(Some(other.to_owned()), after).take(names.len()).any(|it| it == name) {
            "its `after` leads back to it, so no commit could go first; remove one".into()
        } else {
            return Ok(());
        };
        Err(invalid(file.fault_at("after", message)))
    }
}

impl Cluster {
    pub fn after(&self) -> Option<&str> {
        self.stack.after().map(|(other, _)| other)
    }

    /// The same cluster, with the apps that `answers` list. `recorded` has the maker of each app that it runs now.
    pub fn with_answers(
        &self,
        answers: &BTreeMap<AppName, Answer>,
        recorded: &BTreeMap<AppName, Option<AppName>>,
    ) -> Self {
        let repository = &self.repository;
        let is_run = |name: &AppName| !repository.templates.contains_key(name) && self.stack.runs(name, None);
        let specs = match repository.apps.iter().all(is_run) {
            true => repository.apps.clone(),
            false => Arc::new(repository.apps.iter().filter(|name| is_run(name)).cloned().collect()),
        };
        if self.generators.is_empty() && recorded.is_empty() {
            return Self { apps: specs, ..self.clone() };
        }
        let offers: Vec<Offer> =
            self.generators.iter().map(|it| Offer::new(it, answers.get(it.name()), &self.stack)).collect();
        let roster = Roster::draw_up(&specs, &offers.iter().map(Offer::claim).collect::<Vec<_>>(), recorded);
        let (mut listed, mut members) = (Generators::default(), BTreeMap::new());
        for offer in &offers {
            let (generator, own_name) = (&offer.generator, offer.generator.name());
            listed.all.insert(own_name.clone());
            listed.unknown.extend((!offer.is_whole).then(|| own_name.clone()));
            let listing = answers.get(own_name).and_then(|answer| answer.listing.as_ref());
            listed.versions.extend(listing.map(|listing| (own_name.clone(), listing.version())));
            let is_unlisted = |(app, maker): &(&AppName, &Option<AppName>)| {
                maker.as_ref() == Some(own_name) && !offer.members.iter().any(|(name, _)| name == *app)
            };
            if !offer.is_whole && generator.trust() == Trust::Team {
                let imposed = |(app, _): (&AppName, _)| Some((app.clone(), self.imposed(app, generator)?));
                listed.imposed.extend(recorded.iter().filter(is_unlisted).filter_map(imposed));
            }
            let is_admitted = |name: &AppName| roster.makers.get(name).and_then(Option::as_ref) == Some(own_name);
            let fault = offer.problem.clone().or_else(|| offer.roster_problem(&roster));
            let admitted = offer.members.iter().filter(|(name, _)| is_admitted(name)).cloned();
            for (name, member) in admitted.chain(fault.map(|problem| (own_name.clone(), Member::Fault(problem)))) {
                let pull_request = if let Member::Preview(_, it) = &member { Some(it.clone()) } else { None };
                let inner = match &member {
                    Member::Team(Some(team), name) => team.listed.apps.get(name).map(|it| it.generator.clone()),
                    _ => None,
                };
                let (own_name, trust) = (own_name.clone(), generator.trust());
                listed.apps.insert(name.clone(), Generated { generator: own_name, trust, pull_request, inner });
                members.insert(name, (generator.clone(), member));
            }
        }
        // A spec that cannot be read may be a generator's still, and then its apps have not left git.
        let is_unread = |name: &&AppName| {
            repository.apps.contains(*name)
                && !repository.templates.contains_key(*name)
                && repository.spec(name, &Budget::default()).is_err()
        };
        for generator in recorded.values().flatten().collect::<BTreeSet<_>>().into_iter().filter(is_unread) {
            listed.all.insert(generator.clone());
            listed.unknown.insert(generator.clone());
        }
        let apps = Arc::new(roster.makers.into_keys().chain(members.keys().cloned()).collect());
        Self { apps, listed: Arc::new(listed), members, ..self.clone() }
    }

    /// With one made-up app for each generator that would need the network, so that its spec can be checked and pinned.
    pub fn with_examples(&self) -> Self {
        let example = |generator: &Arc<Generator>| {
            let listing = match &generator.each.as_ref().ok()?.items {
                Items::PullRequests(asked) => {
                    let (repo, commit, branch) = (asked.repo.clone(), EXAMPLE_COMMIT.into(), "example".into());
                    Listing::PullRequests(vec![PullRequest { forge: asked.forge, repo, number: 0, commit, branch }])
                }
                Items::Repository(_) => Listing::Team(None),
                _ => return None,
            };
            Some((generator.name().clone(), Answer { listing: Some(listing), failure: None }))
        };
        self.with_answers(&self.generators.iter().filter_map(example).collect(), &BTreeMap::new())
    }

    /// Whether it runs this app, or would if a generator that needs the network listed it.
    pub fn may_run(&self, app: &str) -> bool {
        let mut remote =
            self.generators.iter().filter(|it| it.question().is_some() || self.listed.unknown.contains(it.name()));
        self.apps.contains(app) || remote.any(|generator| generator.naming.could_give(app))
    }

    /// Adds the variables that every app here has.
    pub(super) fn push_vars(&self, variables: &Variables, vars: &mut Vars) -> Outcome<()> {
        let (defaults, mut from) = (&self.repository.defaults, Vec::new());
        variables.push(&defaults.vars_from(vars).map_err(invalid)?, false, vars);
        defaults.push_vars(vars).map_err(invalid)?;
        for layer in self.stack.layers() {
            from.extend(layer.vars_from(vars).map_err(invalid)?);
        }
        variables.push(&from, true, vars);
        self.stack.layers().try_for_each(|layer| layer.push_vars(vars)).map_err(invalid)
    }
}
