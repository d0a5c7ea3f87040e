//! A stand-in runs inside the simulator, and nothing that it does to the runtime may hang.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use greenroom_model::backend::Access;
use greenroom_model::{Builder, Client, ClientOptions, CustomCall, Grid, LaunchArg, Module, Program, Result};
use greenroom_sim::{Explorer, SimOptions, Simulator, explore};

/// Runs a custom call that does `body` once, and waits for it.
fn run_inside(client: &Client, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let body = Mutex::new(Some(body));
    let call = CustomCall::new("meddle").stand_in(move |call| {
        body.lock().unwrap().take().unwrap()();
        call.write(0, 0, &[1])
    });
    let mut p = Program::builder("meddle");
    let out = p.new_output("i32[1]");
    // SAFETY: the call has no GPU implementation, and its stand-in writes only its argument.
    unsafe {
        client.register_custom_call(call)?;
        p.custom_call("meddle", [(out, Access::Write)], &[]);
    }
    let [out] = client.load(p.build()?)?.execute(())?;
    assert_eq!(out.to_vec::<i32>().wait()?, [1]);
    Ok(())
}

#[test]
fn a_stand_in_may_drop_handles() {
    let mut explorer = Explorer::default();
    explorer.client.cache_bytes = 0;
    let test = |client: &Client| {
        let x = client.device(0)?.upload(&[1], [1])?;
        x.ready().wait()?;
        let (promise, event) = client.promise();
        let parked = client.device(0)?.upload(&[2], [1])?.donate_after(&event)?;
        run_inside(client, move || drop((x, promise, parked)))
    };
    explorer.run(20, test).unwrap();
}

#[test]
fn a_stand_in_may_look_at_the_runtime() {
    explore(20, |client| {
        let device = client.device(0)?;
        let ready = device.upload(&[1], [1])?.ready();
        run_inside(client, move || {
            assert!(ready.query().is_none_or(|outcome| outcome.is_ok()));
            assert!(device.memory_stats().is_ok_and(|stats| stats.bytes_in_use > 0));
            assert_eq!(device.graph_stats().evictions, 0);
        })
    });
}

#[test]
fn a_stand_in_that_calls_the_simulator_fails_its_run() {
    let simulator = Simulator::new(SimOptions::default()).unwrap();
    let client = Client::new(Arc::new(simulator.clone()), Default::default()).unwrap();
    let error = run_inside(&client, move || drop(simulator.findings())).unwrap_err();
    assert!(format!("{error:#}").contains("cannot call it"), "{error:#}");
}

/// Otherwise a stand-in could wait for a lock that the dropping thread holds.
#[test]
fn dropping_a_program_runs_no_stand_in() -> Result<()> {
    let mut seeds_with_work_pending = 0;
    for seed in 0..40 {
        let mut options = ClientOptions::default();
        options.graph_budget = 1;
        let client = Client::new(Arc::new(Simulator::new(SimOptions::seeded(seed))?), options)?;
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let call = CustomCall::new("count").stand_in(move |_| {
            counted.fetch_add(1, Ordering::Relaxed);
            Ok(())
        });
        // SAFETY: the call has no GPU implementation, and its stand-in touches no array.
        unsafe { client.register_custom_call(call) }?;
        let load = || {
            let mut p = Program::builder("count");
            let token = p.temporary("bool[0]");
            // SAFETY: as above.
            unsafe { p.custom_call("count", [(token, Access::ReadWrite)], &[]) };
            client.load(p.build()?)
        };
        let (first, second, unused) = (load()?, load()?, load()?);
        // The second graph evicts the first, which may still be running.
        let runs = [first.call(()).run()?, second.call(()).run()?];
        assert_eq!(client.device(0)?.graph_stats().evictions, 1);

        let before = calls.load(Ordering::Relaxed);
        drop((unused, first, second));
        assert_eq!(calls.load(Ordering::Relaxed), before, "on seed {seed}");
        seeds_with_work_pending += usize::from(before == 0);
        runs.iter().try_for_each(|run| run.done.wait())?;
        assert_eq!(calls.load(Ordering::Relaxed), 2);
    }
    assert!(seeds_with_work_pending > 0);
    Ok(())
}

/// A stand-in holds the simulator, so a drop that called the simulator would wait for it in turn.
#[test]
fn a_stand_in_may_wait_for_a_thread_that_drops_programs() -> Result<()> {
    const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .global .u32 calls;
        .visible .entry count() { red.global.add.u32 [calls], 1; ret; }";
    for seed in 0..8 {
        let client = Client::new(Arc::new(Simulator::new(SimOptions::seeded(seed))?), Default::default())?;
        let (device, module) = (client.device(0)?, Module::from_ptx(PTX)?);
        let count = module.kernel("count", [])?;
        let mut p = Program::builder("count");
        // SAFETY: the kernel touches only its variable.
        unsafe {
            p.launch(&count, Grid::new(1, 1), ());
            device.call_kernel(&count, Grid::new(1, 1), Vec::<LaunchArg<'_>>::new()).run()?;
        }
        let program = p.build()?;
        let (used, unused) = (client.load(program.clone())?, client.load(program)?);
        used.call(()).run()?.done.wait()?;
        let (buffer, alone) = (device.upload(&[1], [1])?, device.variable(&Module::from_ptx(PTX)?, "calls")?);

        let (sender, receiver) = mpsc::channel();
        run_inside(&client, move || {
            std::thread::spawn(move || {
                drop((unused, used, count, module, alone, buffer));
                _ = sender.send(());
            });
            // The limit only turns a hang into a failure.
            receiver.recv_timeout(Duration::from_secs(60)).expect("the drop waits for this stand-in");
        })?;
    }
    Ok(())
}

/// A library may keep state that no argument shows, and a StableHLO token takes no memory.
#[test]
fn custom_calls_keep_their_order_though_they_share_no_array() {
    explore(20, |client| {
        let log = Arc::new(Mutex::new(Vec::new()));
        let written = log.clone();
        let call = CustomCall::new("log").stand_in(move |call| {
            written.lock().unwrap().push(call.attributes()[0]);
            Ok(())
        });
        let mut p = Program::builder("effects");
        let (token, arm) = (p.temporary("bool[0]"), p.scalar::<i32>());
        // SAFETY: the call has no GPU implementation, and its stand-in touches no array.
        let add =
            |p: &mut Builder, entry| unsafe { p.custom_call("log", [(token, Access::ReadWrite)], &[entry]) };
        // SAFETY: as above.
        unsafe { client.register_custom_call(call) }?;
        (0..3).for_each(|entry| add(&mut p, entry));
        p.branch(arm, 2, |p, _| add(p, 3));
        add(&mut p, 4);
        client.load(p.build()?)?.call((0,)).run()?.done.wait()?;
        assert_eq!(*log.lock().unwrap(), [0, 1, 2, 3, 4]);
        Ok(())
    });
}
