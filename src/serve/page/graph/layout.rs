//! Places a small graph in columns, with what is needed to the left of what needs it. Pure.

use std::collections::HashMap;

pub const NODE_HEIGHT: usize = 32;
const NODE_PITCH: usize = 44;
const LANE_PITCH: usize = 16;

/// Nodes are indices into the `needs` that it was made from.
pub struct Layout {
    pub column_of: Vec<usize>,
    pub height: usize,
    /// By node and column: the middle of the node, or of the lane in which its edges cross a later column.
    middles: HashMap<(usize, usize), usize>,
}

impl Layout {
    pub fn of(needs: &[Vec<usize>]) -> Self {
        let column_of = assign_columns(needs);
        let columns = column_of.iter().max().map_or(0, |last| last + 1);
        let mut layout = Self { column_of, height: 0, middles: HashMap::new() };
        let occupants: Vec<Vec<usize>> = (0..columns).map(|column| layout.occupants(needs, column)).collect();
        let heights: Vec<usize> =
            (0..columns).map(|column| occupants[column].iter().map(|&node| layout.pitch(node, column)).sum()).collect();
        layout.height = heights.iter().copied().max().unwrap_or(0);
        for (column, mut nodes) in occupants.into_iter().enumerate() {
            nodes.sort_by_key(|&node| layout.mean_input_height(needs, node, column));
            let mut top = (layout.height - heights[column]) / 2;
            for node in nodes {
                let pitch = layout.pitch(node, column);
                layout.middles.insert((node, column), top + pitch / 2);
                top += pitch;
            }
        }
        layout
    }

    pub fn middle(&self, node: usize, column: usize) -> usize {
        self.middles.get(&(node, column)).copied().unwrap_or(0)
    }

    /// A column's own nodes, and the nodes whose edges cross it. Those get a lane, because an edge that passed behind a
    /// node would seem to start there.
    fn occupants(&self, needs: &[Vec<usize>], column: usize) -> Vec<usize> {
        let is_needed_later = |node: usize| {
            needs.iter().zip(&self.column_of).any(|(needed, &later)| later > column && needed.contains(&node))
        };
        let is_here = |node: usize| self.column_of[node] == column;
        (0..needs.len())
            .filter(|&node| is_here(node) || (self.column_of[node] < column && is_needed_later(node)))
            .collect()
    }

    fn pitch(&self, node: usize, column: usize) -> usize {
        if self.column_of[node] == column { NODE_PITCH } else { LANE_PITCH }
    }

    /// The mean height of the edges that lead to a node. Sorting by it reduces crossings.
    fn mean_input_height(&self, needs: &[Vec<usize>], node: usize, column: usize) -> usize {
        let Some(previous) = column.checked_sub(1) else { return 0 };
        if self.column_of[node] != column {
            return self.middle(node, previous);
        }
        needs[node].iter().map(|&need| self.middle(need, previous)).sum::<usize>() / needs[node].len().max(1)
    }
}

/// Each node goes right of all that it needs. A cycle is cut at its first node.
fn assign_columns(needs: &[Vec<usize>]) -> Vec<usize> {
    let mut columns: Vec<Option<usize>> = vec![None; needs.len()];
    for column in 0..needs.len() {
        let waiting: Vec<usize> = (0..needs.len()).filter(|&node| columns[node].is_none()).collect();
        let is_ready = |node: &usize| needs[*node].iter().all(|&need| columns[need].is_some());
        let mut ready: Vec<usize> = waiting.iter().copied().filter(is_ready).collect();
        if ready.is_empty() {
            ready.extend(waiting.first());
        }
        for node in ready {
            columns[node] = Some(column);
        }
    }
    columns.into_iter().map(Option::unwrap_or_default).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_edge_goes_round_the_nodes_between_and_a_cycle_is_still_placed() {
        let layout = Layout::of(&[vec![], vec![0], vec![0, 1]]);
        assert_eq!(layout.column_of, [0, 1, 2]);
        assert!(layout.middle(0, 1).abs_diff(layout.middle(1, 1)) > NODE_HEIGHT / 2);
        assert_eq!(Layout::of(&[vec![1], vec![0]]).column_of, [0, 1]);
    }
}
