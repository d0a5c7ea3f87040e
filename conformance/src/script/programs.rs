//! The programs that scripts execute: each function, in forms that take different ways to the device.

use std::sync::LazyLock;

use greenroom::Param::{In, InOut, Out, Scalar};
use greenroom::{
    Arg, Array, Builder, Client, Device, Executable, Grid, Kernel, KernelCall, LaunchArg, LoadOptions,
    Program, Result, Shape,
};

use super::LEN;
use super::step::{Form, Function};
use crate::kernels::{Steps, kernel, sum_table, vector};

/// Built once, since a swarm loads them under every seed.
static PROGRAMS: LazyLock<[[Program; 4]; 3]> = LazyLock::new(|| {
    let built = |function, form| build(function, form).expect("the program is valid");
    Function::ALL.map(|function| {
        [Form::Graph, Form::Steered, Form::Sliced, Form::Strided].map(|form| built(function, form))
    })
});

/// Each function as one kernel.
pub(super) fn kernels() -> Result<[Kernel; 3]> {
    Ok([kernel("add", [Out, In, In, Scalar])?, kernel("mix", [InOut, In, Scalar])?, sum_table()?])
}

pub(super) fn launch<'a>(
    device: &'a Device,
    kernels: &'a [Kernel; 3],
    function: Function,
    [a, b]: [Arg<'a>; 2],
) -> KernelCall<'a> {
    static RESULT: LazyLock<Shape> = LazyLock::new(|| vector(LEN));
    let (result, len) = (LaunchArg::from(&*RESULT), LaunchArg::from(LEN));
    let args = match function {
        Function::Add => vec![result, a.into(), b.into(), len],
        Function::Mix => vec![a.into(), b.into(), len],
        Function::ThroughTemporary => vec![result, LaunchArg::table([a, b]), 2.into(), 2.into(), len],
    };
    // SAFETY: every buffer of a script has `LEN` words.
    unsafe { device.call_kernel(&kernels[function as usize], Grid::new(1, LEN), args) }
}

pub(super) fn load(client: &Client, function: Function, form: Form) -> Result<Executable> {
    let [plain, steered, sliced, strided] = &PROGRAMS[function as usize];
    let mut options = LoadOptions::default();
    options.eager = form == Form::Eager;
    options.warm_up_runs = (form == Form::Sliced).into();
    let program = match form {
        Form::Graph | Form::Eager | Form::Kernel => plain.clone(),
        Form::Strided => strided.clone(),
        Form::Steered => steered.clone(),
        Form::Sliced => sliced.clone(),
        // SAFETY: the bytes are those of a program that was vouched for.
        Form::Stored => unsafe { Program::from_bytes(&plain.to_bytes()?) }?,
    };
    client.load_with(program, &options)
}

fn build(function: Function, form: Form) -> Result<Program> {
    let mut p = Program::builder(&format!("{function:?}"));
    let (a, b) = (p.input(vector(LEN)), p.input(vector(LEN)));
    let result = if function == Function::Mix { a } else { p.temporary(vector(LEN)) };
    p.output(result);
    let compute = |p: &mut Builder, b| compute(p, function, result, a, b).expect("the kernels load");
    let on_device = |p: &mut Builder, value: i32| {
        let number = p.temporary("i32[]");
        p.fill(number, value);
        number
    };
    match form {
        Form::Steered => {
            let more = on_device(&mut p, 1);
            if result != a {
                p.clear(result);
            }
            p.repeat_while(more, |p| {
                p.branch(more, 2, |p, arm| if arm == 1 { compute(p, b) } else { p.clear(result) });
                p.clear(more);
            });
        }
        Form::Sliced => {
            let (rows, at) = (p.temporary(&*format!("i32[2,{LEN}]")), on_device(&mut p, 1));
            p.clear(rows);
            p.sliced(rows.row(1), |p, row| p.copy(b, row));
            p.sliced(rows.row(at), compute);
        }
        Form::Strided => {
            let (n, at) = (p.scalar::<u32>(), on_device(&mut p, 1));
            let (matrix, copy) = (p.temporary(&*format!("i32[{LEN},2]")), p.temporary(vector(LEN)));
            let column = || matrix.slice((0, at), [LEN, 1]);
            p.sliced((b.rows(0, n), column().sized(0, n)), |p, (from, to)| p.copy(from, to));
            p.sliced(column(), |p, column| p.sum_table(copy, &[column], 1).expect("the kernel loads"));
            compute(&mut p, copy);
        }
        _ => compute(&mut p, b),
    }
    p.build()
}

fn compute(p: &mut Builder, function: Function, result: Array, a: Array, b: Array) -> Result<()> {
    match function {
        Function::Add => p.add_vectors(result, a, b),
        Function::Mix => p.mix(result, b),
        Function::ThroughTemporary => {
            let doubled = p.temporary(vector(LEN));
            p.add_vectors(doubled, a, a)?;
            p.add_vectors(result, doubled, b)
        }
    }
}

/// An all-gather among two replicas.
pub(super) fn gather(client: &Client) -> Result<Executable> {
    let mut p = Program::builder("gather");
    let (x, both) = (p.input(vector(LEN)), p.new_output(vector(2 * LEN)));
    p.all_gather(x, both);
    client.load(p.build()?)
}
