//! One client that drives every GPU of a machine.

use std::sync::Arc;

use greenroom::cuda::{CudaBackend, CudaOptions};
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Buffer, Client, ClientOptions, Reduction, Result};

use crate::harness::{Replica, Rig};
use crate::kernels::{Steps, read, vector};

cases![
    d23_one_client_runs_collectives_on_every_device: once,
    d23_threads_drive_overlapping_groups_of_every_device: once,
    d23_an_array_goes_through_every_device: once,
];

const SIMULATED_DEVICES: usize = 8;
const FEWEST_DEVICES: usize = 3;

/// Runs `case` on a client of its own, if the machine has more devices than the rig's client.
fn on_every_device(rig: &Rig, case: impl FnOnce(&Replica, usize) -> Result<()>) -> Result<()> {
    let client = if rig.is_cuda() {
        Client::new(Arc::new(CudaBackend::new(CudaOptions::default())?), ClientOptions::default())?
    } else if rig.is_simulated() {
        let mut options = SimOptions::seeded(rig.seed);
        options.devices = SIMULATED_DEVICES;
        Client::new(Arc::new(Simulator::new(options)?), ClientOptions::default())?
    } else {
        return rig.skip("way to more devices");
    };
    match client.topology().device_count() {
        ..FEWEST_DEVICES => rig.skip("third GPU"),
        count => case(&Replica::of(client.clone())?, count).and_then(|()| client.shutdown()),
    }
}

fn d23_one_client_runs_collectives_on_every_device(rig: &Rig) -> Result<()> {
    on_every_device(rig, |replica, count| {
        let step = replica.load("step", |p| {
            let (x, all, swapped) =
                (p.input(vector(1)), p.temporary(vector(count)), p.new_output(vector(count)));
            p.increase(x, 1u32)?;
            p.all_gather(x, all);
            p.all_reduce(all, all, Reduction::Sum);
            p.all_to_all(all, swapped);
            p.output(x);
            Ok(())
        })?;
        let numbers = replica.group.local_replicas().map(|(id, device)| device.upload(&[id as i32], [1]));
        let mut xs = numbers.collect::<Result<Vec<_>>>()?;
        for round in 1..=4 {
            let runs = step.execute_replicas(&replica.group, xs.iter().map(Buffer::donate))?;
            for (id, run) in runs.iter().enumerate() {
                assert_eq!(read(&run.outputs[0])?, vec![((id + round) * count) as i32; count]);
            }
            xs = runs.into_iter().filter_map(|mut run| run.outputs.pop()).collect();
        }
        Ok(())
    })
}

fn d23_threads_drive_overlapping_groups_of_every_device(rig: &Rig) -> Result<()> {
    on_every_device(rig, |replica, count| {
        let sum = replica.sum(1)?;
        let multiply = |devices: Vec<usize>| -> Result<()> {
            let group = replica.client.group(&format!("{devices:?}"), &devices)?;
            let mut xs = group
                .local_replicas()
                .map(|(_, device)| device.upload(&[1], [1]))
                .collect::<Result<Vec<_>>>()?;
            for _ in 0..3 {
                let runs = sum.execute_replicas(&group, xs.iter().map(Buffer::donate))?;
                xs = runs.into_iter().flat_map(|run| run.outputs).collect();
            }
            xs.iter()
                .try_for_each(|x| read(x).map(|values| assert_eq!(values, [devices.len().pow(3) as i32])))
        };
        greenroom::sim::scope(|scope| {
            let other = scope.spawn(|| multiply((0..count).rev().collect()));
            multiply((0..count).step_by(2).collect()).and(other.join())
        })
    })
}

fn d23_an_array_goes_through_every_device(rig: &Rig) -> Result<()> {
    on_every_device(rig, |replica, count| {
        let mut x = replica.ints(&[3, 4])?;
        for index in (1..count).chain([0]) {
            x = x.copy_to(&replica.client.device(index)?.memory())?;
        }
        assert_eq!(read(&x)?, [3, 4]);
        Ok(())
    })
}
