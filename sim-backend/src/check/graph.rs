//! Races between the nodes of one graph.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{History, Stamp};
use crate::machine::Graph;

/// One operand of one node.
#[derive(Clone, Copy)]
pub(crate) struct OperandId {
    pub node: usize,
    pub operand: usize,
}

#[derive(Clone)]
struct NodeAccess {
    id: OperandId,
    /// The node of the body being checked that makes the access, itself or through its own bodies.
    through: usize,
    chain: usize,
}

impl Stamp for NodeAccess {
    fn lane(&self) -> usize {
        self.chain
    }
}

/// Two conflicting operands with no path of edges between them, and the addresses that they share.
///
/// Edges join only nodes of one body, so each body is checked alone, with a loop or a branch
/// standing for everything inside it. The operands must lie within allocations.
pub(crate) fn find_graph_race(graph: &Graph) -> Option<([OperandId; 2], Range<u64>)> {
    let mut paths = Paths { graph, reached_at: HashMap::new() };
    let mut inside = Vec::new();
    for body in graph.layout.bodies.iter().filter(|body| body.nodes.len() > 1) {
        let mut history = History::<NodeAccess>::default();
        for &through in &body.nodes {
            inside.push(through);
            while let Some(node) = inside.pop() {
                inside.extend(graph.layout.inner[node].clone().flat_map(|b| &graph.layout.bodies[b].nodes));
                for (index, operand) in graph.nodes[node].command.operands.iter().enumerate() {
                    if operand.region.len == 0 {
                        continue;
                    }
                    let id = OperandId { node, operand: index };
                    let bytes = operand.region.address..operand.region.address + operand.region.len as u64;
                    let writes = operand.access.writes();
                    let ordered = |earlier: &NodeAccess| paths.exists(earlier.through, through);
                    if let Some((earlier, shared)) = history.conflict(bytes.clone(), writes, ordered) {
                        return Some(([earlier.id, id], shared));
                    }
                    history.record(
                        bytes,
                        writes,
                        NodeAccess { id, through, chain: graph.layout.chain[through] },
                    );
                }
            }
        }
    }
    None
}

/// Reachability on demand. A vector clock for each node would be quadratic in a wide graph.
struct Paths<'a> {
    graph: &'a Graph,
    /// For a node and a chain, the earliest node of the chain that is known to follow it.
    reached_at: HashMap<(usize, usize), usize>,
}

impl Paths<'_> {
    fn exists(&mut self, from: usize, to: usize) -> bool {
        let layout = &self.graph.layout;
        if layout.chain[from] == layout.chain[to] || layout.successors[from].binary_search(&to).is_ok() {
            return true;
        }
        let (mut open, mut seen) = (vec![to], HashSet::new());
        while let Some(node) = open.pop() {
            let chain = layout.chain[node];
            let known = self.reached_at.get(&(from, chain)).is_some_and(|&first| first <= node);
            if known || chain == layout.chain[from] {
                self.reached_at.entry((from, layout.chain[to])).or_insert(to);
                return true;
            }
            let before = self.graph.nodes[node].after.iter().map(|&before| before as usize);
            open.extend(before.filter(|&before| before >= from && seen.insert(before)));
        }
        false
    }
}
