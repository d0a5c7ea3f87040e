//! Rules X8 and X9 for a call on several devices: all of them accept it, or none does.

use greenroom::cluster::Group;
use greenroom::sim::{self, Cluster};
use greenroom::{Buffer, Call, Client, Executable, Execution, Program, Reduction, Result};

use crate::harness::{Rig, is_pending};
use crate::kernels::{Steps, read, vector};

cases![
    x8_a_refusal_on_a_later_device_loses_nothing,
    x8_a_refusal_on_a_later_replica_spares_the_group,
    x8_a_lost_device_loses_nothing_on_the_others,
    x8_calls_that_go_together_need_a_device_each,
    x9_a_call_on_several_devices_wins_or_loses_whole,
];

/// `(x, y) -> (x + y in place of x, a copy of y)` on two devices, with a 1 in each `x` and a 10 in each `y`.
struct Step {
    group: Group,
    executable: Executable,
    xs: Vec<Buffer>,
    ys: Vec<Buffer>,
    /// What becomes of each `x`. With collectives it is summed over the devices.
    sum: i32,
}

impl Step {
    fn new(client: &Client, has_collectives: bool) -> Result<Self> {
        let mut p = Program::builder("step");
        let (x, y) = (p.input(vector(1)), p.input(vector(1)));
        p.output(x);
        let copy = p.new_output(vector(1));
        p.copy(y, copy);
        p.add_vectors(x, x, y)?;
        if has_collectives {
            p.all_reduce(x, x, Reduction::Sum);
        }
        let everywhere = |value: i32| -> Result<Vec<_>> {
            (0..2).map(|index| client.device(index)?.upload(&[value], [1])).collect()
        };
        Ok(Self {
            group: client.group("both", &[0, 1])?,
            executable: client.load(p.build()?)?,
            xs: everywhere(1)?,
            ys: everywhere(10)?,
            sum: if has_collectives { 22 } else { 11 },
        })
    }

    fn run(&self) -> Result<Vec<Execution>> {
        let args = self.xs.iter().zip(&self.ys).map(|(x, y)| (x.donate(), y));
        self.executable.execute_replicas(&self.group, args)
    }

    fn check(&self, runs: &[Execution]) -> Result<()> {
        assert!(runs.len() == 2 && self.xs.iter().all(Buffer::is_deleted));
        for run in runs {
            assert_eq!((read(&run.outputs[0])?, read(&run.outputs[1])?), (vec![self.sum], vec![10]));
        }
        Ok(())
    }
}

fn refuse_on_the_second_device(rig: &Rig, has_collectives: bool) -> Result<()> {
    let rig = rig.with_options(|options| options.memory_limit = Some(3 * 256))?;
    let (mut step, second) = (Step::new(&rig.client, has_collectives)?, rig.client.device(1)?);

    let reference = step.xs[1].external_reference()?;
    assert_error!(step.run(), InvalidArgument, "replica 1", "external reference");
    drop(reference);
    assert_eq!(read(&step.xs[0])?, [1]);

    let ballast = second.upload(&[0], [1])?;
    assert_error!(step.run(), ResourceExhausted, "replica 1");
    drop(ballast);
    assert_eq!(read(&step.xs[0])?, [1]);

    step.ys[1].delete();
    assert_error!(step.run(), InvalidArgument, "replica 1", "argument 1", "deleted");
    step.ys[1] = second.upload(&[10], [1])?;

    assert_eq!(rig.device.memory_stats()?.bytes_in_use, 2 * 256);
    step.check(&step.run()?)
}

fn x8_a_refusal_on_a_later_device_loses_nothing(rig: &Rig) -> Result<()> {
    if !rig.has_transport() {
        return rig.skip("transport");
    }
    refuse_on_the_second_device(rig, false)
}

fn x8_a_refusal_on_a_later_replica_spares_the_group(rig: &Rig) -> Result<()> {
    if !rig.has_transport() {
        return rig.skip("transport");
    }
    if rig.device.info().ordinal == rig.client.device(1)?.info().ordinal {
        return rig.skip("second GPU");
    }
    refuse_on_the_second_device(rig, true)
}

fn x8_a_lost_device_loses_nothing_on_the_others(rig: &Rig) -> Result<()> {
    if !rig.has_transport() {
        return rig.skip("transport");
    }
    rig.ends_unclean();
    let step = Step::new(&rig.client, false)?;
    let second = rig.client.device(1)?;
    step.executable.lowering(&second)?;
    rig.faults.on_device(1).lose_device();
    assert!(second.upload(&[0], [1]).and_then(|x| read(&x)).is_err());
    assert_error!(step.run(), Unavailable, "lost");
    assert_eq!(read(&step.xs[0])?, [1]);
    Ok(())
}

fn x9_a_call_on_several_devices_wins_or_loses_whole(rig: &Rig) -> Result<()> {
    if !rig.is_simulated() {
        return rig.skip("choice of the threads' order");
    }
    let race = |node: &sim::Node<'_>, rival: &str| {
        let client = node.client()?;
        let step = Step::new(&client, rival == "abort" || sim::choose(2) == 0)?;
        let mut p = Program::builder("overwrite");
        let y = p.input(vector(1));
        p.fill(y, 0);
        let (overwrite, mut reference) = (client.load(p.build()?)?, None);
        overwrite.lowering(&client.device(1)?)?;
        let interfere = || match rival {
            "delete" => step.xs[1].delete(),
            "reference" => reference = step.xs[1].external_reference().ok(),
            "release" => _ = step.ys[1].release().unwrap(),
            "donate" => [] = overwrite.execute(step.ys[1].donate()).unwrap(),
            _ => step.group.abort("a test"),
        };
        let outcome = sim::scope(|scope| {
            scope.spawn(interfere);
            step.run()
        });
        match outcome {
            Err(_) => assert_eq!(read(&step.xs[0])?, [1], "against {rival}"),
            Ok(runs) if rival == "abort" => runs.iter().for_each(|run| _ = run.done.wait()),
            Ok(runs) => {
                assert!(reference.is_none());
                step.check(&runs)?;
            }
        }
        Ok(())
    };
    for rival in ["delete", "reference", "release", "donate", "abort"] {
        rig.explore(|| Cluster::new(1, 2).run(|node| race(node, rival)).map(drop))?;
    }
    Ok(())
}

fn x8_calls_that_go_together_need_a_device_each(rig: &Rig) -> Result<()> {
    let (increment, (promise, gate)) = (rig.increment(1)?, rig.client.promise());
    let (x, y) = (rig.ints(&[1])?, rig.client.device(1)?.upload(&[2], [1])?);
    let both = |a, b| Call::run_all([a, b].map(|it: &Buffer| increment.call(it.donate()).after(&gate)));
    assert_error!(both(&x, &x), InvalidArgument, "a device of its own");

    let runs = both(&y, &x)?;
    assert!(runs.iter().all(|run| is_pending(&run.done)));
    promise.succeed();
    assert_eq!([read(&runs[0].outputs[0])?, read(&runs[1].outputs[0])?], [[3], [2]]);
    Ok(())
}
