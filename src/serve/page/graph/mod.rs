//! The `needs` of apps as inline SVG, coloured by state.

mod layout;

use std::collections::{HashMap, HashSet, VecDeque};

use layout::{Layout, NODE_HEIGHT};
use maud::{Markup, html};
use trueup_core::status::{AppReport, Report, count, one_line};

use super::parts::glyph;
use super::query::Query;

/// A graph with more nodes than this is unreadable.
const MAX_NODES: usize = 40;
const MAX_LABEL: usize = 26;
const CHARACTER_WIDTH: usize = 8;
const NODE_PADDING: usize = 46;
const GAP: usize = 56;
/// An edge runs level for this long before it ends, so that its arrowhead sits straight.
const ARROW: usize = 6;
const MARGIN: usize = 4;
/// The edge that closes a cycle keeps this far from the nodes that it goes round.
const DETOUR: usize = 14;

/// Draws every app that needs or is needed. If there are too many, it draws those in the worst state and their needs.
pub fn of_cluster(cluster: &str, report: &Report) -> Option<Markup> {
    let links = Links::of(report)?;
    let mut linked: Vec<usize> = (0..report.apps.len()).filter(|&app| links.has_any(app)).collect();
    linked.sort_by_key(|&app| report.apps[app].state);
    let mut seen = HashSet::new();
    let with_needs = linked.iter().flat_map(|&app| reach(app, &links.needs));
    let chosen: Vec<usize> = with_needs.filter(|&app| seen.insert(app)).take(MAX_NODES).collect();
    draw(cluster, report, &links, &chosen, linked.len(), None)
}

/// Draws one app, all that it needs and all that needs it.
pub fn around(cluster: &str, report: &Report, name: &str) -> Option<Markup> {
    let links = Links::of(report)?;
    let centre = report.apps.iter().position(|app| &*app.name == name).filter(|&app| links.has_any(app))?;
    let mut seen = HashSet::new();
    let related = reach(centre, &links.needs).chain(reach(centre, &links.needed_by));
    let related: Vec<usize> = related.filter(|&app| seen.insert(app)).collect();
    draw(cluster, report, &links, &related[..related.len().min(MAX_NODES)], related.len(), Some(name))
}

/// The edges between apps, which are identified by their position in the report.
struct Links {
    needs: Vec<Vec<usize>>,
    needed_by: Vec<Vec<usize>>,
}

impl Links {
    /// None if there are none.
    fn of(report: &Report) -> Option<Self> {
        report.apps.iter().find(|app| !app.needs.is_empty())?;
        let positions: HashMap<&str, usize> =
            report.apps.iter().enumerate().map(|(at, app)| (&*app.name, at)).collect();
        let mut links =
            Self { needs: vec![Vec::new(); report.apps.len()], needed_by: vec![Vec::new(); report.apps.len()] };
        for (at, app) in report.apps.iter().enumerate() {
            for need in app.needs.iter().filter_map(|name| positions.get(&**name).copied()).filter(|&need| need != at) {
                links.needs[at].push(need);
                links.needed_by[need].push(at);
            }
        }
        Some(links)
    }

    fn has_any(&self, app: usize) -> bool {
        !self.needs[app].is_empty() || !self.needed_by[app].is_empty()
    }
}

/// `start` and all that `edges` lead to, nearest first.
fn reach(start: usize, edges: &[Vec<usize>]) -> impl Iterator<Item = usize> {
    let (mut queue, mut seen) = (VecDeque::from([start]), HashSet::from([start]));
    std::iter::from_fn(move || {
        let node = queue.pop_front()?;
        queue.extend(edges[node].iter().copied().filter(|&next| seen.insert(next)));
        Some(node)
    })
}

