//! Objects whose change is postponed. Until it comes, they are repaired to what was last applied to them.

use std::collections::HashSet;
use std::sync::Arc;

use super::concern::Assessment;
use super::drift::drift_concern;
use crate::manifest::ObjectId;
use crate::reconcile::view::AppView;
use crate::record::{Content, Item};
use crate::step::ObjectTask;

fn postponed<'a>(view: &AppView<'a>) -> HashSet<&'a ObjectId> {
    let record = &view.app.record;
    let current = record.current.iter().filter(|_| record.wave.is_some() && !view.app.is_removed());
    let later = current.flat_map(|it| it.lasting()).filter(|(_, it)| record.awaits_wave(it)).map(|(_, it)| &it.id);
    // What has become a hook is not repaired to its earlier form, or the hook and the repair would keep undoing each other.
    let entries = record.current.iter().flat_map(|it| &it.entries);
    let hooks: HashSet<&ObjectId> = entries.filter(|it| !it.is_lasting()).map(|it| &it.id).collect();
    // The object has moved to another app, whose gates are closed. Two apps that list it would undo each other's repairs.
    let is_moving = |(id, item): &(&ObjectId, &Item)| {
        item.kept.is_some()
            && view.world.held_new_owner(id, &view.app.name).is_some()
            && !view.world.relations.is_shared(id)
            && !hooks.contains(id)
    };
    later.chain(record.inventory.iter().filter(is_moving).map(|(id, _)| id)).collect()
}

/// The postponed objects that may have drifted, for one content at a time.
pub fn drifted(view: &AppView) -> Option<(Arc<Content>, Vec<ObjectTask>)> {
    let (record, postponed) = (&view.app.record, postponed(view));
    if postponed.is_empty() || !view.is_writer() {
        return None;
    }
    record.begun_contents().filter(|content| !view.app.has_lost(content)).find_map(|content| {
        let mut found = Assessment::default();
        for (index, entry) in content.lasting().filter(|(_, entry)| postponed.contains(&entry.id)) {
            let is_known = view.world.live.is_current(&entry.id.kind) && view.other_owner(&entry.id).is_none();
            let item = record.inventory.get(&entry.id).filter(|item| item.outcome.is_none());
            if let Some(item) = item.filter(|_| is_known && view.is_applied(entry)) {
                drift_concern(view, content, index, item, &mut found);
            }
        }
        // What has left the app is not the app's to delete and make again.
        let has_left = |id: &ObjectId| record.inventory.get(id).is_some_and(|item| item.kept.is_some());
        found.to_verify.iter_mut().for_each(|task| task.may_replace &= !has_left(&content.entries[task.index].id));
        (!found.to_verify.is_empty()).then(|| (content.clone(), found.to_verify))
    })
}
