//! Each kind of node, built and then patched.

use std::sync::atomic::{AtomicBool, Ordering};

use greenroom_cuda::cudarc::driver::{CudaContext, sys};
use greenroom_model::backend::*;
use greenroom_model::{CustomCall, DeviceCall, Error, Result};

use crate::rig::*;

/// Runs the command for each input plainly, in a new graph and in a patched one.
fn each_way(rig: &Rig, mut case: impl FnMut(&mut dyn FnMut(Command))) {
    case(&mut |command| rig.submit(&command));
    let mut graph = None;
    for _ in 0..2 {
        case(&mut |command| match graph {
            Some(graph) => rig.relaunch(graph, &chain([command])),
            None => rig.launch(*graph.insert(own!(rig.device.build_graph(&chain([command]))).unwrap())),
        });
    }
}

#[test]
fn copies_move_exactly_their_bytes_at_every_alignment() {
    let Some(rig) = Rig::new() else { return };
    for len in [1, 15, 16, 35, 4099, 1 << 20] {
        let source: Vec<u8> = (0..len + 32).map(|index| (index % 251) as u8 + 1).collect();
        let from = rig.upload(&source);
        each_way(&rig, |run| {
            for (skip, start) in [(0, 0), (16, 4), (1, 17), (8, 2)] {
                let mut expected = vec![0u8; len + 32];
                let to = rig.upload(&expected);
                run(Command::copy(from + skip as u64, to + start as u64, len));
                expected[start..][..len].copy_from_slice(&source[skip..][..len]);
                assert!(rig.read::<u8>(to, len + 32) == expected, "{len} bytes from {skip} to {start}");
            }
        });
    }
}

#[test]
fn fills_write_exactly_their_bytes_at_every_alignment() {
    let Some(rig) = Rig::new() else { return };
    for (width, count) in [(1, 1), (1, 16), (1, 4099), (2, 7), (2, 1001), (4, 1), (4, 70_001)] {
        each_way(&rig, |run| {
            for start in [0, width, 3 * width, 16] {
                let len = width * count;
                let mut expected = vec![0u8; len + 48];
                let to = rig.upload(&expected);
                run(Command::fill(Region { address: to + start as u64, len }, 0x0403_0201, width as u8));
                expected[start..][..len].copy_from_slice(&[1, 2, 3, 4][..width].repeat(count));
                assert!(rig.read::<u8>(to, len + 48) == expected, "{count} of {width} bytes at {start}");
            }
        });
    }
}

#[test]
fn copies_and_fills_reach_past_four_gibibytes() {
    let Some(rig) = Rig::new() else { return };
    let len = (4 << 30) + 20;
    if rig.device.description().memory_bytes < 4 * len {
        return eprintln!("skipped: too little device memory");
    }
    let [from, to] = [(); 2].map(|()| rig.device.allocate(Heap::Device, len).unwrap());
    let nodes = chain([Command::fill(Region { address: from, len }, 7, 4), Command::copy(from, to, len)]);
    rig.launch(own!(rig.device.build_graph(&nodes)).unwrap());
    assert_eq!(rig.read::<i32>(to + len as u64 - 40, 10), [7; 10]);
}

#[test]
fn an_empty_grid_runs_nothing() {
    let Some(rig) = Rig::new() else { return };
    each_way(&rig, |run| {
        let values = rig.upload(&[0; 4]);
        [0, 3, 0, 0, 1].into_iter().for_each(|count| run(rig.add(values, count, 1)));
        assert_eq!(rig.read::<i32>(values, 4), [2, 1, 1, 0]);
    });
}

#[test]
fn cooperative_blocks_meet() {
    let Some(rig) = Rig::new() else { return };
    each_way(&rig, |run| {
        let blocks = rig.device.description().core_count;
        let counts = rig.upload(&vec![0; blocks as usize + 1]);
        run(rig.kernel("meet", cooperative(config(blocks, 64, &[counts]))));
        assert_eq!(rig.read::<u32>(counts, blocks as usize + 1), vec![blocks; blocks as usize + 1]);
    });
}

#[test]
fn shared_memory_goes_beyond_48_kibibytes() {
    let Some(rig) = Rig::new() else { return };
    each_way(&rig, |run| {
        let sum = rig.upload(&[0]);
        let large = rig.kernel("sum_shared", with_shared(64_000, config(1, 128, &[sum, 16_000])));
        // A smaller use of the same kernel must not take the grant back.
        rig.kernel("sum_shared", with_shared(4, config(1, 1, &[sum, 1])));
        run(large);
        assert_eq!(rig.read::<i32>(sum, 1), [16_000 * 15_999 / 2]);
    });
}

#[test]
fn an_update_leaves_launches_in_flight_alone() {
    let Some(rig) = Rig::new() else { return };
    let (values, copies) = (rig.upload(&[0; 20]), rig.upload(&[0; 20]));
    let step = |i| chain([rig.add(values + 4 * i, 1, i), Command::copy(values + 4 * i, copies + 4 * i, 4)]);
    let steps: Vec<_> = (0..20).map(step).collect();
    let graph = own!(rig.device.build_graph(&steps[0])).unwrap();
    let gate = rig.gate();
    steps.iter().for_each(|nodes| rig.relaunch(graph, nodes));
    drop(gate);
    assert_eq!(rig.read::<i32>(copies, 20), Vec::from_iter(0..20));
}

