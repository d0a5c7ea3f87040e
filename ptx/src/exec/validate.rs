//! What a driver would refuse to launch.

use super::volume;
use crate::syntax::Ast;
use crate::{Kernel, Launch, limits};
use std::sync::Arc;

const GREATEST_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

pub fn launch(kernel: &Kernel, module: &Arc<Ast>, launch: &Launch<'_>) -> Result<(), String> {
    let Launch { grid, block, params, .. } = *launch;
    let clusters = kernel.clusters();
    let cluster = launch.cluster.or(clusters.required).unwrap_or([1; 3]);
    let most_blocks = clusters.most_blocks.map_or(u64::MAX, u64::from).min(limits::CLUSTER_BLOCKS);
    let shared = kernel.static_shared_bytes() as u64 + u64::from(launch.dynamic_shared_bytes);
    let most_threads = kernel.max_threads().map_or(u64::MAX, volume).min(limits::BLOCK_THREADS);
    Err(if !Arc::ptr_eq(module, &kernel.0.ast) {
        "the instance belongs to another module".to_owned()
    } else if params.len() != kernel.param_bytes() {
        format!("it takes {} bytes of parameters, not {}", kernel.param_bytes(), params.len())
    } else if grid.iter().zip(GREATEST_GRID).any(|(size, most)| !(1..=most).contains(size)) {
        format!("the grid {grid:?} is empty or exceeds {GREATEST_GRID:?}")
    } else if !(1..=most_threads).contains(&volume(block)) {
        format!("the block {block:?} must have from 1 to {most_threads} threads")
    } else if let Some(required) = kernel.required_threads().filter(|&required| required != block) {
        format!("it requires the block {required:?}, not {block:?}")
    } else if let Some(required) = clusters.required.filter(|&required| required != cluster) {
        format!("it requires the cluster {required:?}, not {cluster:?}")
    } else if clusters.are_explicit && launch.cluster.or(clusters.required).is_none() {
        "it must be launched in clusters".to_owned()
    } else if !(1..=most_blocks).contains(&volume(cluster)) {
        format!("the cluster {cluster:?} must have from 1 to {most_blocks} blocks")
    } else if !clusters.fill_grid && grid.iter().zip(cluster).any(|(size, part)| size % part != 0) {
        format!("the grid {grid:?} is no multiple of the cluster {cluster:?}")
    } else if shared > limits::SHARED_BYTES {
        format!("{shared} bytes of shared memory are over the limit of {}", limits::SHARED_BYTES)
    } else {
        return Ok(());
    })
}
