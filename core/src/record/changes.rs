use std::collections::BTreeSet;

use super::{ChartTrace, Content};
use crate::spec::Remote;
use crate::status::list;

/// What differs between two revisions of an app, as lines for people. Values are named, never shown.
pub fn changes_between(old: &Content, new: &Content) -> Vec<String> {
    let none = ChartTrace::default();
    let (old_chart, new_chart) = (old.chart.as_deref().unwrap_or(&none), new.chart.as_deref().unwrap_or(&none));
    let versions = new_chart.versions.iter().filter_map(|(release, to)| moved(old_chart.versions.get(release), to));
    let mut lines: Vec<String> = versions.map(|change| format!("chart {change}")).collect();
    let is_new = |pinned: &&super::Pinned| {
        !matches!(pinned.remote, Remote::Chart { .. } | Remote::Image { .. }) && !old.trace.pins.contains(pinned)
    };
    lines.extend(new.trace.pins.iter().filter(is_new).map(|pinned| format!("source {}", pinned.describe())));

    let images = new.images.iter().filter_map(|(container, to)| moved(old.images.get(container), to));
    let images: BTreeSet<String> = images.map(|change| format!("image {change}")).collect();
    let unchanged: BTreeSet<&str> = new.images.values().map(|image| &**image).collect();
    if images.is_empty() && !lines.is_empty() && !unchanged.is_empty() {
        lines.push(format!("the image is still {}", list(unchanged)));
    }
    lines.extend(images.into_iter().take(4));

    let paths: BTreeSet<&String> = old_chart.values.keys().chain(new_chart.values.keys()).collect();
    let values: Vec<_> =
        paths.into_iter().filter(|path| old_chart.values.get(*path) != new_chart.values.get(*path)).collect();
    if !values.is_empty() {
        lines.push(format!("values {}", list(values)));
    }
    if lines.is_empty() {
        let before: BTreeSet<_> = old.entries.iter().map(|entry| entry.digest).collect();
        let edited: Vec<_> =
            new.entries.iter().filter(|entry| !before.contains(&entry.digest)).map(|entry| entry.id.spoken()).collect();
        lines.extend((!edited.is_empty()).then(|| list(edited)));
    }
    lines
}

/// The pins that an update has moved, such as "web 1.4.2 → 1.4.3".
pub fn moved_pins(old: &Content, new: &Content) -> Vec<String> {
    let moved = |to: &super::Pinned| {
        let from = old.trace.pins.iter().find(|from| from.remote == to.remote && from.pin.digest != to.pin.digest)?;
        Some(format!("{} {}", to.remote.short_name(), from.pin.move_to(&to.pin)))
    };
    new.trace.pins.iter().filter(|pinned| !pinned.followed).filter_map(moved).collect()
}

/// "FROM → TO", if there was an earlier value and it differs.
fn moved(from: Option<&impl AsRef<str>>, to: &impl AsRef<str>) -> Option<String> {
    let (from, to) = (from.map(AsRef::as_ref), to.as_ref());
    from.filter(|from| *from != to).map(|from| format!("{from} → {to}"))
}
