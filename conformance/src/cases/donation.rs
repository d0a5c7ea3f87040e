//! Rules X4 to X9, X11 and X13: donation.

use std::sync::Barrier;

use greenroom::faults::{Fault, When};
use greenroom::{Buffer, Event, MemoryKind, Result};

use crate::harness::{Rig, injected, is_pending};
use crate::kernels::{Steps, read, vector};

cases![
    x4_a_donation_stands_even_if_the_run_fails,
    x5_an_alias_keeps_the_address,
    x6_a_donation_follows_every_earlier_read,
    x7_one_buffer_twice_names_both_positions,
    x8_running_out_of_memory_loses_nothing,
    x9_one_of_two_donors_wins,
    x11_a_read_alias_is_copied_first,
    x13_donating_with_a_control_dependency,
    u13_a_refused_call_consumes_nothing,
    u14_a_donation_is_never_quietly_wasted,
];

fn address_of(buffer: &Buffer) -> Result<u64> {
    buffer.external_reference()?.address()
}

fn x4_a_donation_stands_even_if_the_run_fails(rig: &Rig) -> Result<()> {
    let (increment, (promise, gate)) = (rig.increment(1)?, rig.client.promise());
    let (skipped, failed) = (rig.ints(&[1])?, rig.ints(&[1])?);
    rig.faults.inject(Fault::Launch, When::Next);
    let runs = [increment.call(skipped.donate()).after(&gate).run()?, increment.call(failed.donate()).run()?];
    assert!(skipped.is_deleted());
    drop(promise);
    for (run, buffer) in runs.iter().zip([skipped, failed]) {
        assert!(run.done.wait().is_err());
        assert_error!(read(&buffer), InvalidArgument, "donated");
    }
    Ok(())
}

fn x5_an_alias_keeps_the_address(rig: &Rig) -> Result<()> {
    let (state, input) = (rig.ints(&[1])?, rig.ints(&[2])?);
    let address = address_of(&state)?;
    let [result] = rig.mix(1)?.execute((state.donate(), input.donate()))?;
    assert_eq!((address_of(&result)?, read(&result)?), (address, vec![5]));
    rig.device.synchronize()?;
    let stats = rig.device.memory_stats()?;
    assert_eq!((stats.bytes_in_use, stats.bytes_cached, stats.allocation_count), (256, 256, 2));
    Ok(())
}

fn x6_a_donation_follows_every_earlier_read(rig: &Rig) -> Result<()> {
    let (slow_copy, increment, queue) =
        (rig.slow_copy(1)?, rig.increment(1)?, rig.device.create_queue("other", 0)?);
    let pinned = rig.device.memory_space(MemoryKind::PinnedHost);
    for with_parked_reads in [false, true] {
        let (x, (promise, gate)) = (rig.ints(&[1])?, rig.client.promise());
        let mut readers =
            vec![slow_copy.call(&x).on_queue(&queue).run()?.outputs.remove(0), x.copy_to(&pinned)?];
        if with_parked_reads {
            readers.push(x.copy_to(&rig.client.device(1)?.memory())?);
            for _ in 0..5 {
                readers.extend(slow_copy.call(&x).after(&gate).on_queue(&queue).run()?.outputs);
            }
        }
        let download = x.to_vec::<i32>();
        let [y] = increment.execute(x.donate())?;
        promise.succeed();
        assert_eq!((read(&y)?, download.wait()?), (vec![2], vec![1]));
        assert!(readers.iter().all(|reader| read(reader) == Ok(vec![1])));
    }
    Ok(())
}

fn x7_one_buffer_twice_names_both_positions(rig: &Rig) -> Result<()> {
    let three = rig.load("three", |p| {
        (0..3).for_each(|_| _ = p.input(vector(1)));
        Ok(())
    })?;
    let (x, y) = (rig.ints(&[1])?, rig.ints(&[2])?);
    let clone = x.clone();
    assert_error!(
        three.execute::<0>((x.donate(), y.donate(), clone.donate())),
        InvalidArgument,
        "0 and 2",
        "twice"
    );
    assert_error!(
        three.execute::<0>((y.donate(), x.donate(), &clone)),
        InvalidArgument,
        "1 and 2",
        "donated and read"
    );
    assert_error!(three.execute::<0>((&x, &y, y.donate())), InvalidArgument, "1 and 2");
    let [] = three.execute((&x, y.donate(), &clone))?;
    Ok(())
}

