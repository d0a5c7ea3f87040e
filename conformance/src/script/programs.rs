//! The programs that scripts execute: each function, in forms that take different ways to the device.

use std::sync::LazyLock;

use greenroom::{Array, Builder, Client, Executable, LoadOptions, Program, Result};

use super::LEN;
use super::step::{Form, Function};
use crate::kernels::{Steps, vector};

/// Built once, since a swarm loads them under every seed.
static PROGRAMS: LazyLock<[[Program; 3]; 3]> = LazyLock::new(|| {
    let built = |function, form| build(function, form).expect("the program is valid");
    Function::ALL.map(|function| [Form::Graph, Form::Steered, Form::Sliced].map(|form| built(function, form)))
});

pub(super) fn load(client: &Client, function: Function, form: Form) -> Result<Executable> {
    let [plain, steered, sliced] = &PROGRAMS[function as usize];
    let mut options = LoadOptions::default();
    options.eager = form == Form::Eager;
    options.warm_up_runs = (form == Form::Sliced).into();
    let program = match form {
        Form::Graph | Form::Eager => plain.clone(),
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
