//! The simulator holds a rewritten kernel to its window and its variables, wherever the device puts them.

use std::sync::Arc;

use greenroom::Param::{InOut, Scalar};
use greenroom::program::{Slice, Strategy};
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Array, Builder, Client, Grid, LoadOptions, Module, Program, Result};

/// `poke` stores 1 at an index of its window. `look_up` stores an element of `table` at its start.
const PTX: &str = ".version 8.0 .target sm_80 .address_size 64
    .global .u32 table[2] = {7, 8};
    .global .u32 neighbour[2];
    .visible .entry poke(.param .u64 window, .param .s64 index) {
        .reg .b64 %at, %index;
        ld.param.u64 %at, [window]; ld.param.s64 %index, [index];
        mad.lo.s64 %at, %index, 4, %at; st.u32 [%at], 1; }
    .visible .entry look_up(.param .u64 window, .param .s64 index) {
        .reg .b64 %at, %index; .reg .b32 %x;
        mov.u64 %at, table; ld.param.s64 %index, [index];
        mad.lo.s64 %at, %index, 4, %at; ld.global.u32 %x, [%at];
        ld.param.u64 %at, [window]; st.u32 [%at], %x; }";

/// Has a body run on a window of two elements, in an `i32[4,4]`.
type Place = fn(&mut Builder, Array, &dyn Fn(&mut Builder, Slice));

fn device_value<T: greenroom::Element + Into<greenroom::program::Value>>(p: &mut Builder, value: T) -> Array {
    let cell = p.temporary(greenroom::Shape::of::<T>([]).unwrap());
    p.fill(cell, value);
    cell
}

/// Each with the window's first element.
const PLACES: [(Place, usize); 4] = [
    (
        |p, x, body| {
            let row = device_value(p, 2i64);
            body(p, x.slice((row, 1), [1, 2]));
        },
        9,
    ),
    // The negative offset is clamped.
    (
        |p, x, body| {
            let (row, column) = (device_value(p, 1u16), device_value(p, -1i8));
            body(p, x.slice((row, column), [1, 2]));
        },
        4,
    ),
    (
        |p, x, body| {
            let (row, column) = (device_value(p, 1u32), device_value(p, 2u8));
            p.sliced(x.row(row), |p, row| body(p, row.slice([column], [2])));
        },
        6,
    ),
    (
        |p, x, body| {
            let times = device_value(p, 1i32);
            p.repeat(times, |p, counter| body(p, x.slice((2 - counter, 0), [1, 2])));
        },
        8,
    ),
];

/// The array after one launch, or the text of the finding.
fn run(name: &str, place: Place, index: i64, eager: bool) -> Result<Result<Vec<i32>, String>> {
    let simulator = Arc::new(Simulator::new(SimOptions::default())?);
    let client = Client::new(simulator, Default::default())?;
    let (mut p, kernel) = (Program::builder("window"), Module::from_ptx(PTX)?.kernel(name, [InOut, Scalar])?);
    let x = p.new_output("i32[4,4]");
    p.clear(x);
    place(&mut p, x, &|p, slice| {
        // SAFETY: the simulator stops an index that is out of range.
        p.sliced(slice, |p, to| unsafe { p.launch(&kernel, Grid::new(1, 1), (to, index)) })
    });
    let mut options = LoadOptions::default();
    options.eager = eager;
    let loaded = client.load_with(p.build()?, &options)?;
    assert!(
        loaded
            .lowering(&client.device(0)?)?
            .decisions
            .iter()
            .any(|it| it.strategy == Strategy::OffsetInKernel)
    );
    let [x] = loaded.execute(())?;
    Ok(x.to_vec().wait().map_err(|error| format!("{error:#}")))
}

fn only(position: usize, value: i32) -> Vec<i32> {
    (0..16).map(|at| if at == position { value } else { 0 }).collect()
}

#[test]
fn a_kernel_may_touch_its_window_and_no_neighbour() -> Result<()> {
    for ((place, first), eager) in PLACES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for index in [0, 1] {
            assert_eq!(run("poke", place, index, eager)?, Ok(only(first + index as usize, 1)));
        }
        // A row away is another place that the window could have.
        for index in [-4, -1, 2, 4] {
            let finding = run("poke", place, index, eager)?.expect_err("it left its window");
            assert!(finding.contains("out-of-bounds"), "at {first} + {index}: {finding}");
        }
    }
    Ok(())
}

#[test]
fn a_rewritten_kernel_may_not_leave_a_variable() -> Result<()> {
    let (place, first) = PLACES[0];
    assert_eq!(run("look_up", place, 1, false)?, Ok(only(first, 8)));
    let finding = run("look_up", place, 2, false)?.expect_err("it left the table");
    assert!(finding.contains("out-of-bounds") && finding.contains("table"), "{finding}");
    Ok(())
}
