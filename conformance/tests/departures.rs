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
