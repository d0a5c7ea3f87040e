//! The shipped locking code under loom, with the simulator checking every backend call.
//! `scripts/loom` runs it.
#![cfg(loom)]

mod cluster;
mod host;
mod user;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use greenroom_model::backend::Backend;
use greenroom_model::backend::host::Progress;
use greenroom_model::faults::Faults;
use greenroom_model::{Buffer, Call, Client, ErrorKind, Executable, Program, Result};
use greenroom_sim::loom::{JoinHandle, Model, spawn};
use greenroom_sim::{SimOptions, Simulator};
use host::{Flag, check, check_on};

/// The progress policy of a real GPU.
const THREADS: Progress = Progress::Background { workers: 1 };

fn one(client: &Client, value: i32) -> Buffer {
    let buffer = client.device(0).unwrap().upload(&[value], [1]).unwrap();
    buffer.ready().wait().unwrap();
    buffer
}

/// `(x, value) -> (value in place of x, the old x)`
fn exchange(client: &Client) -> Executable {
    let mut p = Program::builder("exchange");
    let (x, value) = (p.input("i32[1]"), p.scalar::<i32>());
    p.output(x);
    let old = p.new_output("i32[1]");
    p.copy(x, old);
    p.fill(x, value);
    client.load(p.build().unwrap()).unwrap()
}

fn read(buffer: &Buffer) -> Result<i32> {
    Ok(buffer.to_vec().wait()?[0])
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, word: &str) {
    let error = result.unwrap_err();
    assert!(error.message().contains(word), "{error:?}");
}

/// Donates `x` on another thread, to be overwritten with `value`.
fn donor(exchange: &Executable, x: &Buffer, value: i32) -> JoinHandle<Result<[Buffer; 2]>> {
    let (exchange, x) = (exchange.clone(), x.clone());
    spawn(move || exchange.execute((x.donate(), value)))
}

#[track_caller]
fn assert_exchanged(outputs: Result<[Buffer; 2]>, new: i32, old: i32) {
    assert_eq!(outputs.unwrap().each_ref().map(read), [Ok(new), Ok(old)]);
}

#[test]
fn two_donors_and_a_reader() {
    check(
        Progress::Inline,
        |_| {},
        |client| {
            let (exchange, x) = (exchange(client), one(client, 1));
            let donors = [donor(&exchange, &x, 2), donor(&exchange, &x, 3)];
            let download = x.to_vec::<i32>();
            match donors.map(|donor| donor.join()) {
                [won @ Ok(_), lost] => (assert_exchanged(won, 2, 1), assert_refused(lost, "donated")),
                [lost, won] => (assert_exchanged(won, 3, 1), assert_refused(lost, "donated")),
            };
            match download.wait() {
                Ok(old) => assert_eq!(old, [1]),
                refused => assert_refused(refused, "donated"),
            }
        },
    );
}

#[test]
fn a_donor_on_two_devices_against_a_donor_on_the_second() {
    check_on(
        2,
        Progress::Inline,
        |_| {},
        |client| {
            let (exchange, x) = (exchange(client), one(client, 1));
            let y = client.device(1).unwrap().upload(&[5], [1]).unwrap();
            y.ready().wait().unwrap();
            exchange.lowering(y.device()).unwrap();
            let donor = donor(&exchange, &y, 2);
            let both = Call::run_all([&x, &y].map(|it| exchange.call((it.donate(), 3))));
            match (both, donor.join()) {
                (Ok(runs), lost) => {
                    assert_refused(lost, "donated");
                    assert_eq!([read(&runs[0].outputs[1]), read(&runs[1].outputs[1])], [Ok(1), Ok(5)]);
                }
                (lost, won) => {
                    assert_refused(lost, "donated");
                    assert_exchanged(won, 2, 5);
                    assert_eq!(read(&x), Ok(1));
                }
            }
        },
    );
}

#[test]
fn donation_against_delete() {
    check(
        Progress::Inline,
        |_| {},
        |client| {
            let (exchange, x) = (exchange(client), one(client, 1));
            let donor = donor(&exchange, &x, 2);
            x.delete();
            match donor.join() {
                won @ Ok(_) => assert_exchanged(won, 2, 1),
                lost => assert_refused(lost, "deleted"),
            }
        },
    );
}

#[test]
fn donation_against_an_external_reference_or_a_release() {
    fn race(client: &Client, take: fn(&Buffer) -> Result<greenroom_model::RawBuffer>, refusal: &str) {
        let (exchange, x) = (exchange(client), one(client, 1));
        let donor = donor(&exchange, &x, 2);
        match (take(&x), donor.join()) {
            (Ok(raw), lost) => {
                assert_refused(lost, refusal);
                assert_eq!(raw.read_bytes(0, 4).wait().unwrap(), [1, 0, 0, 0]);
            }
            (lost, won) => _ = (assert_refused(lost, "donated"), assert_exchanged(won, 2, 1)),
        }
    }
    check(Progress::Inline, |_| {}, |client| race(client, Buffer::external_reference, "external reference"));
    check(Progress::Inline, |_| {}, |client| race(client, |x| Ok(x.release()?.0), "deleted"));
}

#[test]
fn a_refused_donation_against_a_reader() {
    check(
        Progress::Inline,
        |options| options.memory_limit = Some(256),
        |client| {
            let (exchange, x) = (exchange(client), one(client, 1));
            let donor = donor(&exchange, &x, 2);
            assert_eq!(read(&x), Ok(1));
            assert_eq!(donor.join().unwrap_err().kind(), ErrorKind::ResourceExhausted);
            assert!(!x.is_deleted());
        },
    );
}

