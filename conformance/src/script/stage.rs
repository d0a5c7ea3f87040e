//! What the scripts of one run share, and what must hold once they have ended.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::faults::Faults;
use greenroom::{Buffer, Client, Device, Executable, Kernel, MemorySpace, Queue, Result, sim};

use super::contest::Contest;
use super::reference::Reference;
use super::step::{Form, Function, Place};
use super::{Conditions, LEN, programs};
use crate::harness::PATIENCE;

pub(super) struct Stage<'a> {
    pub conditions: &'a Conditions,
    pub faults: &'a Faults,
    pub client: Client,
    pub devices: Vec<Device>,
    pub queues: [Queue; 2],
    /// Each function, as a graph.
    pub executables: [Executable; 3],
    pub kernels: [Kernel; 3],
    pub ones: Buffer,
    pub contest: Mutex<Option<Arc<Contest>>>,
    pub overlaps: AtomicU64,
    pub groups_formed: AtomicU64,
}

impl<'a> Stage<'a> {
    pub fn new(client: &Client, conditions: &'a Conditions, faults: &'a Faults) -> Result<Self> {
        let [add, mix, through] = Function::ALL.map(|function| programs::load(client, function, Form::Graph));
        let devices = client.devices();
        let ones = devices[0].upload(&[1; LEN], [LEN])?;
        ones.ready().wait()?;
        Ok(Self {
            conditions,
            faults,
            client: client.clone(),
            queues: [devices[0].create_queue("first", 0)?, devices[0].create_queue("second", 1)?],
            executables: [add?, mix?, through?],
            kernels: programs::kernels()?,
            devices,
            ones,
            contest: Mutex::default(),
            overlaps: AtomicU64::new(0),
            groups_formed: AtomicU64::new(0),
        })
    }

    pub fn space(&self, place: Place) -> MemorySpace {
        self.devices[place.device].memory_spaces().remove(place.space)
    }

    /// Once the scripts and the faults have stopped, all work ends, all memory comes back, and
    /// every device that was not lost computes as if nothing had happened.
    pub fn check_recovery(self) -> Result<()> {
        drop((self.contest, self.ones));
        let spaces: Vec<_> = self.devices.iter().flat_map(Device::memory_spaces).collect();
        let held = |space: &MemorySpace| space.stats().map(|it| it.bytes_in_use + it.bytes_pending_free);
        let deadline = sim::now() + PATIENCE;
        loop {
            self.devices.iter().for_each(|device| _ = device.synchronize());
            let (held, pending) =
                (spaces.iter().map(held).sum::<Result<usize>>()?, self.client.pending_events()?);
            if held == 0 && pending.is_empty() {
                break;
            }
            assert!(
                sim::now() < deadline,
                "{held} bytes never came back, or these never ended: {pending:#?}"
            );
            sim::sleep(Duration::from_micros(200));
        }

        for device in &self.devices {
            if device.synchronize().is_err_and(|error| self.conditions.excuse(&error)) {
                continue;
            }
            let x = device.upload(&[5; LEN], [LEN])?;
            for (function, executable) in Function::ALL.into_iter().zip(&self.executables) {
                let [y] = executable.execute((&x, &x))?;
                assert_eq!(y.to_vec::<i32>().wait()?, [Reference::result_of(function, 5, 5); LEN]);
                device.synchronize()?;
            }
        }
        Ok(())
    }
}
