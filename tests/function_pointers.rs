//! A kernel that lowering rewrites still agrees with the rest of its module on where each function is.

use std::sync::Arc;

use greenroom::Param::{In, Out, Scalar};
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Array, Builder, Client, Grid, Module, Program, Result};

/// `pick` stores the address of `two`, and `apply` calls it. Neither uses a variable.
const PTX: &str = ".version 8.0 .target sm_80 .address_size 64
    .func (.param .b32 out) one() { st.param.b32 [out], 1; ret; }
    .func (.param .b32 out) two() { st.param.b32 [out], 2; ret; }
    .visible .entry pick(.param .u64 to, .param .u32 i) {
        .reg .b64 %to, %f; ld.param.u64 %to, [to]; mov.u64 %f, two; st.u64 [%to], %f; }
    .visible .entry apply(.param .u64 from, .param .u64 to, .param .u32 i) {
        .reg .b64 %from, %to, %f; .reg .b32 %x; .param .b32 out;
        ld.param.u64 %from, [from]; ld.param.u64 %to, [to]; ld.u64 %f, [%from];
        kind: .callprototype (.param .b32 _) _ ();
        call (out), %f, (), kind;
        ld.param.b32 %x, [out]; st.u32 [%to], %x; }";

/// A kernel that is passed the counter of a loop on the device is rewritten.
fn launch(p: &mut Builder, name: &str, arrays: &[Array], is_rewritten: bool) {
    let params = if name == "pick" { &[Out, Scalar][..] } else { &[In, Out, Scalar] };
    let kernel = Module::from_ptx(PTX).unwrap().kernel(name, params.to_vec()).unwrap();
    p.repeat(if is_rewritten { 8192 } else { 1 }, |p, counter| {
        let args = arrays.iter().map(|&array| array.into()).chain([counter.into()]);
        // SAFETY: each kernel touches one element of each array.
        unsafe { p.launch(&kernel, Grid::new(1, 1), Vec::<greenroom::program::KernelArg>::from_iter(args)) };
    });
}

#[test]
fn a_pointer_from_one_kernel_is_called_by_another() -> Result<()> {
    let client = Client::new(Arc::new(Simulator::new(SimOptions::default())?), Default::default())?;
    for (picks_in_loop, applies_in_loop) in [(false, false), (false, true), (true, true), (true, false)] {
        let mut p = Program::builder("pointers");
        let (pointer, result) = (p.temporary("u64[]"), p.new_output("i32[]"));
        launch(&mut p, "pick", &[pointer], picks_in_loop);
        launch(&mut p, "apply", &[pointer, result], applies_in_loop);
        let [result] = client.load(p.build()?)?.execute(())?;
        assert_eq!(result.to_vec::<i32>().wait()?, [2], "{picks_in_loop} {applies_in_loop}");
    }
    Ok(())
}
