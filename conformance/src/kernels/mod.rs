//! Small programs on vectors of `i32`, which many cases share.

use std::sync::LazyLock;

use greenroom::Param::{In, InOut, Out, Scalar};
use greenroom::{Array, Buffer, Builder, Executable, Grid, Kernel, Module, Param, Program, Result, Shape};

use crate::harness::Rig;

static BASIC: LazyLock<Result<Module>> = LazyLock::new(|| Module::from_ptx(include_str!("basic.ptx")));

pub(crate) fn kernel<const N: usize>(name: &str, params: [Param; N]) -> Result<Kernel> {
    BASIC.clone()?.kernel(name, params)
}

pub(crate) fn sum_table() -> Result<Kernel> {
    kernel("sum_table", [Out, In, Scalar, Scalar, Scalar])
}

pub(crate) fn vector(len: usize) -> Shape {
    Shape::of::<i32>([len]).expect("cases use small vectors")
}

#[track_caller]
pub(crate) fn read(buffer: &Buffer) -> Result<Vec<i32>> {
    buffer.to_vec().wait()
}

/// The kernels as steps. Each is safe because it takes its length from its first array, and checks
/// that the others have the same.
pub(crate) trait Steps {
    /// `sum = a + b`
    fn add_vectors(&mut self, sum: Array, a: Array, b: Array) -> Result<()>;
    /// `state = 3 * state + input`
    fn mix(&mut self, state: Array, input: Array) -> Result<()>;
    /// `sum = weight * terms[0] + terms[1] + ..`, through a table of pointers.
    fn sum_table(&mut self, sum: Array, terms: &[Array], weight: u32) -> Result<()>;
    /// `x += by`
    fn increase(&mut self, x: Array, by: impl Into<greenroom::program::KernelArg>) -> Result<()>;
    fn slow_copy(&mut self, to: Array, from: Array, cycles: i64) -> Result<()>;
}

fn cover(p: &Builder, arrays: &[Array]) -> Result<(Grid, u32)> {
    let bytes = p.shape(arrays[0])?.byte_size();
    assert!(arrays.iter().all(|&array| p.shape(array).is_ok_and(|shape| shape.byte_size() == bytes)));
    let len = (bytes / 4) as u32;
    Ok((Grid::cover(len, len.clamp(1, 256)), len))
}

impl Steps for Builder {
    fn add_vectors(&mut self, sum: Array, a: Array, b: Array) -> Result<()> {
        let (grid, n) = cover(self, &[sum, a, b])?;
        // SAFETY: it touches the first `n` words of each.
        unsafe { self.launch(&kernel("add", [Out, In, In, Scalar])?, grid, (sum, a, b, n)) };
        Ok(())
    }

    fn sum_table(&mut self, sum: Array, terms: &[Array], weight: u32) -> Result<()> {
        let (grid, n) = cover(self, &[&[sum], terms].concat())?;
        // SAFETY: it touches the first `n` words of each.
        unsafe { self.launch(&sum_table()?, grid, (sum, terms, terms.len(), weight, n)) };
        Ok(())
    }

    fn mix(&mut self, state: Array, input: Array) -> Result<()> {
        let (grid, n) = cover(self, &[state, input])?;
        // SAFETY: it touches the first `n` words of each.
        unsafe { self.launch(&kernel("mix", [InOut, In, Scalar])?, grid, (state, input, n)) };
        Ok(())
    }

    fn increase(&mut self, x: Array, by: impl Into<greenroom::program::KernelArg>) -> Result<()> {
        let (grid, n) = cover(self, &[x])?;
        // SAFETY: it touches the first `n` words.
        unsafe { self.launch(&kernel("increase", [InOut, Scalar, Scalar])?, grid, (x, by.into(), n)) };
        Ok(())
    }

    fn slow_copy(&mut self, to: Array, from: Array, cycles: i64) -> Result<()> {
        let (grid, n) = cover(self, &[to, from])?;
        // SAFETY: it touches the first `n` words of each.
        unsafe { self.launch(&kernel("slow_copy", [Out, In, Scalar, Scalar])?, grid, (to, from, n, cycles)) };
        Ok(())
    }
}

impl Rig {
    pub fn load(&self, name: &str, write: impl FnOnce(&mut Builder) -> Result<()>) -> Result<Executable> {
        let mut p = Program::builder(name);
        write(&mut p)?;
        self.client.load(p.build()?)
    }

    /// `(a, b) -> a + b`, in a new buffer.
    pub fn add(&self, len: usize) -> Result<Executable> {
        self.load("add", |p| {
            let (a, b, sum) = (p.input(vector(len)), p.input(vector(len)), p.new_output(vector(len)));
            p.add_vectors(sum, a, b)
        })
    }

    /// `x -> x + 1`, in place.
    pub fn increment(&self, len: usize) -> Result<Executable> {
        self.load("increment", |p| {
            let x = p.input(vector(len));
            p.output(x);
            p.increase(x, 1u32)
        })
    }

    /// `(state, input) -> 3 * state + input`, in place.
    pub fn mix(&self, len: usize) -> Result<Executable> {
        self.load("mix", |p| {
            let (state, input) = (p.input(vector(len)), p.input(vector(len)));
            p.output(state);
            p.mix(state, input)
        })
    }

    /// `x -> x`, in a new buffer, reading `x` some milliseconds late on a GPU.
    pub fn slow_copy(&self, len: usize) -> Result<Executable> {
        self.load("slow copy", |p| {
            let (from, to) = (p.input(vector(len)), p.new_output(vector(len)));
            p.slow_copy(to, from, if self.is_slow() { 20 } else { 10_000_000 })
        })
    }

    /// `() -> x`, by a kernel that traps.
    pub fn crash(&self) -> Result<Executable> {
        self.load("crash", |p| {
            let x = p.new_output(vector(1));
            // SAFETY: it writes one word.
            unsafe { p.launch(&kernel("crash", [Out])?, Grid::new(1, 1), (x,)) };
            Ok(())
        })
    }
}