#[test]
fn a_kernel_whose_arguments_go_back_and_forth_runs_with_those_of_each_launch() {
    let Some(rig) = Rig::new() else { return };
    // The number of elements, and the first of them.
    let (empty, a, b, c) = ((0, 0), (1, 0), (1, 1), (2, 2));
    for first in [a, empty] {
        let launches = [first, a, b, a, b, a, b, empty, a, b, a, c, a, c, b, c, empty, empty, c, b, b, a];
        let (values, mut expected) = (rig.upload(&[0; 4]), [0; 4]);
        let steps = launches.map(|(count, start)| {
            (start..start + count).for_each(|index| expected[index as usize] += 1);
            chain([rig.add(values + 4 * u64::from(start), count, 1)])
        });
        let graph = own!(rig.device.build_graph(&steps[0])).unwrap();
        let gate = rig.gate();
        steps.iter().for_each(|nodes| rig.relaunch(graph, nodes));
        drop(gate);
        assert_eq!(rig.read::<i32>(values, 4), expected);
    }
}

pub fn custom(
    address: u64,
    function: impl Fn(&DeviceCall<'_>) -> Result<()> + Send + Sync + 'static,
) -> Command {
    let call = CustomCall::new("library").on_device(function);
    let action = Action::Custom { call, shapes: [].into(), attributes: [].into() };
    Command::new(action, [operand(address, 4)])
}

pub fn write_seven(call: &DeviceCall<'_>) -> Result<()> {
    // SAFETY: the operand holds one integer.
    let status = unsafe { sys::cuMemsetD32Async(call.operands[0].region.address, 7, 1, call.stream.0 as _) };
    status.result().map_err(|error| Error::invalid(error.to_string()))
}

#[test]
fn custom_calls_are_captured_again_for_new_addresses() {
    let Some(rig) = Rig::new() else { return };
    each_way(&rig, |run| {
        let value = rig.upload(&[0]);
        run(custom(value, write_seven));
        assert_eq!(rig.read::<i32>(value, 1), [7]);
    });
    each_way(&rig, |run| run(custom(0, |_| Ok(()))));
}

#[test]
fn a_call_that_fails_or_changes_shape_leaves_the_device_usable() {
    let Some(rig) = Rig::new() else { return };
    let value = rig.upload(&[0]);
    let failure = own!(rig.device.build_graph(&chain([custom(value, |_| Err(Error::invalid("no luck")))])));
    assert!(failure.unwrap_err().message().contains("no luck"));
    let waits = |call: &DeviceCall<'_>| {
        // SAFETY: the stream is live.
        write_seven(call).map(|()| _ = unsafe { sys::cuStreamSynchronize(call.stream.0 as _) })
    };
    let failure = own!(rig.device.build_graph(&chain([custom(value, waits)])));
    assert!(failure.unwrap_err().message().contains("never_captured"));

    let graph = own!(rig.device.build_graph(&chain([custom(value, write_seven)]))).unwrap();
    let twice = chain([custom(value, |call| write_seven(call).and(write_seven(call)))]);
    assert_eq!(own!(rig.device.update_graph(graph, &twice, &[0])).unwrap(), Update::NeedsRebuild);
    rig.launch(own!(rig.device.build_graph(&twice)).unwrap());
    assert_eq!(rig.read::<i32>(value, 1), [7]);
}

#[test]
fn only_a_synchronize_of_the_context_interrupts_a_capture_and_the_error_says_so() {
    let Some(rig) = Rig::new() else { return };
    let (value, device, done) = (rig.upload(&[0]), rig.device.clone(), AtomicBool::new(false));
    let disturbed = move |call: &DeviceCall<'_>| {
        let disturb = || {
            let stream = CudaContext::new(0).unwrap().default_stream();
            assert_eq!(stream.clone_dtoh(&stream.clone_htod(&[1]).unwrap()).unwrap(), [1]);
            for heap in [Heap::Device, Heap::PinnedHost] {
                // SAFETY: the memory was never used.
                unsafe { device.free(heap, device.allocate(heap, 4 << 20).unwrap()) };
            }
            if !done.swap(true, Ordering::SeqCst) {
                let _ = stream.context().synchronize();
            }
        };
        std::thread::scope(|scope| scope.spawn(disturb).join()).unwrap();
        write_seven(call)
    };
    let nodes = chain([custom(value, disturbed)]);
    let error = own!(rig.device.build_graph(&nodes)).unwrap_err();
    assert!(error.find_cause::<greenroom_model::backend::CaptureInterrupted>().is_some(), "{error:?}");
    rig.launch(own!(rig.device.build_graph(&nodes)).unwrap());
    assert_eq!(rig.read::<i32>(value, 1), [7]);
}
