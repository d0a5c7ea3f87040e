//! Memory that nothing wrote: pinned memory, and what a launch leaves of its outputs.

use greenroom_model::Result;
use greenroom_model::backend::{Access, Heap, Operand, Region};
use greenroom_sim::FindingKind;
use insta::assert_snapshot;

use crate::rig::*;
use crate::sharing::*;

fn write(pinned: Region, bytes: &[u8]) {
    assert!(bytes.len() <= pinned.len);
    // SAFETY: the memory is pinned, large enough and idle.
    unsafe { (pinned.address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
}

#[test]
fn pinned_memory_starts_uninitialised() {
    for (len, is_copied) in [(64, false), (64, true), (1 << 20, false)] {
        let finding = twins(|rig, buggy| {
            let (it, pinned) = (Sharing::load(rig)?, rig.allocate(Heap::PinnedHost, len));
            if len > 64 {
                rig.device.note_new_buffer(None, pinned, origin());
            }
            write(pinned, &[0; 32][..if buggy { 28 } else { 32 }]);
            rig.submit(rig.a, copy(part(pinned, 0, 64), part(it.a, 0, 64)))?;
            Sharing { a: if is_copied { it.a } else { pinned }, ..it }.launch(rig.a, "load", 8, 0)?;
            assert_eq!(it.read(it.b)?, [1; 8]);
            Ok(())
        });
        assert_eq!(finding.kind, FindingKind::Uninitialised);
    }
}

#[test]
fn whatever_value_the_host_writes_counts() -> Result<()> {
    let rig = Rig::new(quiet(0));
    let it = Sharing::load(&rig)?;
    for byte in 0..=255 {
        let a = rig.allocate(Heap::PinnedHost, 16);
        write(part(a, 4, 4), &[byte; 4]);
        Sharing { a, ..it }.launch(rig.a, "load", 1, 1)?;
        assert_eq!(it.read(it.b)?, [i32::from_le_bytes([byte; 4]).wrapping_add(1)]);
    }
    Ok(())
}

#[test]
fn a_kernel_writes_pinned_memory_at_any_address() -> Result<()> {
    let rig = Rig::new(quiet(0));
    let it = Sharing::load(&rig)?;
    for len in [8, 8 << 20] {
        let a = rig.allocate(Heap::PinnedHost, len);
        write(a, &[7; 8]);
        Sharing { a, ..it }.launch(rig.a, "store", 1, 1)?;
        rig.finish(rig.a)?;
        // SAFETY: the memory is aligned, large enough and idle.
        assert_eq!(unsafe { *(a.address as *const [u32; 2]) }, [0x0707_0707, 1]);
    }
    Ok(())
}

/// Stores the first `count` of an output's eight numbers.
fn store(rig: &Rig, a: Region, count: u32) -> Result<()> {
    let mut launch = Sharing { a, ..Sharing::load(rig)? }.command("store", [1, count], 0)?;
    launch.operands[0].access = Access::Write;
    rig.submit(rig.a, launch)
}

#[test]
fn an_output_that_reaches_the_host_partly_unwritten_draws_a_warning() -> Result<()> {
    let rig = Rig::new(quiet(0));
    let (out, moved) = (rig.buffer("out", 32), rig.buffer("moved", 32));
    store(&rig, out, 6)?;
    rig.submit(rig.a, copy(out, moved))?;
    assert_eq!((rig.download(part(moved, 0, 24))?, warnings(&rig)), (vec![1; 6], vec![]));
    rig.download::<i32>(moved)?;
    assert_eq!(warnings(&rig), [FindingKind::Unwritten]);
    assert_snapshot!(rig.simulator.warnings()[0]);
    Ok(())
}

#[test]
fn no_warning_is_left_once_the_rest_is_written_or_the_buffer_is_replaced() -> Result<()> {
    let rig = Rig::new(quiet(0));
    let (filled, replaced) = (rig.buffer("filled", 32), rig.buffer("replaced", 32));
    [filled, replaced].into_iter().try_for_each(|out| store(&rig, out, 6))?;
    rig.submit(rig.a, fill(part(filled, 24, 8), 0))?;
    rig.device.note_new_buffer(Some(rig.a), replaced, origin());
    [filled, replaced].into_iter().try_for_each(|out| rig.download::<i32>(out).map(drop))?;
    assert_eq!(warnings(&rig), []);
    Ok(())
}

#[test]
fn a_pinned_output_draws_it_when_the_host_reads() -> Result<()> {
    for count in [7, 8] {
        let rig = Rig::new(quiet(0));
        let out = rig.allocate(Heap::PinnedHost, 32);
        store(&rig, out, count)?;
        rig.finish(rig.a)?;
        rig.device.note_host_access(Operand::new(out, Access::Read, 0), origin());
        assert_eq!(warnings(&rig), Vec::from_iter((count < 8).then_some(FindingKind::Unwritten)));
    }
    Ok(())
}
