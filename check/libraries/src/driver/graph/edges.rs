//! The edges of a graph, and its lists of nodes.

use super::Node;
use crate::driver::lock;
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

/// `CUgraphEdgeData`. Zero is a plain edge.
pub(crate) type EdgeData = u64;

/// A programmatic edge is kept as a plain one, since a kernel that may start early may as well start late.
pub(crate) fn check_edges(edges: In<'_, EdgeData>, count: usize) -> Result {
    let is_valid = |edge: &EdgeData| matches!(edge.to_le_bytes(), [0..=2, 0, 0 | 1, 0, 0, 0, 0, 0]);
    Status::INVALID_VALUE.unless(edges.is_null() || edges.to_vec(count)?.iter().all(is_valid))
}

/// Gives the length of a list, or as much of it as the program has room for. The rest of that room gets nulls.
fn give_list(list: &[u64], out: &Out<'_, u64>, edges: &Out<'_, EdgeData>, count: &Out<'_, usize>) -> Result {
    if out.is_null() {
        return count.set(list.len());
    }
    let room = count.get()?;
    for index in 0..room {
        out.set_at(index, list.get(index).copied().unwrap_or(0))?;
        _ = edges.set_at(index, 0);
    }
    count.set(room.min(list.len()))
}

/// The nodes of a graph that pass a test.
fn nodes_of(graph: u64, test: impl Fn(&Node) -> bool) -> Result<Vec<u64>> {
    let graphs = &mut lock()?.graphs;
    Ok(graphs.graphs.get(graph)?.nodes.iter().copied().filter(|it| test(&graphs.nodes.all[it])).collect())
}

fn change(graph: u64, from: In<'_, u64>, to: In<'_, u64>, count: usize, adds: bool) -> Result {
    let (from, to, mut driver) = (from.to_vec(count)?, to.to_vec(count)?, lock()?);
    for (from, to) in from.into_iter().zip(to) {
        driver.graphs.check_nodes(graph, &[from, to])?;
        let dependencies = &mut driver.graphs.nodes.get(to)?.dependencies;
        Status::INVALID_VALUE.unless(dependencies.contains(&from) != adds)?;
        dependencies.retain(|&it| it != from);
        dependencies.extend(adds.then_some(from));
    }
    Ok(())
}

calls! {
    fn cuGraphAddDependencies(graph: u64, from: In<'_, u64>, to: In<'_, u64>, count: usize) {
        change(graph, from, to, count, true)
    }

    fn cuGraphAddDependencies_v2(graph: u64, from: In<'_, u64>, to: In<'_, u64>, edges: In<'_, EdgeData>, count: usize) {
        check_edges(edges, count).and_then(|()| change(graph, from, to, count, true))
    }

    fn cuGraphRemoveDependencies(graph: u64, from: In<'_, u64>, to: In<'_, u64>, count: usize) {
        change(graph, from, to, count, false)
    }

    fn cuGraphRemoveDependencies_v2(graph: u64, from: In<'_, u64>, to: In<'_, u64>, edges: In<'_, EdgeData>, count: usize) {
        check_edges(edges, count).and_then(|()| change(graph, from, to, count, false))
    }

    fn cuGraphGetNodes(graph: u64, out: Out<'_, u64>, count: Out<'_, usize>) {
        give_list(&nodes_of(graph, |_| true)?, &out, &Out::null(), &count)
    }

    fn cuGraphGetRootNodes(graph: u64, out: Out<'_, u64>, count: Out<'_, usize>) {
        give_list(&nodes_of(graph, |it| it.dependencies.is_empty())?, &out, &Out::null(), &count)
    }

    fn cuGraphGetEdges(graph: u64, from: Out<'_, u64>, to: Out<'_, u64>, count: Out<'_, usize>) {
        cuGraphGetEdges_v2(graph, from, to, Out::null(), count)
    }

    fn cuGraphGetEdges_v2(graph: u64, from: Out<'_, u64>, to: Out<'_, u64>, edges: Out<'_, EdgeData>, count: Out<'_, usize>) {
        let graphs = &mut lock()?.graphs;
        let into = |&node: &u64| graphs.nodes.all[&node].dependencies.iter().map(move |&from| (from, node));
        let (sources, targets): (Vec<_>, Vec<_>) = graphs.graphs.get(graph)?.nodes.iter().flat_map(into).unzip();
        give_list(&sources, &from, &edges, &count)?;
        give_list(&targets, &to, &edges, &count)
    }

    fn cuGraphNodeGetDependencies(node: u64, out: Out<'_, u64>, count: Out<'_, usize>) {
        cuGraphNodeGetDependencies_v2(node, out, Out::null(), count)
    }

    fn cuGraphNodeGetDependencies_v2(node: u64, out: Out<'_, u64>, edges: Out<'_, EdgeData>, count: Out<'_, usize>) {
        give_list(&lock()?.graphs.nodes.get(node)?.dependencies, &out, &edges, &count)
    }

    fn cuGraphNodeGetDependentNodes(node: u64, out: Out<'_, u64>, count: Out<'_, usize>) {
        cuGraphNodeGetDependentNodes_v2(node, out, Out::null(), count)
    }

    fn cuGraphNodeGetDependentNodes_v2(node: u64, out: Out<'_, u64>, edges: Out<'_, EdgeData>, count: Out<'_, usize>) {
        let graph = lock()?.graphs.nodes.get(node)?.graph;
        give_list(&nodes_of(graph, |it| it.dependencies.contains(&node))?, &out, &edges, &count)
    }
}