fn x8_running_out_of_memory_loses_nothing(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.memory_limit = Some(4 * 256))?;
    let step = rig.load("step", |p| {
        let (a, b, scratch) = (p.input(vector(1)), p.input(vector(1)), p.temporary(vector(1)));
        let sum = p.new_output(vector(1));
        p.output(a);
        p.add_vectors(scratch, a, b)?;
        p.add_vectors(sum, scratch, b)
    })?;
    let (a, b, ballast) = (rig.ints(&[1])?, rig.ints(&[2])?, rig.ints(&[0])?);
    assert_error!(step.execute::<2>((a.donate(), b.donate())), ResourceExhausted);
    drop(ballast);
    rig.device.synchronize()?;
    rig.device.release_caches()?;
    rig.faults.inject(Fault::DeviceAllocation, When::Always);
    assert_error!(step.execute::<2>((a.donate(), b.donate())), ResourceExhausted);
    rig.faults.clear();

    assert_eq!((read(&a)?, read(&b)?, rig.device.memory_stats()?.bytes_in_use), (vec![1], vec![2], 512));
    let [sum, a] = step.execute((a.donate(), b.donate()))?;
    assert_eq!((read(&sum)?, read(&a)?), (vec![5], vec![1]));
    Ok(())
}

fn x9_one_of_two_donors_wins(rig: &Rig) -> Result<()> {
    let increment = rig.increment(1)?;
    for _ in 0..10 {
        let (x, start) = (rig.ints(&[1])?, Barrier::new(3));
        let race = |donate: bool| {
            start.wait();
            if donate { increment.execute(x.donate()).and_then(|[y]| read(&y)) } else { read(&x) }
        };
        let [first, second, reader] = std::thread::scope(|scope| {
            [true, true, false]
                .map(|donate| scope.spawn(move || race(donate)))
                .map(|thread| thread.join().unwrap())
        });
        let (won, lost) = if first.is_ok() { (first, second) } else { (second, first) };
        assert_eq!(won?, [2]);
        assert_error!(lost, InvalidArgument, "donated at", file!());
        if reader != Ok(vec![1]) {
            assert_error!(reader, InvalidArgument, "donated at");
        }
    }
    Ok(())
}

fn x11_a_read_alias_is_copied_first(rig: &Rig) -> Result<()> {
    let x = rig.ints(&[1])?;
    let [y] = rig.mix(1)?.execute((&x, &x))?;
    assert_eq!((read(&x)?, read(&y)?), (vec![1], vec![4]));

    let in_place = rig.load("in place", |p| {
        let x = p.input(vector(1));
        p.output_must_alias(x);
        p.increase(x, 1u32)
    })?;
    assert_error!(in_place.execute::<1>(&x), InvalidArgument, "argument 0", "donated");
    let [z] = in_place.execute(x.donate())?;
    assert_eq!(read(&z)?, [2]);
    Ok(())
}

fn x13_donating_with_a_control_dependency(rig: &Rig) -> Result<()> {
    for (producer, dependency) in
        [(Ok(()), Ok(())), (Err(injected("old")), Ok(())), (Ok(()), Err(injected("event")))]
    {
        let ((first, made), (second, allowed)) = (rig.client.promise(), rig.client.promise());
        let old = rig.increment(1)?.call(rig.ints(&[1])?.donate()).after(&made).run()?.outputs.remove(0);
        let address = address_of(&old)?;
        let new = old.donate_after(&allowed)?.donate_after(&Event::succeeded())?;
        assert!(old.is_deleted() && address_of(&new)? == address);

        let mut pending = [(first, producer.clone()), (second, dependency.clone())];
        pending.rotate_left(rig.seed as usize % 2);
        for (promise, outcome) in pending {
            assert!(is_pending(&new.ready()));
            promise.resolve(outcome);
        }
        assert_eq!(read(&new), producer.and(dependency).map(|()| vec![2]));
    }
    Ok(())
}

fn u13_a_refused_call_consumes_nothing(rig: &Rig) -> Result<()> {
    let (add, x) = (rig.add(1)?, rig.ints(&[1])?);
    assert_error!(add.execute::<1>((x.donate(), &x)), InvalidArgument, "arguments 0 and 1");
    assert_error!(add.execute::<1>((x.donate(), x.donate())), InvalidArgument, "arguments 0 and 1");
    assert_eq!(read(&x)?, [1]);
    Ok(())
}

fn u14_a_donation_is_never_quietly_wasted(rig: &Rig) -> Result<()> {
    const MEBIBYTE: usize = 1 << 18;
    let program = |name, grows: bool| {
        rig.load(name, |p| {
            let x = p.input(vector(MEBIBYTE));
            let y = if grows { p.temporary(vector(2 * MEBIBYTE)) } else { x };
            p.fill(y, 1);
            p.output(y);
            Ok(())
        })
    };
    let (same, grow, x) = (program("same", false)?, program("grow", true)?, rig.ints(&vec![0; MEBIBYTE])?);
    let address = address_of(&x)?;
    let y = same.call(x.donate()).strict_donation().run()?.outputs.remove(0);
    assert_eq!(address_of(&y)?, address);

    let refusal = grow.call(y.donate()).strict_donation().run();
    assert_error!(refusal, InvalidArgument, "argument 0", "i32[524288]", "i32[262144]");
    let [grown] = grow.execute(y.donate())?;
    assert!(y.is_deleted() && read(&grown)? == vec![1; 2 * MEBIBYTE]);
    Ok(())
}
