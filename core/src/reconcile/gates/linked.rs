//! A change also waits at the gates of the apps that it cannot go out without.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use super::answer::Answer;
use super::own::own_gates;
use crate::manifest::ObjectId;
use crate::reconcile::view::AppView;
use crate::reconcile::world::{App, ObjectRelation, World, kind_key};
use crate::record::{ClosedGate, Content};
use crate::status::Problem;

/// The first closed gate among the apps that this app's change depends on, directly or not.
///
/// Only each app's own gates count, so apps that depend on each other cannot deadlock.
pub fn linked_gates(view: &AppView) -> Answer {
    let (world, mut answer) = (view.world, Answer::default());
    // An adoption ignores other apps' gates, because the tool that managed its objects has already been stopped.
    if view.app.adoption().is_some() || world.commit.withheld.iter().all(|name| *name == view.app.name) {
        return answer;
    }
    let mut seen = BTreeSet::from([&view.app.name]);
    let mut queue = VecDeque::from([(view.app, String::from("it"))]);
    while let Some((app, chain)) = queue.pop_front() {
        for (other, link) in links(world, app, view.app)
            .into_iter()
            .filter(|(other, _)| other.has_change() && other.adoption().is_none() && seen.insert(&other.name))
        {
            view.requeue_on_other_apps();
            let (gates, chain) =
                (own_gates(&AppView::new(world, other, view.now)), format!("{chain} {link} {}, which", other.name));
            if let Some(gate) = gates.closed.first() {
                let problem = Problem::new(gate.problem.reason, format!("{chain} is Held: {}", gate.problem.message));
                let problem = problem.with_hint(format!("see `trueup status {}`", other.name));
                let closed = vec![ClosedGate { problem, until: gate.until, app: Some(other.name.clone()) }];
                return Answer { closed, ..answer };
            }
            answer.is_pending |= gates.is_pending;
            queue.push_back((other, chain));
        }
    }
    answer
}

/// The apps that `app`'s change depends on, each with a phrase for the message, such as "needs".
fn links<'a>(world: &'a World, app: &'a App, asker: &'a App) -> Vec<(&'a App, String)> {
    // Admitting this app makes the needed app be judged again, so the answer must not depend on that verdict.
    let is_excused = |need: &App| need.withheld.is_some() && !need.awaits_install() && app.approval().is_some();
    let needs =
        app.asked_settings().needs.iter().filter_map(|name| world.apps.get(name)).filter(|need| !is_excused(need));
    let mut links: Vec<_> = needs.map(|need| (&**need, "needs".to_owned())).collect();
    if let Some(content) = app.asked_content() {
        links.extend(previous_owners(world, app, content));
        links.extend(foundation_owners(world, app, content, asker));
    }
    links
}

/// The apps that have objects which this content takes over.
fn previous_owners<'a>(
    world: &'a World,
    app: &'a App,
    content: &'a Content,
) -> impl Iterator<Item = (&'a App, String)> {
    let ids = content.entries.iter().map(|entry| &entry.id);
    // After a move that did not finish, both apps list the object.
    let is_taken = |id: &ObjectId| !app.record.inventory.contains_key(id) || world.relations.is_shared(id);
    ids.filter(move |id| !id.kind.is_foundation() && is_taken(id)).filter_map(move |id| {
        let mut holders = world.relations.apps(id, ObjectRelation::Holds);
        let giver = holders.find(|holder| **holder != app.name && world.can_affect(&app.name, holder))?;
        let has =
            |content: Option<&Arc<Content>>| content.is_some_and(|it| it.entries.iter().any(|entry| entry.id == *id));
        let giver =
            world.apps.get(giver).filter(|giver| has(giver.record.last_desired()) && !has(giver.asked_content()))?;
        Some((&**giver, format!("takes {} from", id.spoken())))
    })
}

/// The apps whose withheld content has a Namespace or a CRD that `content` needs and the cluster lacks.
fn foundation_owners<'a>(
    world: &'a World,
    app: &'a App,
    content: &'a Content,
    asker: &'a App,
) -> Vec<(&'a App, String)> {
    // The answer must not depend on whether the asker's own change is withheld.
    let own = content
        .entries
        .iter()
        .chain(asker.asked_content().into_iter().flat_map(|it| &it.entries))
        .map(|entry| entry.definition().map_or(entry.id.clone(), |it| kind_key(&it.kind)));
    let mut seen: HashSet<ObjectId> = own.collect();
    let mut found = Vec::new();
    for id in content.entries.iter().map(|entry| &entry.id) {
        let (namespace, kind) = (ObjectId::of_namespace(&id.namespace), kind_key(&id.kind));
        let lacks_namespace = !id.namespace.is_empty() && world.live.get(&namespace).is_none();
        let lacked =
            [lacks_namespace.then_some(namespace), (!world.catalog.kinds.contains_key(&id.kind)).then_some(kind)];
        for key in lacked.into_iter().flatten().filter(|key| seen.insert(key.clone())) {
            let makers = [ObjectRelation::Declares, ObjectRelation::Implies, ObjectRelation::Defines];
            let is_coming =
                makers.into_iter().any(|relation| world.related(&key, relation, &app.name).any(|it| *it != asker.name));
            let founder =
                world.held_new_owner(&key, &app.name).filter(|_| !is_coming).and_then(|name| world.apps.get(name));
            let what = if key.name.is_empty() { format!("the kind {}", key.kind) } else { key.spoken() };
            found.extend(founder.map(|founder| (&**founder, format!("lacks {what} from"))));
        }
    }
    found
}
