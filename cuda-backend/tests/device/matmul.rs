//! cuBLASLt against exact products of small integers.

use std::sync::Mutex;

use greenroom_model::ElementType::{self, BF16, F16, F32, F64};
use greenroom_model::backend::*;
use greenroom_model::{DeviceCall, bf16, f16};

use crate::control_flow::steered;
use crate::graphs::{custom, write_seven};
use crate::rig::*;

fn encode(element: ElementType, values: &[f64]) -> Vec<u8> {
    let bytes = |&value: &f64| match element {
        F16 => f16::from_f64(value).to_le_bytes().to_vec(),
        BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
        F32 => (value as f32).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    values.iter().flat_map(bytes).collect()
}

/// The command for a product on fresh operands, its output's address, and the bytes due there.
fn problem(rig: &Rig, it: &Matmul, id: MatmulId, workspace: Operand, seed: usize) -> (Command, u64, Vec<u8>) {
    let values = |count, salt| -> Vec<f64> {
        (0..count).map(|i: usize| (((i + seed) * (i / 3 + salt) + i / 7) % 5) as f64 - 2.0).collect()
    };
    let (lhs, rhs, bias) =
        (values(it.batch * it.m * it.k, 1), values(it.batch * it.k * it.n, 2), values(it.n, 3));
    let at = |matrix: Matrix, batch, [rows, columns]: [usize; 2], [row, column]: [usize; 2]| {
        let within = if matrix.transposed { column * rows + row } else { row * columns + column };
        within + if matrix.broadcast { 0 } else { batch * rows * columns }
    };
    let element = |index: usize| {
        let (batch, row, column) = (index / (it.m * it.n), index / it.n % it.m, index % it.n);
        let term = |i| {
            lhs[at(it.lhs, batch, [it.m, it.k], [row, i])] * rhs[at(it.rhs, batch, [it.k, it.n], [i, column])]
        };
        (0..it.k).map(term).sum::<f64>() + if it.bias { bias[column] + 0.0 } else { 0.0 }
    };
    let expected = encode(it.output_type, &(0..it.batch * it.m * it.n).map(element).collect::<Vec<_>>());
    let place = |bytes: Vec<u8>| {
        operand(
            rig.upload(&[vec![0; it.alignment], bytes.clone()].concat()) + it.alignment as u64,
            bytes.len(),
        )
    };
    let out = place(vec![0xff; expected.len()]);
    let bias = if it.bias { place(encode(it.output_type, &bias)) } else { operand(0, 0) };
    let operands =
        [place(encode(it.input_type, &lhs)), place(encode(it.input_type, &rhs)), out, bias, workspace];
    (Command::new(Action::Matmul(id), operands), out.region.address, expected)
}

#[test]
fn products_are_exact_plainly_and_in_patched_graph_bodies() {
    let Some(rig) = Rig::new() else { return };
    let room = rig.device.description().capabilities.matmul_workspace_bytes;
    let workspace = operand(rig.device.allocate(Heap::Device, room).unwrap(), room);
    let (arm, mut failures) = (rig.upload(&[0]), Vec::new());
    for (input_type, output_type) in
        [(F32, F32), (F64, F64), (F16, F16), (BF16, BF16), (F16, F32), (BF16, F32)]
    {
        for (variant, (batch, m, n, k)) in (0..16).zip(
            [(1, 3, 5, 7), (3, 16, 32, 24), (1, 1, 64, 512), (2, 9, 1, 4), (1, 64, 128, 64)]
                .into_iter()
                .cycle(),
        ) {
            let bit = |index: u32| variant >> index & 1 == 1;
            let mut it = Matmul::new(input_type, m, n, k);
            (it.output_type, it.batch, it.bias) = (output_type, batch, bit(2));
            it.lhs = Matrix { transposed: bit(0), broadcast: false };
            it.rhs = Matrix { transposed: bit(1), broadcast: bit(0) };
            // The test's small integers are exact in tf32 too.
            it.tf32 = bit(1);
            it.alignment = if bit(3) { 256 } else { output_type.host_bytes() };
            let id = match rig.device.prepare_matmul(&it) {
                Ok(id) => id,
                Err(error) => {
                    failures.push(format!("{it:?}: {error}"));
                    continue;
                }
            };
            let mut graph = None;
            for seed in 0..3 {
                let (command, out, expected) = problem(&rig, &it, id, workspace, seed);
                let nodes =
                    [node(steered(Action::Branch { arms: 1..2 }, arm), 0, &[]), node(command, 1, &[])];
                match seed {
                    0 => rig.submit(&nodes[1].command),
                    _ => rig.relaunch(
                        *graph.get_or_insert_with(|| own!(rig.device.build_graph(&nodes)).unwrap()),
                        &nodes,
                    ),
                }
                if rig.read::<u8>(out, expected.len()) != expected {
                    failures.push(format!("{it:?}: wrong in run {seed}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Destroying a library handle would synchronize the context, which ends every capture and can crash the driver.
#[test]
fn the_end_of_another_device_leaves_a_capture_alone() {
    let (Some(rig), Some(other)) = (Rig::new(), Rig::new()) else { return };
    let mut it = Matmul::new(F32, 8, 8, 8);
    it.alignment = 256;
    other.device.prepare_matmul(&it).unwrap();
    let (other, value) = (Mutex::new(Some(other)), rig.upload(&[0]));
    let disturbed = move |call: &DeviceCall<'_>| {
        let other = other.lock().unwrap().take().expect("the capture was broken, and is being tried again");
        std::thread::spawn(|| drop(other)).join().unwrap();
        write_seven(call)
    };
    rig.launch(own!(rig.device.build_graph(&chain([custom(value, disturbed)]))).unwrap());
    assert_eq!(rig.read::<i32>(value, 1), [7]);
}
