//! Silences that are no deaths, and senders that race.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use greenroom::cluster::Store;
use greenroom::sim::{self, Cluster, explore};
use greenroom::{Client, Error, ErrorKind, Program, Reduction, Result, Shape};

/// Several times what a silent node is given.
const LONG: Duration = Duration::from_secs(40);

fn sum() -> Result<Program> {
    let mut p = Program::builder("sum");
    let x = p.input("i32[]");
    p.all_reduce(x, x, Reduction::Sum);
    p.output(x);
    p.build()
}

#[derive(Debug)]
struct Fillable {
    store: Arc<dyn Store>,
    is_full: Arc<AtomicBool>,
}

impl Store for Fillable {
    fn get(&self, key: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
        self.store.get(key, timeout)
    }

    fn put(&self, key: &str, value: &[u8], timeout: Duration) -> Result<()> {
        if self.is_full.load(SeqCst) {
            return Err(Error::new(ErrorKind::Unavailable, "no space is left"));
        }
        self.store.put(key, value, timeout)
    }
}

#[test]
fn nobody_is_taken_for_dead_while_the_store_is_full() {
    explore(3, |_| {
        let is_full = Arc::new(AtomicBool::new(false));
        Cluster::new(2, 1).run(|node| {
            let mut options = node.options();
            let fillable = |store| Arc::new(Fillable { store, is_full: is_full.clone() }) as _;
            options.cluster.store = options.cluster.store.map(fillable);
            let client = Client::new(node.backend(), options)?;
            let (group, sum) = (client.group("all", &[0, 1])?, client.load(sum()?)?);
            for fills in [true, false] {
                let x = client.device(0)?.upload(&[1], [])?;
                assert_eq!(sum.call(&x).in_group(&group).run()?.outputs[0].to_vec::<i32>().wait()?, [2]);
                if fills {
                    sim::sleep(Duration::from_secs(1));
                    is_full.store(true, SeqCst);
                    sim::sleep(LONG);
                    is_full.store(false, SeqCst);
                }
            }
            Ok(())
        })
    });
}

#[test]
fn a_run_may_end_long_after_a_peer_has_left_in_good_order() {
    explore(3, |_| {
        Cluster::new(2, 1).run(|node| {
            let client = node.client()?;
            let (group, sum) = (client.group("all", &[0, 1])?, client.load(sum()?)?);
            let x = client.device(0)?.upload(&[1], [])?;
            sum.call(&x).in_group(&group).run()?.done.wait()?;
            let hold = (node.id() == 0).then(|| node.faults().hold_queues(""));
            let run = sum.call(x.donate()).in_group(&group).run()?;
            if let Some(_hold) = hold {
                sim::sleep(LONG);
            }
            assert_eq!(run.outputs[0].to_vec::<i32>().wait()?, [2]);
            Ok(())
        })
    });
}

#[test]
fn of_two_sends_to_one_descriptor_the_loser_hears_at_once() {
    explore(20, |_| {
        Cluster::new(1, 3).run(|node| {
            let client = node.client()?;
            let incoming = client.device(0)?.receive(&[Shape::of::<i32>([])?], None)?.remove(0);
            let (first, second) = (client.device(1)?.upload(&[1], [])?, client.device(2)?.upload(&[2], [])?);
            let sends = client.send(&[&first, &second], None)?;
            sends.iter().try_for_each(|send| send.to(&incoming.descriptor))?;
            let winner = incoming.buffer.to_vec::<i32>().wait()?[0] as usize - 1;
            let lost = sends[1 - winner].done().wait_timeout(LONG).expect("the loser is still waiting");
            assert!(lost.unwrap_err().message().contains("another send"));
            sends[winner].done().wait()
        })
    });
}

/// Node 0 receives with no timeout. `others` gets each other node, and the descriptor.
fn receive_among_three(
    others: impl Fn(&sim::Node<'_>, &Client, &[u8]) -> Result<()> + Sync,
    check: impl Fn(Result<Vec<i32>>) + Sync,
) {
    explore(2, |_| {
        let mut cluster = Cluster::new(3, 1);
        (cluster.client.cluster.collective_timeout, cluster.time_limit) = (LONG, 10 * LONG);
        cluster.run(|node| {
            let (client, mail) = (node.client()?, node.options().cluster.store.unwrap());
            if node.id() > 0 {
                sim::sleep(Duration::from_secs(1));
                return others(node, &client, &mail.get("descriptor", LONG)?.unwrap());
            }
            let incoming = client.device(0)?.receive(&[Shape::of::<i32>([])?], None)?.remove(0);
            mail.put("descriptor", &incoming.descriptor, LONG)?;
            check(incoming.buffer.to_vec().wait());
            Ok(())
        })
    });
}

fn assert_dead(outcome: Result<Vec<i32>>, node: usize) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unavailable && error.message().contains(&format!("node {node} is dead")),
        "{error}"
    );
}

#[test]
fn a_receive_ends_if_its_sender_dies_before_it_sends() {
    let others = |node: &sim::Node<'_>, _: &Client, _: &[u8]| match node.id() {
        1 => node.crash(None),
        _ => {
            sim::sleep(3 * LONG);
            Ok(())
        }
    };
    receive_among_three(others, |outcome| assert_dead(outcome, 1));
}

#[test]
fn a_receive_awaits_a_slow_sender_for_as_long_as_that_lives() {
    for dies in [false, true] {
        let others = |node: &sim::Node<'_>, client: &Client, descriptor: &[u8]| {
            if node.id() == 2 {
                node.crash(None);
            }
            let (promise, computed) = client.promise();
            let x = client.device(0)?.upload(&[7], [])?.donate_after(&computed)?;
            let send = client.send(&[&x], None)?.remove(0);
            send.to(descriptor)?;
            sim::sleep(3 * LONG);
            if dies {
                node.crash(None);
            }
            promise.succeed();
            send.done().wait()
        };
        receive_among_three(others, |outcome| match dies {
            true => assert_dead(outcome, 1),
            false => assert_eq!(outcome, Ok(vec![7])),
        });
    }
}
