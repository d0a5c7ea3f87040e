//! A counter or a size is never cut to fit a kernel's parameter or an array.

use std::sync::Arc;

use greenroom::Param::{Out, Scalar};
use greenroom::program::{Index, Value};
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Array, Builder, Client, Grid, Module, Program, Result};

const PTX: &str = ".version 8.0 .target sm_80 .address_size 64
    .visible .entry narrow(.param .u64 to, .param .u32 x) {
        .reg .b64 %to; .reg .b32 %x; ld.param.u64 %to, [to]; ld.param.u32 %x, [x]; st.u32 [%to], %x; }
    .visible .entry wide(.param .u64 to, .param .u64 x) {
        .reg .b64 %to, %x; ld.param.u64 %to, [to]; ld.param.u64 %x, [x]; st.u32 [%to], %x; }";

fn client() -> Client {
    Client::new(Arc::new(Simulator::new(SimOptions::default()).unwrap()), Default::default()).unwrap()
}

fn store(p: &mut Builder, kernel: &str, to: Array, value: impl Into<Value>) {
    let kernel = Module::from_ptx(PTX).unwrap().kernel(kernel, [Out, Scalar]).unwrap();
    // SAFETY: the kernel writes the one element of `to`.
    unsafe { p.launch(&kernel, Grid::new(1, 1), (to, value.into())) };
}

/// A loop that stores its counter.
fn counting(kernel: &str, count: impl FnOnce(&mut Builder) -> Index) -> Result<Program> {
    let mut p = Program::builder("count");
    let (count, last) = (count(&mut p), p.new_output("i32[]"));
    p.repeat(count, |p, counter| p.sequence("nested", |p| store(p, kernel, last, counter)));
    p.build()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_constant_count_is_refused_when_it_is_built() -> Result<()> {
    for count in [(1i64 << 31) + 1, 1 << 33] {
        assert_refused(
            counting("narrow", |_| count.into()),
            "argument 1 of the kernel narrow, a 32-bit integer",
        );
    }
    client().load(counting("narrow", |_| (1i64 << 31).into())?)?;
    client().load(counting("wide", |_| (1i64 << 33).into())?)?;

    let filling = |shape: &str, count: i64| {
        let mut p = Program::builder("fill");
        let last = p.new_output(shape);
        p.repeat(count, |p, counter| p.fill(last, counter));
        p.build()
    };
    assert_refused(filling("i32[]", 1 << 32), "an array of i32");
    assert_refused(filling("u32[]", 1 << 33), "an array of u32");
    filling("u32[]", 1 << 32).map(drop)
}

#[test]
fn a_scalar_count_is_refused_when_it_is_passed() -> Result<()> {
    let program = client().load(counting("narrow", |p| Index::from(p.scalar::<i64>()) * 2)?)?;
    assert_refused(program.execute::<1>(((1i64 << 30) + 1,)), "a loop of 2147483650 iterations");
    let [last] = program.execute((4i64,))?;
    assert_eq!(last.to_vec::<i32>().wait()?, [7]);
    Ok(())
}

#[test]
fn a_count_on_the_device_fails_the_run() -> Result<()> {
    let client = client();
    let program = client.load(counting("narrow", |p| p.input("u64[]").into())?)?;
    let last = |count: u64| {
        let [last] = program.execute((&client.device(0)?.upload(&[count], [])?,))?;
        last.to_vec::<i32>().wait()
    };
    assert_eq!(last(40)?, [39]);
    assert_refused(last(1 << 33), "counter fits");
    Ok(())
}

#[test]
fn a_size_that_an_int_would_take_for_negative_is_refused() -> Result<()> {
    let load = |kernel, value: Value| {
        let mut p = Program::builder("size");
        let to = p.new_output("i32[]");
        store(&mut p, kernel, to, value);
        client().load(p.build()?).map(drop)
    };
    assert_refused(load("narrow", (1usize << 31).into()), "the size 2147483648 is negative");
    load("narrow", ((1usize << 31) - 1).into())?;
    load("narrow", (1u32 << 31).into())?;
    load("wide", (1usize << 31).into())
}
