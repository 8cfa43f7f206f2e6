//! What differs between two of an app's recorded revisions.

use std::collections::BTreeMap;

use serde_json::Value;

use super::inspector::Inspector;
use crate::api::{Call, OrMissing};
use crate::deletion::claims_lost;
use crate::manifest::diff::unified;
use crate::manifest::workload::REPLICAS;
use crate::manifest::{Json, ObjectId};
use crate::record::{Content, Entry, Manifests};
use crate::status::printable;
use crate::store::StoreError;

/// Past this, objects are named and their lines are left out.
const MAX_DIFF_BYTES: usize = 512 << 10;
const MAX_OBJECTS: usize = 500;

#[derive(Default)]
pub struct Comparison {
    pub differences: Vec<Difference>,
    /// How many more objects differ.
    pub unlisted: usize,
}

pub struct Difference {
    pub object: ObjectId,
    pub is_new: bool,
    pub is_removed: bool,
    /// None if there was no room.
    pub lines: Option<String>,
}

impl Inspector<'_> {
    /// None stands for the app not being there.
    pub async fn compare(&self, old: Option<&Content>, new: Option<&Content>) -> Result<Comparison, StoreError> {
        let mut entries: BTreeMap<&ObjectId, [Option<(usize, &Entry)>; 2]> = BTreeMap::new();
        let mut manifests = [Manifests::default(), Manifests::default()];
        for (side, content) in [old, new].into_iter().enumerate() {
            let Some(content) = content else { continue };
            manifests[side] = self.manifests(content).await?;
            for (index, entry) in content.entries.iter().enumerate() {
                entries.entry(&entry.id).or_default()[side] = Some((index, entry));
            }
        }
        entries.retain(|_, [old, new]| old.map(|(_, it)| it.digest) != new.map(|(_, it)| it.digest));
        let (masker, mut room) = (self.masker().await?, MAX_DIFF_BYTES);
        let mut comparison = Comparison { unlisted: entries.len().saturating_sub(MAX_OBJECTS), ..Default::default() };
        for (id, sides) in entries.into_iter().take(MAX_OBJECTS) {
            let body = |side: usize| sides[side].map_or(Value::Null, |(at, it)| it.scoped(manifests[side].get(at)));
            let lines = (room > 0).then(|| printable(&unified(body(0), body(1), &masker)));
            room = room.saturating_sub(lines.as_ref().map_or(0, String::len));
            let [is_new, is_removed] = sides.map(|side| side.is_none());
            comparison.differences.push(Difference { object: id.clone(), is_new, is_removed, lines });
        }
        Ok(comparison)
    }

    /// Each StatefulSet whose controller would delete claims if `content` were applied, with a warning.
    pub async fn claims_lost_by(&self, content: &Content) -> Result<Vec<(String, String)>, StoreError> {
        let mut warnings = Vec::new();
        for (index, Entry { id, .. }) in content.lasting().filter(|(_, entry)| entry.id.is("StatefulSet.apps")) {
            let wanted = self.manifests(content).await?.get(index);
            let live = self.api.json(Call::get(self.subject.catalog.path(id, "")?)).await.or_missing()?;
            let loss = claims_lost(&wanted, live.unwrap_or_default().number(REPLICAS));
            warnings.extend(loss.map(|loss| (id.spoken(), loss)));
        }
        Ok(warnings)
    }
}
