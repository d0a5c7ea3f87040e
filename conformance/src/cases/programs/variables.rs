//! Rules V1 to V7: a module's variables.

use greenroom::Param::{In, InOut, Out, Scalar};
use greenroom::program::Strategy;
use greenroom::{Arg, Array, Buffer, Builder, Device, Executable, Grid, Module, Param, Program, Result};

use super::tools::{Modes, as_cubin, build, reloaded};
use crate::harness::{Rig, in_threads, injected, is_pending};
use crate::kernels::{read, vector};

cases![
    v1_programs_share_their_module_s_variables,
    v1_threads_that_load_at_once_share_them,
    v1_each_device_and_each_module_has_its_own,
    v1_a_stored_program_starts_afresh,
    v2_they_outlast_programs_and_the_cache,
    v2_a_dropped_module_lets_its_work_finish,
    v3_a_rewritten_kernel_shares_them,
    v3_loops_on_the_device_share_them,
    v3_a_rewritten_kernel_reads_the_same_constants,
    v3_pointers_to_variables_hold,
    v3_pointers_to_constants_hold,
    v3_pointers_to_functions_hold,
    v4_the_host_reads_and_writes_them,
    v4_a_cubin_s_variables_have_their_names,
    v4_bad_names_and_sizes_are_refused,
    v5_steps_that_share_only_a_variable_keep_their_order,
    v5_queues_and_the_host_keep_their_order,
    v5_parked_work_keeps_its_place,
    v6_readers_do_not_wait_for_each_other,
    v6_an_address_that_escapes_is_a_write,
    v6_a_cubin_writes_every_variable,
    v7_a_skipped_run_leaves_them_as_they_were,
];

const PTX: &str = include_str!("variables.ptx");

/// A new module, whose variables have their initial values.
fn module() -> Result<Module> {
    Module::from_ptx(PTX)
}

fn launch(p: &mut Builder, module: &Module, name: &str, arrays: &[(Array, Param)]) -> Result<()> {
    let kernel = module.kernel(name, arrays.iter().map(|&(_, param)| param))?;
    // SAFETY: each kernel touches the first element of each array.
    unsafe { p.launch(&kernel, Grid::new(1, 1), Vec::from_iter(arrays.iter().map(|&(array, _)| array))) };
    Ok(())
}