fn draw(
    cluster: &str,
    report: &Report,
    links: &Links,
    chosen: &[usize],
    total: usize,
    current: Option<&str>,
) -> Option<Markup> {
    // Apps are sorted by name, so that a change of state moves no node.
    let mut chosen = chosen.to_vec();
    chosen.sort_by_key(|&app| &report.apps[app].name);
    let node_of = |app: &usize| chosen.iter().position(|other| other == app);
    let needs: Vec<Vec<usize>> =
        chosen.iter().map(|&app| links.needs[app].iter().filter_map(node_of).collect()).collect();
    let picture = Picture::of(chosen.iter().map(|&app| &*report.apps[app]).collect(), &needs);
    let (width, height) = (picture.spans.last()?.1 + MARGIN + picture.border, picture.layout.height + picture.border);
    Some(html! {
        figure class="graph" {
            svg width=(width) height=(height) role="group" aria-label="Each app needs those to its left" {
                @for (node, needed) in needs.iter().enumerate() {
                    @for need in needed {
                        path class="edge" data-state=(picture.apps[*need].state) d=(picture.route(*need, node)) {}
                    }
                }
                @for node in 0..needs.len() { (picture.node(cluster, node, current)) }
            }
        }
        @if total > needs.len() { p class="more" { "Not drawn: " (count(total - needs.len(), "app")) } }
    })
}

struct Picture<'a> {
    apps: Vec<&'a AppReport>,
    layout: Layout,
    /// The left and right of each column.
    spans: Vec<(usize, usize)>,
    /// Room at the sides and below, if an edge runs backwards.
    border: usize,
}

impl<'a> Picture<'a> {
    fn of(apps: Vec<&'a AppReport>, needs: &[Vec<usize>]) -> Self {
        let layout = Layout::of(needs);
        let runs_backwards =
            |node: usize| needs[node].iter().any(|&need| layout.column_of[need] >= layout.column_of[node]);
        let border = if (0..needs.len()).any(runs_backwards) { DETOUR } else { 0 };
        let mut spans: Vec<(usize, usize)> = Vec::new();
        for column in 0..apps.len() {
            let members = apps.iter().zip(&layout.column_of).filter(|(_, at)| **at == column);
            let Some(longest) = members.map(|(app, _)| app.name.chars().count().min(MAX_LABEL)).max() else { break };
            let left = spans.last().map_or(MARGIN + border, |(_, right)| right + GAP);
            spans.push((left, left + NODE_PADDING + longest * CHARACTER_WIDTH));
        }
        Self { apps, layout, spans, border }
    }

    /// The path of an edge: from the right side of `need`, along its lane, to the left side of `node`.
    fn route(&self, need: usize, node: usize) -> String {
        let (first, last) = (self.layout.column_of[need], self.layout.column_of[node]);
        let (mut x, mut y) = (self.spans[first].1, self.layout.middle(need, first));
        if last <= first {
            let (left, below, end) =
                (self.spans[last].0, self.layout.height + DETOUR / 2, self.layout.middle(node, last));
            return format!("M{x} {y}h{DETOUR}V{below}H{}V{end}H{left}m-5-4l5 4-5 4", left - DETOUR);
        }
        let mut steps = vec![format!("M{x} {y}")];
        for column in (first + 1..last).chain([last]) {
            let (left, right) = self.spans[column];
            let next = self.layout.middle(if column == last { node } else { need }, column);
            let (bend, straight) = (left.saturating_sub(GAP / 2 + ARROW), left.saturating_sub(ARROW));
            steps.push(format!("C{} {y} {bend} {next} {straight} {next}H{left}", x + GAP / 2));
            steps.push(if column == last { "m-5-4l5 4-5 4".to_owned() } else { format!("H{right}") });
            (x, y) = (right, next);
        }
        steps.concat()
    }

    fn node(&self, cluster: &str, node: usize, current: Option<&str>) -> Markup {
        let (app, column) = (self.apps[node], self.layout.column_of[node]);
        let (left, right) = self.spans[column];
        let top = self.layout.middle(node, column).saturating_sub(NODE_HEIGHT / 2);
        let is_current = current == Some(&*app.name);
        html! {
            a id=(format!("node/{cluster}/{}", app.name)) class="node" data-state=(app.state)
                href=(Query::for_app(cluster, &app.name).href()) aria-current=[is_current.then_some("page")] {
                title { (&*app.name) ": " (app.verdict()) }
                rect x=(left) y=(top) width=(right - left) height=(NODE_HEIGHT) rx="8" {}
                g transform=(format!("translate({} {})", left + 10, top + 8)) { (glyph(app.state)) }
                text x=(left + 34) y=(top + 20) { (one_line(&app.name, MAX_LABEL)) }
            }
        }
    }
}
