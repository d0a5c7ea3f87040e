//! The variables of modules, which are allocations that a kernel need not declare.

use greenroom_model::backend::{Access, Action, Heap, Image, Region};
use greenroom_model::{ErrorKind, Result};
use greenroom_sim::{FindingKind, SimOptions};

use crate::rig::*;
use crate::sharing::*;

/// The kernels, with no operand that would order them.
fn without_operands(rig: &Rig) -> Result<Sharing<'_>> {
    Ok(Sharing { a: Region::default(), b: Region::default(), ..Sharing::load(rig)? })
}

#[test]
fn each_module_has_its_own_which_copies_read_and_write() -> Result<()> {
    let rig = Rig::new(SimOptions::default());
    let (it, other) = (Sharing::load(&rig)?, Sharing::load(&rig)?);
    let [total, stride] = ["total", "stride"].map(|name| rig.device.find_variable(it.module, name).unwrap());
    assert_eq!((total.len, it.read(total)?, it.read(stride)?), (4, [5], [3]));
    rig.submit(rig.a, copy(rig.upload("ten", &[10])?, stride))?;
    it.launch(rig.a, "advance_total", 1, 0)?;
    assert_eq!((it.read(total)?, it.read(rig.device.find_variable(other.module, "total")?)?), ([15], [5]));

    // Another module's kernel may be given one.
    Sharing { a: total, ..other }.launch(rig.a, "count", 1, 2)?;
    assert_eq!(it.read(total)?, [17]);
    assert_eq!(rig.device.find_variable(it.module, "store").unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
fn they_are_no_leak_of_their_own() -> Result<()> {
    let rig = Rig::new(SimOptions::default());
    let before = rig.simulator.leaks().unwrap().notes.len();
    let module = rig.device.load_module(Image::Ptx(PTX))?;
    assert_eq!(rig.simulator.leaks().unwrap().notes.len(), before + 1);
    checked!(rig.device.unload_module(module));
    assert_eq!(rig.simulator.leaks().unwrap().notes.len(), before);
    Ok(())
}

#[test]
fn they_live_as_long_as_their_module() {
    for kind in [FindingKind::FreeWhileInUse, FindingKind::UseAfterFree, FindingKind::InvalidOperation] {
        let finding = twins(|rig, buggy| {
            let it = Sharing::load(rig)?;
            let total = rig.device.find_variable(it.module, "total")?;
            rig.submit(rig.a, fill(total, 1))?;
            if !buggy || kind != FindingKind::FreeWhileInUse {
                rig.finish(rig.a)?;
            }
            if buggy && kind == FindingKind::InvalidOperation {
                checked!(rig.device.free(Heap::Device, total.address));
            }
            checked!(rig.device.unload_module(it.module));
            rig.submit(rig.a, fill(if buggy { total } else { it.a }, 1))
        });
        assert_eq!(finding.kind, kind);
    }
}

#[test]
fn launches_that_share_only_a_variable_race_unless_both_read() {
    let finding = twins(|rig, buggy| {
        let it = Sharing::load(rig)?;
        it.launch(rig.a, "read_total", 1, 0)?;
        it.launch(rig.b, if buggy { "advance_total" } else { "read_total" }, 1, 1)
    });
    assert_eq!((finding.kind, finding.buffer.unwrap().name), (FindingKind::Race, Some("total".into())));
}

#[test]
fn a_copy_races_with_a_kernel_that_never_declared_the_variable() {
    let finding = twins(|rig, buggy| {
        let it = Sharing::load(rig)?;
        it.launch(rig.a, "advance_total", 1, 0)?;
        rig.submit(
            if buggy { rig.b } else { rig.a },
            copy(rig.upload("ten", &[10])?, rig.device.find_variable(it.module, "stride")?),
        )?;
        it.launch(rig.a, "advance_total", 1, 0)
    });
    assert_eq!((finding.kind, finding.buffer.unwrap().name), (FindingKind::Race, Some("stride".into())));
}

#[test]
fn nodes_that_share_only_a_variable_need_an_edge() {
    let finding = twins(|rig, buggy| {
        let it = without_operands(rig)?;
        let advance =
            |after: &[u32]| it.command("advance_total", [1, 1], 0).map(|it| node("advance", it, 0, after));
        let aside = node("aside", fill(rig.buffer("aside", 4), 0), 0, &[0]);
        let nodes = [advance(&[])?, aside, advance(&[0])?, advance(if buggy { &[1] } else { &[1, 2] })?];
        let graph = checked!(rig.device.build_graph(&nodes))?;
        (0..2).try_for_each(|_| rig.launch(graph))?;
        assert_eq!(it.read(rig.device.find_variable(it.module, "total")?)?, [5 + 6 * 3]);
        Ok(())
    });
    assert!(finding.kind == FindingKind::Race && finding.message.contains("two nodes"), "{finding}");
}

#[test]
fn a_loop_orders_its_iterations_but_not_what_is_beside_it() {
    let finding = twins(|rig, buggy| {
        let (it, left) = (without_operands(rig)?, rig.upload("left", &[3])?);
        let advance = |body, after: &[u32]| {
            it.command("advance_total", [1, 1], 0).map(|it| node("advance", it, body, after))
        };
        let repeat = command(Action::While { body: 1 }, &[(part(left, 0, 1), Access::Read)]);
        let nodes = [
            node("loop", repeat, 0, &[]),
            advance(1, &[])?,
            advance(1, &[1])?,
            node("count", Sharing { a: left, ..it }.command("count", [1, 1], -1)?, 1, &[]),
            advance(0, if buggy { &[] } else { &[0] })?,
        ];
        rig.launch(checked!(rig.device.build_graph(&nodes))?)?;
        assert_eq!(it.read(rig.device.find_variable(it.module, "total")?)?, [5 + 7 * 3]);
        Ok(())
    });
    assert_eq!(finding.kind, FindingKind::Race);
}

#[test]
fn branches_of_a_graph_can_signal_each_other() {
    let finding = twins(|rig, buggy| {
        let (it, b) = (without_operands(rig)?, rig.buffer("result", 4));
        let nodes = [
            node("await", Sharing { b, ..it }.command("await_total", [1, 1], (!buggy).into())?, 0, &[]),
            node("publish", it.command("publish_total", [1, 1], 9)?, 0, &[]),
        ];
        rig.launch(checked!(rig.device.build_graph(&nodes))?)?;
        assert_eq!((it.read(b)?, warnings(rig)), ([9], vec![FindingKind::ConcurrentKernels]));
        Ok(())
    });
    assert_eq!(finding.kind, FindingKind::Race);
}