/// Adds an output that a kernel writes, some milliseconds late on a GPU.
fn launch_slow(p: &mut Builder, rig: &Rig, module: &Module, name: &str) -> Result<()> {
    let (x, cycles) = (p.new_output(vector(1)), if rig.is_slow() { 20i64 } else { 10_000_000 });
    // SAFETY: it writes one element.
    unsafe { p.launch(&module.kernel(name, [Out, Scalar])?, Grid::new(1, 1), (x, cycles)) };
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Offset {
    Fixed,
    /// Which has the kernel rewritten, if it can be.
    OnDevice,
}

/// `x -> [x, kernel(x)]`
fn program(module: &Module, name: &str, offset: Offset) -> Result<Program> {
    build(|p| {
        let (x, pair, at) = (p.scalar::<i32>(), p.new_output(vector(2)), p.temporary("i32[]"));
        p.fill(pair, x);
        p.fill(at, 1);
        let mut launched = Ok(());
        let second = if offset == Offset::Fixed { pair.row(1) } else { pair.row(at) };
        p.sliced(second, |p, second| launched = launch(p, module, name, &[(second, InOut)]));
        launched
    })
}

fn load(rig: &Rig, module: &Module, name: &str, offset: Offset) -> Result<Executable> {
    rig.client.load(program(module, name, offset)?)
}

/// Loads a kernel at a device offset, and checks that it is rewritten wherever the backend allows.
fn load_rewritten(rig: &Rig, module: &Module, name: &str) -> Result<Executable> {
    let loaded = load(rig, module, name, Offset::OnDevice)?;
    assert_eq!(is_rewritten(&rig.device, &loaded)?, rig.capabilities().variables, "{name}");
    Ok(loaded)
}

fn is_rewritten(device: &Device, executable: &Executable) -> Result<bool> {
    Ok(executable.lowering(device)?.decisions.iter().any(|it| it.strategy == Strategy::OffsetInKernel))
}

fn last(outputs: &[Buffer]) -> Result<i32> {
    Ok(*read(outputs.last().expect("it has an output"))?.last().expect("that is not empty"))
}

fn apply_on(device: &Device, executable: &Executable, x: i32) -> Result<i32> {
    last(&executable.call((x,)).on(device).run()?.outputs)
}

fn apply(executable: &Executable, x: i32) -> Result<i32> {
    last(&executable.execute::<1>((x,))?)
}

fn v1_programs_share_their_module_s_variables(rig: &Rig) -> Result<()> {
    let module = module()?;
    let next = load(rig, &module, "next", Offset::Fixed)?;
    assert_eq!([apply(&next, 0)?, apply(&next, 0)?], [11, 12]);
    assert_eq!(apply(&load(rig, &module.clone(), "peek", Offset::Fixed)?, 0)?, 12);
    Ok(())
}

fn v1_threads_that_load_at_once_share_them(rig: &Rig) -> Result<()> {
    let module = module()?;
    in_threads(4, |thread| {
        let next = load(rig, &module, "next", [Offset::Fixed, Offset::OnDevice][thread % 2])?;
        apply(&next, 0).map(drop)
    })?;
    assert_eq!(apply(&load(rig, &module, "peek", Offset::Fixed)?, 0)?, 14);
    Ok(())
}

fn v1_each_device_and_each_module_has_its_own(rig: &Rig) -> Result<()> {
    let (module, twin) = (module()?, module()?);
    assert_eq!(module, twin);
    let both = rig.load("both", |p| {
        let [first, second] = [(); 2].map(|()| p.new_output(vector(1)));
        launch(p, &module, "next", &[(first, Out)])?;
        launch(p, &twin, "peek", &[(second, Out)])
    })?;
    let [first, second] = both.execute(())?;
    assert_eq!((read(&first)?, read(&second)?), (vec![11], vec![10]));

    let next = load_rewritten(rig, &module, "next")?;
    assert_eq!(apply_on(&rig.client.device(1)?, &next, 0)?, 11);
    assert_eq!(apply_on(&rig.device, &next, 0)?, 12);
    assert_eq!(apply(&load_rewritten(rig, &twin, "next")?, 0)?, 11);
    assert_eq!(apply(&load_rewritten(&rig.with_options(|_| {})?, &module, "next")?, 0)?, 11);
    Ok(())
}

fn v1_a_stored_program_starts_afresh(rig: &Rig) -> Result<()> {
    let next = load(rig, &module()?, "next", Offset::Fixed)?;
    assert_eq!(apply(&next, 0)?, 11);
    let stored = rig.client.load(reloaded(next.program())?)?;
    assert_eq!([apply(&stored, 0)?, apply(&stored, 0)?, apply(&next, 0)?], [11, 12, 12]);
    let [module] = stored.program().modules()[..] else { panic!("it has one module") };
    assert_eq!(apply(&load(rig, module, "next", Offset::Fixed)?, 0)?, 13);
    Ok(())
}

fn v2_they_outlast_programs_and_the_cache(rig: &Rig) -> Result<()> {
    let module = module()?;
    assert_eq!(apply(&load(rig, &module, "next", Offset::Fixed)?, 0)?, 11);
    // More than the cache of unused modules holds.
    for number in 0..20 {
        let text =
            format!(".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k{number}() {{ ret; }}");
        let other = Module::from_ptx(text)?;
        rig.load("other", |p| launch(p, &other, &format!("k{number}"), &[]))?.call(()).run()?.done.wait()?;
    }
    rig.device.release_caches()?;
    assert_eq!(apply(&load(rig, &module, "next", Offset::Fixed)?, 0)?, 12);
    Ok(())
}

fn v2_a_dropped_module_lets_its_work_finish(rig: &Rig) -> Result<()> {
    let (module, (promise, later)) = (module()?, rig.client.promise());
    let outputs = load_rewritten(rig, &module, "next")?.call((0,)).after(&later).run()?.outputs;
    let variable = rig.capabilities().variables.then(|| rig.device.variable(&module, "count")).transpose()?;
    let download = variable.map(|count| count.to_vec::<i32>());
    drop(module);
    promise.succeed();
    assert_eq!(last(&outputs)?, 11);
    download.map_or(Ok(()), |download| download.wait().map(|count| assert_eq!(count, [11])))
}

fn v3_a_rewritten_kernel_shares_them(rig: &Rig) -> Result<()> {
    let module = module()?;
    let (rewritten, plain) =
        (load_rewritten(rig, &module, "next")?, load(rig, &module, "next", Offset::Fixed)?);
    assert_eq!([apply(&rewritten, 0)?, apply(&plain, 0)?, apply(&rewritten, 0)?], [11, 12, 13]);
    assert_eq!(apply(&load_rewritten(rig, &module, "peek")?, 0)?, 13);
    assert_eq!(apply(&load_rewritten(rig, &module, "look_up")?, 2)?, 3 + 3);
    Ok(())
}

fn v3_loops_on_the_device_share_them(rig: &Rig) -> Result<()> {
    let module = module()?;
    let program = build(|p| {
        let (times, more, counts) = (p.temporary("u8[]"), p.temporary("bool[]"), p.new_output(vector(2)));
        let [after_adding, after_draining] = [0, 4].map(|offset| p.view(counts, offset, vector(1)));
        let (add, mut drained) = (module.kernel("add_counter", [Scalar])?, Ok(()));
        p.fill(times, 5u8);
        // SAFETY: it touches only `count`.
        p.repeat(times, |p, counter| unsafe { p.launch(&add, Grid::new(1, 1), (counter,)) });
        launch(p, &module, "peek", &[(after_adding, Out)])?;
        p.fill(more, true);
        p.repeat_while(more, |p| drained = launch(p, &module, "drain", &[(more, Out)]));
        drained.and(launch(p, &module, "next", &[(after_draining, Out)]))
    })?;
    Modes::new(rig)?.each(&program, |mode, device, executable| {
        let run = || read(&executable.call(()).on(device).run()?.outputs[0]);
        // Modes on one client share the count, which any run leaves at 1.
        let first = if mode == "eager" { 1 } else { 10 };
        assert_eq!([run()?, run()?], [[first + 10, 1], [1 + 10, 1]], "{mode}");
        Ok(())
    })
}

fn v3_a_rewritten_kernel_reads_the_same_constants(rig: &Rig) -> Result<()> {
    let module = module()?;
    let (rewritten, plain) =
        (load_rewritten(rig, &module, "weigh")?, load(rig, &module, "weigh", Offset::Fixed)?);
    assert_eq!([apply(&rewritten, 3)?, apply(&plain, 3)?], [508, 508]);
    if rig.capabilities().variables {
        // The graphs and the device's caches have seen the old values by now.
        rig.device.variable(&module, "weights")?.write(&[1, 2, 3, 4])?;
        assert_eq!([apply(&rewritten, 3)?, apply(&plain, 3)?], [104, 104]);
    }
    Ok(())
}

fn v3_pointers_to_variables_hold(rig: &Rig) -> Result<()> {
    let module = module()?;
    let rewritten = load_rewritten(rig, &module, "next_hidden")?;
    let plain = load(rig, &module, "next_hidden", Offset::Fixed)?;
    assert_eq!([apply(&rewritten, 0)?, apply(&plain, 0)?, apply(&rewritten, 0)?], [31, 32, 33]);
    if rig.capabilities().variables {
        let unread = rewritten.execute::<1>((0,))?;
        assert_eq!(rig.device.variable(&module, "hidden")?.to_vec::<i32>().wait()?, [20, 34]);
        assert_eq!(last(&unread)?, 34);
    }
    Ok(())
}

fn v3_pointers_to_constants_hold(rig: &Rig) -> Result<()> {
    let module = module()?;
    let sliced = load(rig, &module, "peek_weight", Offset::OnDevice)?;
    let plain = load(rig, &module, "peek_weight", Offset::Fixed)?;
    assert_eq!([apply(&plain, 0)?, apply(&sliced, 0)?], [7, 7]);
    if rig.capabilities().variables {
        rig.device.variable(&module, "weights")?.write(&[1, 2, 3, 4])?;
        assert_eq!([apply(&plain, 0)?, apply(&sliced, 0)?], [3, 3]);
    }
    Ok(())
}

fn v3_pointers_to_functions_hold(rig: &Rig) -> Result<()> {
    let module = module()?;
    let operate = load(rig, &module, "operate", Offset::OnDevice)?;
    assert!(!is_rewritten(&rig.device, &operate)?, "a function's address holds only in its own module");
    assert_eq!([apply(&operate, 100)?, apply(&operate, 7)?, apply(&operate, 100)?], [110, -7, 111]);
    assert_eq!(apply(&load_rewritten(rig, &module, "peek")?, 0)?, 12);
    Ok(())
}

fn check_host_access(rig: &Rig, module: &Module) -> Result<()> {
    let variable = |name| rig.device.variable(module, name);
    let (table, odd) = (variable("table")?, variable("odd")?);
    assert_eq!((table.name(), table.byte_size(), odd.byte_size()), ("table", 16, 7));
    assert_eq!(table.to_vec::<i32>().wait()?, [1, 2, 3, 4]);
    assert_eq!(variable("weights")?.to_vec::<i32>().wait()?, [5, 6, 7, 8]);

    table.write(&[100, 200, 300, 400])?;
    odd.write_bytes(1, [50u8, 60])?;
    variable("weights")?.write_bytes(4, 9i32.to_le_bytes())?;
    assert_eq!(apply(&load(rig, module, "look_up", Offset::OnDevice)?, 2)?, 360);
    assert_eq!(apply(&load(rig, module, "weigh", Offset::Fixed)?, 1)?, 509);
    assert_eq!(odd.read_bytes(2, 5).wait()?, [60, 4, 5, 6, 7]);

    load(rig, module, "next", Offset::Fixed)?.execute::<1>((0,))?;
    assert_eq!(variable("count")?.to_vec::<i32>().wait()?, [11]);
    assert_eq!(rig.client.device(1)?.variable(module, "table")?.to_vec::<i32>().wait()?, [1, 2, 3, 4]);
    Ok(())
}

fn v4_the_host_reads_and_writes_them(rig: &Rig) -> Result<()> {
    if !rig.capabilities().variables {
        return rig.skip("variables");
    }
    check_host_access(rig, &module()?)?;
    // No kernel names this one, and only the handle keeps its module.
    let unused = rig.device.variable(&module()?, "unused")?;
    assert_eq!(unused.to_vec::<i32>().wait()?, [0, 0]);
    unused.write(&[-1i64])?.wait()?;
    assert_eq!(unused.to_vec::<i32>().wait()?, [-1, -1]);
    Ok(())
}

fn v4_a_cubin_s_variables_have_their_names(rig: &Rig) -> Result<()> {
    as_cubin(rig, PTX)?.map_or_else(|missing| rig.skip(missing), |module| check_host_access(rig, &module))
}

fn v4_bad_names_and_sizes_are_refused(rig: &Rig) -> Result<()> {
    let module = module()?;
    assert_eq!(Vec::from_iter(module.variable_names().take(3)), ["count", "table", "odd"]);
    assert_error!(rig.device.variable(&module, "weight"), InvalidArgument, "no variable", "weights");
    assert_error!(rig.device.variable(&module, "next"), InvalidArgument, "no variable");
    if !rig.capabilities().variables {
        assert_error!(rig.device.variable(&module, "odd"), Unimplemented);
        return Ok(());
    }
    let odd = rig.device.variable(&module, "odd")?;
    assert_error!(odd.write(&[0i32; 2]), InvalidArgument, "odd has 7 bytes", "given 8");
    assert_error!(odd.to_vec::<i32>().wait(), InvalidArgument, "odd has 7 bytes");
    assert_error!(odd.write_bytes(6, [0u8; 2]), InvalidArgument);
    assert_error!(odd.read_bytes(usize::MAX, 2).wait(), InvalidArgument);
    assert_eq!(odd.to_vec::<u8>().wait()?, [1, 2, 3, 4, 5, 6, 7]);
    Ok(())
}

fn v5_steps_that_share_only_a_variable_keep_their_order(rig: &Rig) -> Result<()> {
    let module = module()?;
    let program = build(|p| {
        for (slow, quick) in [("slow_next", "peek"), ("slow_peek", "next")] {
            launch_slow(p, rig, &module, slow)?;
            let x = p.new_output(vector(1));
            launch(p, &module, quick, &[(x, Out)])?;
        }
        Ok(())
    })?;
    Modes::new(rig)?.each(&program, |mode, device, executable| {
        let outputs = executable.call(()).on(device).run()?.outputs;
        // The eager mode comes second on its client.
        let first = if mode == "eager" { 13 } else { 11 };
        let counts = outputs.iter().map(read).collect::<Result<Vec<_>>>()?.concat();
        assert_eq!(counts, [first, first, first, first + 1], "{mode}");
        Ok(())
    })
}

fn v5_queues_and_the_host_keep_their_order(rig: &Rig) -> Result<()> {
    let (module, side) = (module()?, rig.device.create_queue("side", 0)?);
    let slow = |name| rig.load(name, |p| launch_slow(p, rig, &module, name));
    let (slow_next, slow_peek, next) =
        (slow("slow_next")?, slow("slow_peek")?, load_rewritten(rig, &module, "next")?);
    let count = rig.capabilities().variables.then(|| rig.device.variable(&module, "count")).transpose()?;
    let runs = [
        slow_next.call(()).on_queue(&side).run()?,
        next.call((0,)).run()?,
        slow_peek.call(()).on_queue(&side).run()?,
        next.call((0,)).run()?,
    ];
    assert_eq!(runs.iter().map(|run| last(&run.outputs)).collect::<Result<Vec<_>>>()?, [11, 12, 12, 13]);

    let Some(count) = count else { return Ok(()) };
    let before = slow_peek.call(()).on_queue(&side).run()?;
    count.write(&[100])?;
    let after = slow_next.call(()).run()?;
    let download = count.to_vec::<i32>();
    count.write(&[200])?;
    assert_eq!((last(&before.outputs)?, last(&after.outputs)?, download.wait()?), (13, 101, vec![101]));
    assert_eq!(apply(&next, 0)?, 201);
    Ok(())
}

/// Whether a run of `second` waits behind a parked run of `first`, with what each then gives.
fn race(rig: &Rig, first: &Executable, second: &Executable) -> Result<(bool, [i32; 2])> {
    let (promise, later) = rig.client.promise();
    let (parked, behind) = (first.call((0,)).after(&later).run()?, second.call((0,)).run()?);
    // This ends after all that is not parked.
    rig.add(1)?.call((&rig.ints(&[1])?, &rig.ints(&[1])?)).run()?.done.wait()?;
    let waits = is_pending(&behind.done);
    promise.succeed();
    Ok((waits, [last(&parked.outputs)?, last(&behind.outputs)?]))
}

fn v5_parked_work_keeps_its_place(rig: &Rig) -> Result<()> {
    let module = module()?;
    let (next, peek) = (load(rig, &module, "next", Offset::Fixed)?, load_rewritten(rig, &module, "peek")?);
    assert_eq!(race(rig, &next, &peek)?, (true, [11, 11]));
    assert_eq!(race(rig, &peek, &next)?, (true, [11, 12]));
    assert_eq!(race(rig, &next, &next)?, (true, [13, 14]));
    Ok(())
}

fn v6_readers_do_not_wait_for_each_other(rig: &Rig) -> Result<()> {
    let module = module()?;
    let load = |name| load(rig, &module, name, Offset::Fixed);
    for (first, second, values) in [
        ("peek", "peek", [10, 10]),
        ("look_up", "look_up", [2, 2]),
        ("weigh", "weigh", [505, 505]),
        ("next", "look_up", [11, 2]),
    ] {
        assert_eq!(race(rig, &load(first)?, &load(second)?)?, (false, values), "{first}, {second}");
    }
    for (names, edges) in [(["peek", "peek"], 0), (["next", "peek_lent"], 0), (["next", "peek"], 1)] {
        let program = build(|p| {
            names.into_iter().try_for_each(|name| {
                let x = p.new_output(vector(1));
                launch(p, &module, name, &[(x, Out)])
            })
        })?;
        assert_eq!(program.lowering(rig.device.description())?.edges, edges, "{names:?}");
    }
    Ok(())
}

fn v6_an_address_that_escapes_is_a_write(rig: &Rig) -> Result<()> {
    let module = module()?;
    let peek = load(rig, &module, "peek_lent", Offset::Fixed)?;
    let lend = rig.load("lend", |p| {
        let address = p.new_output("u64[]");
        launch(p, &module, "lend", &[(address, Out)])
    })?;
    let next_at = rig.load("next", |p| {
        let (address, x) = (p.input("u64[]"), p.new_output(vector(1)));
        launch(p, &module, "next_at", &[(x, Out), (address, In)])
    })?;
    let [address] = lend.execute(())?;
    for (writer, args, value) in [(&lend, vec![], 40), (&next_at, vec![Arg::from(&address)], 41)] {
        let (promise, later) = rig.client.promise();
        let (parked, behind) = (writer.call(args).after(&later).run()?, peek.call((0,)).run()?);
        assert!(is_pending(&behind.done));
        promise.succeed();
        assert_eq!(last(&behind.outputs)?, value);
        parked.done.wait()?;
    }
    Ok(())
}

fn v6_a_cubin_writes_every_variable(rig: &Rig) -> Result<()> {
    let module = match as_cubin(rig, PTX)? {
        Ok(module) => module,
        Err(missing) => return rig.skip(missing),
    };
    let load = |name| load(rig, &module, name, Offset::Fixed);
    assert_eq!(race(rig, &load("peek")?, &load("look_up")?)?, (true, [10, 2]));
    assert_eq!(race(rig, &load("next")?, &load("peek")?)?, (true, [11, 11]));
    Ok(())
}

fn v7_a_skipped_run_leaves_them_as_they_were(rig: &Rig) -> Result<()> {
    let (module, side) = (module()?, rig.device.create_queue("side", 0)?);
    let slow_next = rig.load("slow", |p| launch_slow(p, rig, &module, "slow_next"))?;
    let (next, (promise, later)) = (load_rewritten(rig, &module, "next")?, rig.client.promise());
    let earlier = slow_next.call(()).on_queue(&side).run()?;
    let (skipped, behind) = (next.call((0,)).after(&later).run()?, next.call((0,)).run()?);
    promise.fail(injected("never mind"));
    assert_error!(skipped.done.wait(), DeadlineExceeded, "never mind");
    assert_eq!([last(&earlier.outputs)?, last(&behind.outputs)?], [11, 12]);

    assert_error!(next.call((0,)).after(&later).run()?.done.wait(), DeadlineExceeded);
    if rig.capabilities().variables {
        assert_eq!(rig.device.variable(&module, "count")?.to_vec::<i32>().wait()?, [12]);
    }
    Ok(())
}
