//! The rules that a transport sets for its callers.

use std::sync::Arc;
use std::thread;

use greenroom_model::backend::{
    Access, Action, BackendDevice, Collective, Command, CommunicatorId, Exchange, GraphId, Heap, Node,
    QueueId, Region, Transport,
};
use greenroom_model::{ElementType, Result};
use greenroom_sim::{Finding, FindingKind, SimOptions};

use crate::rig::{Rig, SEEDS, checked, command, fill, node, origin};

/// One device, with two queues and a byte of memory for each.
struct Rank {
    device: Arc<dyn BackendDevice>,
    queues: [QueueId; 2],
    bytes: [Region; 2],
}

fn broadcast() -> Collective {
    Collective::new(Exchange::Broadcast { root: 0 }, ElementType::U8)
}

impl Rank {
    fn transport(&self) -> &dyn Transport {
        self.device.transport().unwrap()
    }

    fn collective(&self, communicator: CommunicatorId, byte: usize) -> Command {
        let operands = [Access::Read, Access::Write].map(|access| (self.bytes[byte], access));
        command(Action::Collective { communicator, collective: broadcast() }, &operands)
    }

    fn submit(&self, communicator: CommunicatorId, queue: usize) -> Result<()> {
        checked!(self.device.submit(self.queues[queue], &self.collective(communicator, queue), origin()))
    }

    fn nodes(&self, communicator: CommunicatorId, byte: usize) -> [Node; 1] {
        [node("broadcast", self.collective(communicator, byte), 0, &[])]
    }

    fn capture(&self, communicator: CommunicatorId) -> Result<GraphId> {
        checked!(self.device.build_graph(&self.nodes(communicator, 0)))
    }

    fn launch(&self, graph: GraphId) -> Result<()> {
        checked!(self.device.launch_graph(self.queues[0], graph, origin()))
    }
}

/// Two devices of one process.
struct Pair([Rank; 2]);

impl Pair {
    fn new(rig: &Rig) -> Result<Self> {
        let rank = |index: usize| -> Result<_> {
            let device = rig.backend.devices().remove(index);
            let queues = [device.create_queue("first", 0)?, device.create_queue("second", 0)?];
            let bytes = queues.map(|_| Region { address: device.allocate(Heap::Device, 1).unwrap(), len: 1 });
            for (queue, byte) in queues.into_iter().zip(bytes) {
                checked!(device.submit(queue, &fill(byte, 7), origin()))?;
                device.synchronize(queue)?;
            }
            Ok(Rank { device, queues, bytes })
        };
        Ok(Self([rank(0)?, rank(1)?]))
    }

    /// Calls `body` for each rank in turn, on this thread or on one for each.
    fn drive(&self, one_thread: bool, body: impl Fn(usize, &Rank) -> Result<()> + Sync) -> Result<()> {
        self.0.iter().enumerate().try_for_each(|(index, rank)| match one_thread {
            true => body(index, rank),
            false => thread::scope(|scope| scope.spawn(|| body(index, rank)).join().unwrap()),
        })
    }

    fn each(&self, body: impl Fn(usize, &Rank) -> Result<()> + Sync) -> Result<()> {
        self.drive(false, body)
    }

    fn open(&self) -> Result<()> {
        self.each(|index, rank| rank.transport().allow_peer_access(1 - index))
    }

    fn connect(&self, one_thread: bool) -> Result<[CommunicatorId; 2]> {
        let invitation = self.0[0].transport().invite()?;
        let ids = [self.0[0].transport().create(0, 2)?, self.0[1].transport().create(1, 2)?];
        let ready = |index: usize, rank: &Rank| rank.transport().is_ready(ids[index]).map(|it| assert!(it));
        self.drive(one_thread, |index, rank| rank.transport().connect(ids[index], &invitation))?;
        self.drive(true, ready)?;
        self.drive(true, |index, rank| rank.transport().prepare(ids[index], &broadcast(), [1, 1]))?;
        self.drive(true, ready).map(|()| ids)
    }

    fn communicator(&self) -> Result<[CommunicatorId; 2]> {
        self.open().and_then(|()| self.connect(false))
    }
}

