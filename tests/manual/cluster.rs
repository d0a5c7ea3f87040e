//! cluster.md.

use std::time::Duration;

use greenroom::sim::{Cluster, explore};
use greenroom::{Client, Program, Reduction, Result, Shape};

#[test]
fn a_sum_over_the_job() -> Result<()> {
    let mut p = Program::builder("sum");
    let x = p.input("f32[1024]");
    p.all_reduce(x, x, Reduction::Sum);
    p.output(x);
    let program = p.build()?;

    let sum_on = |client: Client| {
        let gradients = client.device(0)?.upload(&[1.5f32; 1024], [1024])?;
        let program = program.clone();
        let all: Vec<_> = (0..client.topology().device_count()).collect();
        let (group, sum) = (client.group("all", &all)?, client.load(program)?);
        let run = sum.call(gradients.donate()).in_group(&group).run()?;
        assert_eq!(run.outputs[0].to_vec::<f32>().wait()?, [4.5; 1024]);
        Ok(())
    };
    explore(4, |_| Cluster::new(3, 1).run(|node| sum_on(node.client()?)));
    Ok(())
}

#[test]
fn sending_a_buffer() {
    explore(4, |_| {
        Cluster::new(1, 2).run(|node| {
            let client = node.client()?;
            let (device, buffer) = (client.device(1)?, client.device(0)?.upload(&[7], [1])?);
            let (shape, timeout) = (Shape::of::<i32>([1])?, Duration::from_secs(5));
            let incoming = device.receive(&[shape], Some(timeout))?.remove(0);
            let outgoing = client.send(&[&buffer], Some(timeout))?.remove(0);
            outgoing.to(&incoming.descriptor)?;
            assert_eq!(incoming.buffer.to_vec::<i32>().wait()?, [7]);
            outgoing.done().wait()
        })
    });
}

#[test]
fn a_simulated_cluster() {
    let train = |client: &Client| crate::descend(client).map(|weights| assert_eq!(weights, [0.5, 1.5, 2.5]));
    explore(100, |_| {
        let mut cluster = Cluster::new(4, 2);
        cluster.mishaps = 2;
        cluster.run(|node| train(&node.client()?))
    });
}
