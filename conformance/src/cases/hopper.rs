//! Rules X19 and X20: clusters and tensor maps.

use std::sync::LazyLock;

use greenroom::Param::{In, Out, Scalar};
use greenroom::{Buffer, Grid, Kernel, LaunchArg, Module, Param, Program, Result, Shape, TensorMap};

use crate::harness::Rig;
use crate::kernels::{read, vector};

cases![
    x19_blocks_run_in_the_clusters_that_a_launch_names,
    x20_a_tensor_map_follows_its_buffer,
    x20_a_tensor_map_follows_its_window,
    x20_a_bad_tensor_map_is_refused
];

const LACKING: &str = "compute capability 9.0";

fn kernel<const N: usize>(rig: &Rig, name: &str, params: [Param; N]) -> Result<Option<Kernel>> {
    static MODULE: LazyLock<Result<Module>> =
        LazyLock::new(|| Module::from_ptx(include_str!("../kernels/hopper.ptx")));
    (rig.device.description().limits.blocks_per_cluster > 0)
        .then(|| MODULE.clone()?.kernel(name, params))
        .transpose()
}

fn move_tile(rig: &Rig) -> Result<Option<Kernel>> {
    kernel(rig, "move_tile", [Out, In, Scalar, Scalar])
}

/// Eight rows of twelve numbers, which count up from `first`.
fn matrix(rig: &Rig, first: i32) -> Result<Buffer> {
    rig.device.upload(&Vec::from_iter(first..first + 96), [8, 12])
}

/// Four rows of eight of those, with zeros for what is outside.
fn tile_of(first: i32, row: i32, column: i32) -> Vec<i32> {
    let element =
        |(row, column)| if (0..8).contains(&row) && column < 12 { first + 12 * row + column } else { 0 };
    (0..32).map(|at| (row + at / 8, column + at % 8)).map(element).collect()
}

fn x19_blocks_run_in_the_clusters_that_a_launch_names(rig: &Rig) -> Result<()> {
    let Some(next) = kernel(rig, "next_in_cluster", [Out])? else { return rig.skip(LACKING) };
    for size in [2, 2, 2, 4, 1, 2] {
        let (grid, mut p) = (Grid::new(8, 1).cluster([size, 1, 1]), Program::builder("ring"));
        let out = p.new_output(vector(8));
        // SAFETY: there is a word for each block.
        let ([direct], stored) = unsafe {
            p.launch(&next, grid, [out]);
            (rig.device.launch(&next, grid, [&vector(8)])?, Program::from_bytes(&p.build()?.to_bytes()?)?)
        };
        let [recorded] = rig.client.load(stored)?.execute(())?;
        let expected = Vec::from_iter((0..8).map(|block| (block / size * size + (block + 1) % size) as i32));
        assert_eq!([read(&direct)?, read(&recorded)?], [&*expected; 2]);
    }
    for (cluster, words) in
        [([3, 1, 1], "no fixed multiple"), ([0, 1, 1], "1 to 8 blocks"), ([8, 4, 1], "1 to 8 blocks")]
    {
        // SAFETY: it never runs.
        let refused =
            unsafe { rig.device.launch::<1>(&next, Grid::new(8, 1).cluster(cluster), [&vector(8)]) };
        assert_error!(refused, InvalidArgument, words);
    }
    Ok(())
}

fn x20_a_tensor_map_follows_its_buffer(rig: &Rig) -> Result<()> {
    let Some(kernel) = move_tile(rig)? else { return rig.skip(LACKING) };
    let (map, shape) = (TensorMap::tiles([4, 8]).swizzle(32), Shape::of::<i32>([4, 8])?);
    let (device, mut kept) = (&rig.device, Vec::new());
    for (first, row, column) in [(1, 0, 0), (100, 2, 4), (200, 6, 8), (300, -1, 0)] {
        let from = matrix(rig, first)?;
        let args = ((&map, &shape), (&map, &from), row, column);
        // SAFETY: the tiles have 128 bytes.
        let [tile] = unsafe { device.launch(&kernel, Grid::new(1, 1), args) }?;
        assert_eq!(read(&tile)?, tile_of(first, row, column));
        kept.push((from, tile));
    }
    Ok(())
}

fn x20_a_tensor_map_follows_its_window(rig: &Rig) -> Result<()> {
    let Some(kernel) = move_tile(rig)? else { return rig.skip(LACKING) };
    let (map, mut p) = (TensorMap::tiles([4, 8]), Program::builder("tile"));
    let (from, row, to) = (p.input("i32[8,12]"), p.input("i32[]"), p.new_output("i32[4,8]"));
    p.sliced(from.slice((row, 0), [4, 12]), |p, window| {
        // SAFETY: the tiles have 128 bytes.
        unsafe { p.launch(&kernel, Grid::new(1, 1), ((map.clone(), to), (map.clone(), window), 0, 4)) };
    });
    let program = p.build()?;
    // SAFETY: these are the program's own bytes.
    assert!(unsafe { Program::from_bytes(&program.to_bytes()?) }? == program);
    let (executable, mut kept) = (rig.client.load(program)?, Vec::new());
    for (first, row) in [(1, 0), (100, 3), (200, 4)] {
        let (from, start) = (matrix(rig, first)?, rig.device.upload(&[row], [])?);
        let [tile] = executable.execute((&from, &start))?;
        assert_eq!(read(&tile)?, tile_of(first, row, 4));
        kept.push((from, tile));
    }
    Ok(())
}

fn x20_a_bad_tensor_map_is_refused(rig: &Rig) -> Result<()> {
    let Some(kernel) = move_tile(rig)? else { return rig.skip(LACKING) };
    let (good, from, narrow) =
        (TensorMap::tiles([4, 8]), matrix(rig, 0)?, rig.device.upload(&[0; 6], [2, 3])?);
    let refused = |from: LaunchArg<'_>, words: &str| {
        // SAFETY: it never runs.
        let launched = unsafe {
            rig.device.launch::<1>(
                &kernel,
                Grid::new(1, 1),
                ((&good, &Shape::of::<i32>([4, 8])?), from, 0, 0),
            )
        };
        assert_error!(launched, InvalidArgument, "argument 1", words);
        Ok(())
    };
    refused((&from).into(), "takes a tensor map, not a pointer")?;
    refused((&good, &narrow).into(), "multiples of 16")?;
    refused((&TensorMap::tiles([4]), &rig.ints(&[0; 25])?).into(), "not a multiple of 16")?;
    refused((&TensorMap::tiles([32]), &from).into(), "a tile with as many")?;
    refused((&TensorMap::tiles([2, 16]).swizzle(32), &from).into(), "spans only 32")?;
    refused((&good.clone().swizzle(48), &from).into(), "not 48")
}