#[test]
fn a_dropped_promise_against_a_waiter() {
    fn model(client: &Client) {
        let (exchange, x, (promise, gate)) = (exchange(client), one(client, 1), client.promise());
        let dropper = spawn(move || drop(promise));
        let run = exchange.call((x.donate(), 2)).after(&gate).run().unwrap();
        assert_eq!(run.done.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        dropper.join();
    }
    check(Progress::Inline, |_| {}, model);
}

#[test]
fn a_waker_against_completion() {
    struct Raise(Flag);
    impl Wake for Raise {
        fn wake(self: Arc<Self>) {
            self.0.raise();
        }
    }
    fn model(client: &Client) {
        let x = client.device(0).unwrap().upload(&[1], [1]).unwrap();
        let raise = Arc::new(Raise(Flag::default()));
        let (waker, mut download) = (Waker::from(raise.clone()), pin!(x.to_vec::<i32>()));
        loop {
            match download.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(values) => return assert_eq!(values, Ok(vec![1])),
                Poll::Pending => raise.0.wait(),
            }
        }
    }
    check(THREADS, |_| {}, model);
}

#[test]
fn two_threads_on_one_graph_and_one_slot() {
    check(
        Progress::Inline,
        |options| options.max_in_flight = 1,
        |client| {
            let (exchange, x, y) = (exchange(client), one(client, 1), one(client, 2));
            let other = donor(&exchange, &x, 3);
            let mine = exchange.execute((y.donate(), 4));
            assert_exchanged(other.join(), 3, 1);
            assert_exchanged(mine, 4, 2);
        },
    );
}

#[test]
fn eviction_against_a_launch() {
    check(
        Progress::Inline,
        |_| {},
        |client| {
            let (exchange, x) = (exchange(client), one(client, 1));
            let [x, _] = exchange.execute((x.donate(), 2)).unwrap();
            let launcher = donor(&exchange, &x, 3);
            client.device(0).unwrap().release_caches().unwrap();
            assert_exchanged(launcher.join(), 3, 2);
        },
    );
}

#[test]
fn a_retry_against_a_free() {
    check(
        Progress::Inline,
        |options| options.memory_limit = Some(512),
        |client| {
            let device = client.device(0).unwrap();
            // Its upload is still pending, so the memory is on its way back and must be waited for.
            drop(device.upload(&[1], [1]).unwrap());
            let trimmer = spawn({
                let device = device.clone();
                move || device.release_caches().unwrap()
            });
            let whole = device.upload(&[2; 128], [128]).unwrap();
            trimmer.join();
            assert_eq!(read(&whole), Ok(2));
        },
    );
}

#[test]
fn the_last_handles_against_each_other() {
    check(
        THREADS,
        |_| {},
        |client| {
            let x = client.device(0).unwrap().upload(&[1], [1]).unwrap();
            let (ready, called) = (x.ready(), Arc::new(Flag::default()));
            let raise = called.clone();
            ready.on_ready(move |result| {
                assert_eq!(result, Ok(()));
                drop(x);
                raise.raise();
            });
            drop(ready);
            called.wait();
        },
    );
}

/// A handle may outlive a shutdown. That is reported, and nothing else goes wrong.
#[track_caller]
fn shut_down_beside_other_handles(client: &Client) {
    if let Err(error) = client.clone().shutdown() {
        assert!(error.message().contains("outlived"), "{error:?}");
    }
}

#[test]
fn shutdown_against_a_donor_and_a_reader() {
    check(
        Progress::Inline,
        |_| {},
        |client| {
            let (exchange, x) = (exchange(client), one(client, 1));
            let download = x.to_vec::<i32>();
            let donor = donor(&exchange, &x, 2);
            drop((exchange, x));
            shut_down_beside_other_handles(client);
            assert_eq!(download.wait(), Ok(vec![1]));
            assert_exchanged(donor.join(), 2, 1);
        },
    );
}

#[test]
fn shutdown_against_a_promise_and_a_drop() {
    check(
        Progress::Inline,
        |_| {},
        |client| {
            let (exchange, x, (promise, gate)) = (exchange(client), one(client, 1), client.promise());
            let run = exchange.call((x.donate(), 2)).after(&gate).run().unwrap();
            let releaser = spawn(move || {
                promise.succeed();
                drop((run.outputs, exchange));
            });
            shut_down_beside_other_handles(client);
            releaser.join();
            assert_eq!((run.done.wait(), client.clone().shutdown()), (Ok(()), Ok(())));
        },
    );
}

#[test]
fn shutdown_against_the_poller_and_a_callback() {
    check(
        THREADS,
        |_| {},
        |client| {
            let x = client.device(0).unwrap().upload(&[1], [1]).unwrap();
            x.ready().on_ready(move |_| drop(x));
            assert_eq!(client.clone().shutdown(), Ok(()), "the callback had not yet dropped its buffer");
        },
    );
}

#[test]
fn a_poll_against_the_loss_of_a_held_device() {
    fn race() {
        let faults = Faults::default();
        let simulator = Arc::new(Simulator::new(SimOptions::default()).unwrap());
        let (real, device) = (simulator.devices().remove(0), faults.wrap(simulator).devices().remove(0));
        let (queue, hold) = (device.create_queue("compute", 0).unwrap(), faults.hold_queues(""));
        // SAFETY: it is the first signal of a live queue.
        unsafe { device.signal(queue, 1) }.unwrap();
        real.synchronize(queue).unwrap();
        let poller = spawn(move || device.completed(queue));
        faults.lose_device();
        drop(hold);
        assert_ne!(poller.join(), Ok(1), "progress showed although it was held until the loss");
    }
    Model::default().check(|_| race());
}
