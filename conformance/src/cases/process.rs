//! Rule E14 and scenarios U18 to U21: fatal faults, forks, missing drivers and foreign threads.

use std::process::Command;

use cudarc::driver::{CudaContext, result, sys};
use greenroom::{Config, ErrorKind, Platform, Result};

use crate::harness::{Rig, Signal};
use crate::kernels::{read, vector};

cases![
    e14_a_lost_device_fails_everything_pending,
    u18_a_trap_is_fatal_and_says_so: isolated,
    u19_a_forked_child_gets_an_error: isolated once,
    u20_a_missing_driver_is_an_error: isolated once,
    u21_any_thread_may_call: isolated,
];

fn e14_a_lost_device_fails_everything_pending(rig: &Rig) -> Result<()> {
    rig.ends_unclean();
    let (increment, x, (promise, gate)) = (rig.increment(1)?, rig.ints(&[1])?, rig.client.promise());
    let (manager, unfilled) = rig.device.memory().transfer_manager(&[vector(1)])?;
    let hold = rig.faults.hold_queues("");
    let (running, parked) = (increment.call(&x).run()?, increment.call(&x).after(&gate).run()?);
    let download = running.outputs[0].to_vec::<i32>();
    let copy = running.outputs[0].copy_to(&rig.client.device(1)?.memory())?;
    let called = Signal::new();
    parked.done.on_ready(called.sender());

    rig.faults.on_device(0).lose_device();
    drop(hold);
    let fault = assert_error!(running.done.wait(), Unavailable, "device 0 is lost for good");
    for result in [called.next(), download.wait().map(drop), copy.ready().wait(), unfilled[0].ready().wait()]
    {
        assert_eq!(result, Err(fault.clone()));
    }
    assert_error!(increment.execute::<1>(x.donate()), Unavailable, "lost");
    assert_error!(rig.ints(&[1]), Unavailable, "lost");
    assert_error!(read(&x), Unavailable, "lost");
    assert_error!(manager.write_array(0, [1]), Unavailable, "lost");
    assert_error!(rig.increment(2), Unavailable, "lost");

    let elsewhere = increment.call(&rig.client.device(1)?.upload(&[5], [1])?).after(&gate).run()?;
    promise.succeed();
    assert_eq!(read(&elsewhere.outputs[0])?, [6]);
    Ok(())
}

fn u18_a_trap_is_fatal_and_says_so(rig: &Rig) -> Result<()> {
    rig.ends_unclean();
    let (increment, crash, x) = (rig.increment(1)?, rig.crash()?, rig.ints(&[1])?);
    let [unwritten] = crash.execute(())?;
    let first = assert_error!(unwritten.ready().wait(), DeviceFault, "lost for good");
    let refusal = assert_error!(increment.execute::<1>(x.donate()), Unavailable, "lost for good");
    assert_eq!(refusal.find_cause(), Some(&first));
    assert_eq!(rig.device.synchronize().map_err(|error| error.kind()), Err(ErrorKind::Unavailable));
    Ok(())
}

#[cfg(unix)]
fn u19_a_forked_child_gets_an_error(rig: &Rig) -> Result<()> {
    let (increment, x, (promise, gate)) = (rig.increment(1)?, rig.ints(&[1])?, rig.client.promise());
    let [y] = increment.execute(&x)?;
    let download = y.to_vec::<i32>();
    // SAFETY: this process runs no other case, and the child leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let results = [read(&y).map(drop), download.wait().map(drop), gate.wait(), rig.ints(&[1]).map(drop)];
        let executed = increment.execute::<1>(x.donate()).map(drop);
        let names_fork = |result: Result<()>| result.is_err_and(|error| error.message().contains("fork"));
        let refused = results.into_iter().chain([executed]).all(names_fork);
        drop((x, y, increment, promise, gate));
        // SAFETY: it ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(i32::from(!refused)) };
    }
    let mut status = -1;
    // SAFETY: `status` is a valid place to write.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0, "the child did not get the error, or did not exit");
    let [z] = increment.execute(y.donate())?;
    assert_eq!((download.wait()?, read(&z)?), (vec![2], vec![3]));
    Ok(())
}

#[cfg(not(unix))]
fn u19_a_forked_child_gets_an_error(rig: &Rig) -> Result<()> {
    rig.skip("fork")
}

/// Where a driver is installed, a child process hides its devices instead. The CUDA crate's own
/// tests add stub drivers and `panic = "abort"`.
fn u20_a_missing_driver_is_an_error(rig: &Rig) -> Result<()> {
    let on = |platform| {
        let mut config = Config::default();
        config.platform = Some(platform);
        config.build()
    };
    if greenroom::cuda::is_driver_installed() {
        // The child needs `--backend`, which a program around another backend lacks.
        if !rig.is_simulated() && !rig.is_cuda() {
            return rig.skip("way to hide the CUDA driver");
        }
        let run = |program| {
            Command::new(program)
                .args(["suite", "--backend=cuda", "b1_"])
                .env("CUDA_VISIBLE_DEVICES", "")
                .output()
        };
        let output = std::env::current_exe().and_then(run).expect("the suite can start itself");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.to_lowercase().contains("device"), "{message}");
    } else {
        assert_error!(on(Platform::Cuda), Unavailable, "libcuda");
    }
    assert_eq!(read(&on(Platform::Sim)?.device(0)?.upload(&[2], [1])?)?, [2]);
    Ok(())
}

fn u21_any_thread_may_call(rig: &Rig) -> Result<()> {
    let is_cuda = rig.is_cuda();
    let current = || {
        is_cuda.then(|| result::ctx::get_current().expect("the driver is up").map(|context| context as usize))
    };
    let one_plus_one = || -> Result<()> {
        let before = current();
        let one = rig.ints(&[1])?;
        let [two] = rig.add(1)?.execute((&one, one.copy_to(&rig.device.memory())?.donate()))?;
        assert_eq!((read(&two)?, two.device()), (vec![2], &rig.device));
        drop((one, two));
        rig.device.release_caches()?;
        assert_eq!(current(), before);
        Ok(())
    };
    let with_another_context = || {
        let another = is_cuda.then(|| {
            CudaContext::new_non_primary(0, sys::CUctx_flags::CU_CTX_SCHED_AUTO as u32)
                .expect("a second context")
        });
        another.iter().for_each(|context| context.bind_to_thread().expect("it can be made current"));
        one_plus_one()
    };
    std::thread::scope(|scope| {
        scope.spawn(one_plus_one).join().unwrap()?;
        scope.spawn(with_another_context).join().unwrap()
    })
}
