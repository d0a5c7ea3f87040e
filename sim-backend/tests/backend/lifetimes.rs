//! Bounds, frees and leaks.

use greenroom_model::ErrorKind;
use greenroom_model::backend::{ALIGNMENT, Backend, Heap};
use greenroom_sim::{FindingKind, SimOptions};
use insta::assert_snapshot;

use crate::rig::*;

#[test]
fn use_after_free() {
    assert_snapshot!(twins(|rig, buggy| {
        let old = rig.buffer("old", 16);
        rig.free(old);
        let new = rig.buffer("new", 16);
        rig.submit(rig.a, fill(if buggy { old } else { new }, 1))
    }));
}

#[test]
fn free_while_in_use() {
    assert_snapshot!(twins(|rig, buggy| {
        let x = rig.buffer("x", 16);
        rig.submit(rig.a, fill(x, 1))?;
        rig.finish(if buggy { rig.b } else { rig.a })?;
        rig.free(x);
        Ok(())
    }));
}

#[test]
fn double_free() {
    assert_snapshot!(twins(|rig, buggy| {
        let (x, y) = (rig.buffer("x", 16), rig.buffer("y", 16));
        rig.free(x);
        rig.free(if buggy { x } else { y });
        Ok(())
    }));
}

#[test]
fn out_of_bounds() {
    assert_snapshot!(twins(|rig, buggy| {
        let x = rig.buffer("x", 16);
        rig.submit(rig.a, fill(part(x, 8, 8 + usize::from(buggy)), 1))
    }));
}

#[test]
fn a_queue_outlives_its_work_and_its_users() {
    let finding = twins(|rig, buggy| {
        let c = rig.device.create_queue("c", 0)?;
        rig.submit(c, fill(rig.buffer("x", 4), 1))?;
        if !buggy {
            rig.device.synchronize(c)?;
        }
        checked!(rig.device.destroy_queue(c));
        Ok(())
    });
    assert_eq!(finding.kind, FindingKind::FreeWhileInUse);

    let finding = twins(|rig, buggy| {
        let old = rig.device.create_queue("old", 0)?;
        checked!(rig.device.destroy_queue(old));
        let new = rig.device.create_queue("new", 0)?;
        rig.finish(if buggy { old } else { new })
    });
    assert_eq!(finding.kind, FindingKind::UseAfterFree);
}

#[test]
fn leaks_are_listed_until_released() {
    let rig = Rig::new(SimOptions::default());
    let (x, staging) = (rig.buffer("x", 16), rig.allocate(Heap::PinnedHost, 8));
    let graph = checked!(rig.device.build_graph(&[node("zero", fill(x, 0), 0, &[])])).unwrap();
    checked!(rig.device.destroy_queue(rig.b));
    assert_snapshot!(rig.simulator.leaks().unwrap());
    assert_eq!(rig.simulator.finish().unwrap_err().kind(), ErrorKind::Finding);

    checked!(rig.device.destroy_graph(graph));
    checked!(rig.device.free(Heap::PinnedHost, staging.address));
    rig.free(x);
    checked!(rig.device.destroy_queue(rig.a));
    rig.simulator.finish().unwrap();
}

#[test]
fn a_finding_stops_one_device_which_can_still_be_cleared() {
    let mut options = SimOptions::default();
    options.devices = 2;
    let rig = Rig::new(options);
    let x = rig.buffer("x", 16);
    rig.submit(rig.a, fill(x, 1)).unwrap();
    let error = rig.submit(rig.b, fill(x, 2)).unwrap_err();
    assert_eq!(rig.device.synchronize(rig.a), Err(error));
    rig.free(x);
    checked!(rig.device.destroy_queue(rig.a));
    checked!(rig.device.destroy_queue(rig.b));
    assert_eq!((rig.simulator.findings().len(), rig.simulator.leaks()), (1, None));

    let other = rig.simulator.devices().remove(1);
    assert_eq!(other.completed(other.create_queue("q", 0).unwrap()), Ok(0));
}

#[test]
fn memory_is_limited_and_comes_back() {
    let mut options = SimOptions::default();
    options.memory_bytes = 1000;
    let rig = Rig::new(options);
    let x = rig.buffer("x", 600);
    for (heap, bytes) in [(Heap::Device, 401), (Heap::Device, usize::MAX), (Heap::PinnedHost, usize::MAX)] {
        assert_eq!(rig.device.allocate(heap, bytes).unwrap_err().kind(), ErrorKind::ResourceExhausted);
    }
    rig.free(x);
    let y = rig.buffer("y", 1000);
    assert!(y.address > x.address + 600 && y.address.is_multiple_of(ALIGNMENT as u64));
}

#[test]
#[cfg(target_pointer_width = "64")]
fn offsets_beyond_four_gibibytes_do_not_wrap() {
    let rig = Rig::new(SimOptions::default());
    let x = rig.buffer("x", (4 << 30) + 64);
    rig.submit(rig.a, fill(part(x, 0, 4), 1)).unwrap();
    rig.submit(rig.a, fill(part(x, 4 << 30, 4), 2)).unwrap();
    rig.submit(rig.a, copy(part(x, 4 << 30, 4), part(x, 4, 4))).unwrap();
    assert_eq!(rig.download::<u8>(part(x, 0, 10)).unwrap(), [1, 1, 1, 1, 2, 2, 2, 2, 0, 0]);
}