/// Runs a script under many seeds, with and without its bug, which must be found. Gives the finding.
fn twins(kind: FindingKind, script: impl Fn(&Pair, bool) -> Result<()>) -> Finding {
    let run = |seed, buggy| {
        let mut options = SimOptions::seeded(seed);
        options.devices = 2;
        let rig = Rig::new(options);
        let pair = Pair::new(&rig).unwrap();
        let outcome = script(&pair, buggy);
        if !buggy {
            outcome.clone().unwrap();
            pair.each(|_, rank| rank.queues.iter().try_for_each(|&it| rank.device.synchronize(it))).unwrap();
        }
        (outcome, rig.simulator.findings())
    };
    let finding = |seed| {
        assert_eq!(run(seed, false).1, []);
        let (outcome, mut findings) = run(seed, true);
        assert_eq!(outcome.expect_err("the bug is found").find_cause(), findings.first());
        assert_eq!(findings[0].kind, kind);
        findings.remove(0)
    };
    (0..SEEDS).map(finding).collect::<Vec<_>>().remove(0)
}

#[test]
fn one_rank_launches_a_graph_and_the_other_makes_a_call() {
    let finding = twins(FindingKind::CollectiveMismatch, |pair, buggy| {
        let ids = pair.communicator()?;
        pair.each(|index, rank| match buggy && index == 1 {
            true => rank.submit(ids[index], 0),
            false => rank.launch(rank.capture(ids[index])?),
        })
    });
    assert!(finding.message.contains("rank 1 outside a graph, and rank 0 from capture 1"), "{finding}");
}

#[test]
fn one_rank_captures_again_by_itself() {
    for by_update in [false, true] {
        let finding = twins(FindingKind::CollectiveMismatch, |pair, buggy| {
            let ids = pair.communicator()?;
            pair.each(|index, rank| {
                let mut graph = rank.capture(ids[index])?;
                rank.launch(graph)?;
                match (buggy && index == 0, by_update) {
                    (true, _) => {}
                    (_, true) => {
                        _ = checked!(rank.device.update_graph(graph, &rank.nodes(ids[index], 1), &[0]))?
                    }
                    (_, false) => graph = rank.capture(ids[index])?,
                }
                rank.launch(graph)
            })
        });
        assert!(finding.message.contains("rank 1 from capture 2, and rank 0 from capture 1"), "{finding}");
    }
}

#[test]
fn two_communicators_run_side_by_side_on_a_device() {
    let finding = twins(FindingKind::CollectiveOrder, |pair, buggy| {
        let (first, second) = (pair.communicator()?, pair.communicator()?);
        pair.each(|index, rank| {
            rank.submit(first[index], 0)?;
            if !buggy {
                checked!(rank.device.signal(rank.queues[0], 1))?;
                rank.device.wait(rank.queues[1], rank.queues[0], 1)?;
            }
            rank.submit(second[index], 1)
        })
    });
    assert_eq!(finding.sites.len(), 2, "{finding}");
}

#[test]
fn two_devices_use_two_communicators_in_opposite_orders() {
    let finding = twins(FindingKind::CollectiveOrder, |pair, buggy| {
        let both = [pair.communicator()?, pair.communicator()?];
        pair.each(|index, rank| {
            let order = if buggy && index == 1 { [0, 1, 0] } else { [0, 0, 1] };
            order.iter().try_for_each(|&which| rank.submit(both[which][index], 0))
        })
    });
    assert!(finding.message.contains("opposite order"), "{finding}");
}

#[test]
fn one_thread_connects_two_ranks() {
    twins(FindingKind::CollectiveThread, |pair, buggy| {
        pair.open().and_then(|()| pair.connect(buggy).map(drop))
    });
}

#[test]
fn one_thread_submits_for_two_ranks() {
    twins(FindingKind::CollectiveThread, |pair, buggy| {
        let ids = pair.communicator()?;
        pair.drive(buggy, |index, rank| (0..2).try_for_each(|_| rank.submit(ids[index], 0)))
    });
}

#[test]
fn one_thread_launches_graphs_for_two_ranks() {
    twins(FindingKind::CollectiveThread, |pair, buggy| {
        let ids = pair.communicator()?;
        pair.drive(buggy, |index, rank| rank.launch(rank.capture(ids[index])?))
    });
}

#[test]
fn a_peer_in_the_process_cannot_reach_the_memory() {
    let finding = twins(FindingKind::PeerAccess, |pair, buggy| {
        pair.0[0].transport().allow_peer_access(1)?;
        if !buggy {
            pair.0[1].transport().allow_peer_access(0)?;
        }
        let ids = pair.connect(false)?;
        pair.each(|index, rank| rank.submit(ids[index], 0))
    });
    assert_eq!(finding.device, Some(1));
}
