//! Programs, from the builder to the plan. What they compute is the conformance suite's to check.

mod lowering;
mod modules;
mod refusals;
mod stored;

use greenroom_model::Param::{ByValue, In, InOut, Scalar};
use greenroom_model::backend::{Access, DeviceDescription};
use greenroom_model::program::MatmulOptions;
use greenroom_model::{Grid, Kernel, Module, Program, Struct};

const PTX: &str = "\
.version 7.0
.target sm_70
.address_size 64
.visible .entry add(.param .u64 to, .param .u64 from, .param .u32 n)
{
    .reg .b64 %to, %from;
    .reg .b32 %x, %n;
    ld.param.u64 %to, [to];
    ld.param.u64 %from, [from];
    ld.param.u32 %n, [n];
    ld.u32 %x, [%from];
    add.u32 %x, %x, %n;
    st.u32 [%to], %x;
    ret;
}
.visible .entry job(.param .align 8 .b8 fields[24], .param .u64 absent, .param .f32 rate)
{
    ret;
}
";

fn add() -> Kernel {
    Module::from_ptx(PTX).unwrap().kernel("add", [InOut, In, Scalar]).unwrap()
}

fn gpu() -> DeviceDescription {
    let mut device = DeviceDescription::default();
    device.capabilities.conditional_nodes = true;
    device
}

/// Every kind of step, argument and offset. `data/version-1.program` holds it, so it never changes.
fn every_step() -> Program {
    let (add, job) = (add(), Module::from_ptx(PTX).unwrap().kernel("job", [ByValue, In, Scalar]).unwrap());
    let mut p = Program::builder("every step");
    let (table, position, more) = (p.input("i32[8,4]"), p.input("u8[]"), p.input("bool[]"));
    let (count, rate) = (p.scalar_in(-1..=8i32), p.scalar::<f32>());
    let (weights, product) = (p.constant(&[1.0f32, 2.0, 3.0, 4.0], [2, 2]), p.new_output("f32[2,2]"));
    p.name(table, "table");
    p.name(rate, "rate");
    p.output_must_alias(table);
    p.sequence("layer", |p| {
        let (bias, flipped) = (p.temporary("f32[2]"), p.transposed(weights));
        p.fill(bias, rate);
        p.matmul_with(weights, flipped, product, MatmulOptions::default().bias(bias));
    });
    p.repeat(count, |p, i| {
        p.sliced((table.row(7 - i), table.slice((position, count * 2 - 1), [1, 2])), |p, (to, from)| {
            // SAFETY: `add` touches the first element of each.
            unsafe { p.launch(&add, Grid::new(1, 1), (to, from, i)) };
        });
    });
    p.repeat_while(more, |p| p.fill(more, false));
    p.branch(position, 3, |p, arm| match arm {
        0 => p.copy(weights, product),
        // SAFETY: the program is never run with a function of this name.
        1 => unsafe { p.custom_call("norm", [(product, Access::ReadWrite)], b"l2") },
        _ => {
            let fields = Struct::new().reads(weights).value(-3i16).bytes([1, 2]).value(4usize);
            let grid = Grid::new((count.div_ceil(2), 2), [8, 4]).shared_memory(64).cooperative();
            // SAFETY: `job` does nothing.
            unsafe { p.launch(&job, grid, (fields, None, rate)) };
        }
    });
    p.build().unwrap()
}
