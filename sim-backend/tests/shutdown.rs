//! What a client has given back by the time that it has ended, with real threads.

use std::sync::Arc;

use greenroom_model::{Client, ClientOptions, ErrorKind, Grid, Module, Program, Result};
use greenroom_sim::{SimOptions, Simulator};

#[test]
fn transfers_that_never_began_keep_nothing_past_shutdown() -> Result<()> {
    for _ in 0..200 {
        let simulator = Simulator::new(SimOptions::default())?;
        let client = Client::new(Arc::new(simulator.clone()), ClientOptions::default())?;
        let x = client.device(0)?.upload(&[1], [1])?;
        let incoming = client.device(0)?.receive(std::slice::from_ref(x.shape()), None)?.remove(0);
        let outgoing = client.send(&[&x], None)?;
        incoming.cancel();
        assert_eq!(incoming.buffer.ready().wait().map_err(|error| error.kind()), Err(ErrorKind::Cancelled));
        drop((x, incoming, outgoing));
        client.shutdown()?;
        simulator.finish()?;
    }
    Ok(())
}

#[test]
fn the_last_handle_waits_for_work_that_came_after_the_client_had_gone() -> Result<()> {
    let simulator = Simulator::new(SimOptions::default())?;
    let device = Client::new(Arc::new(simulator.clone()), ClientOptions::default())?.device(0)?;
    let x = device.upload(&[1], [1])?;
    x.ready().wait()?;
    drop((x.copy_to(&device.memory())?, x, device));
    simulator.finish()
}

fn program_with_state() -> Result<Program> {
    let module = Module::from_ptx(
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .global .u32 calls;
         .visible .entry count() { red.global.add.u32 [calls], 1; ret; }",
    )?;
    let mut p = Program::builder("count");
    // SAFETY: the kernel touches only its variable.
    unsafe { p.launch(&module.kernel("count", [])?, Grid::new(1, 1), ()) };
    p.build()
}

#[test]
fn a_panic_frees_a_client_and_its_programs() -> Result<()> {
    let simulator = Simulator::new(SimOptions::default())?;
    let client = Client::new(Arc::new(simulator.clone()), ClientOptions::default())?;
    let loaded = client.load(program_with_state()?)?;
    let fail = move || {
        let (_client, _loaded) = (client, loaded);
        panic!("on purpose");
    };
    assert!(std::thread::spawn(fail).join().is_err());
    simulator.finish()
}

#[test]
fn releasing_caches_unloads_dropped_programs() -> Result<()> {
    let simulator = Simulator::new(SimOptions::default())?;
    let client = Client::new(Arc::new(simulator.clone()), ClientOptions::default())?;
    let has_module =
        || simulator.leaks().is_some_and(|live| live.notes.iter().any(|it| it.contains("module")));
    let loaded = client.load(program_with_state()?)?;
    assert!(has_module());
    drop(loaded);
    client.device(0)?.release_caches()?;
    assert!(!has_module(), "{:?}", simulator.leaks());
    Ok(())
}
