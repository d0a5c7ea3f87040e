//! Bringing a group's nodes together.
//!
//! Each attempt to form a group of one name and list of devices is a *generation*, with its own
//! keys. A node skips the generations that have been decided, so nodes that have failed or restarted
//! different numbers of times still meet in the same one.

use prost::Message;

use crate::cluster::board::Board;
use crate::cluster::heartbeat::Life;
use crate::cluster::meeting::Meeting;
use crate::cluster::record::{Digest, listed, records};
use crate::runtime::Runtime;
use crate::sealed::Sealed;
use crate::{Error, ErrorKind, Result};

/// One node's, or all nodes' in order.
#[derive(Clone, PartialEq, Message)]
struct Incarnations {
    #[prost(uint64, repeated, tag = "1")]
    numbers: Vec<u64>,
}

records!(Incarnations = "list of incarnations");

/// Gives the group's part of the store, and the process that each node has in it.
pub(super) fn meet(
    runtime: &Runtime,
    name: &str,
    devices: &[usize],
    nodes: &[usize],
) -> Result<(Board, Vec<Life>)> {
    let (node, options) = (&runtime.node, &runtime.options.cluster);
    if nodes.len() == 1 || options.mock_collectives {
        return Ok((node.board.private(), vec![node.life]));
    } else if !options.has_peers() {
        return Err(Error::new(
            ErrorKind::FailedPrecondition,
            "the other nodes of a mock topology do not exist: set `mock_collectives` to rehearse without them",
        ));
    }
    let board = node.board.for_at_most(options.join_timeout);
    if board.persist(|| node.life.has_successor(&board))? {
        let message = format!("another process has taken over as node {}", node.life.node);
        return Err(Error::new(ErrorKind::FailedPrecondition, message));
    }
    let kind = devices.iter().fold(Digest::new().of(name), |sum, &id| sum.of((id as u64).to_le_bytes())).0;
    let mine = Incarnations { numbers: vec![node.life.incarnation] };
    loop {
        let generation = *node.generations.lock().entry(kind).and_modify(|last| *last += 1).or_insert(1);
        let folder = format!("group/{kind:016x}/{generation}");
        let mut meeting =
            Meeting::new(board.within(&folder).within("form"), nodes, node.life.node, mine.clone());
        if board.persist(|| meeting.verdict())?.is_some() {
            continue;
        }
        if board.persist(|| meeting.attend())?.is_some_and(|standing| standing != mine) {
            board.persist(|| meeting.conclude(Err(node.life.restarted())))?;
            continue;
        }
        let gather = |all: &[Incarnations]| {
            Ok(Incarnations { numbers: all.iter().flat_map(|it| it.numbers.clone()).collect() }.seal())
        };
        let verdict = match board.poll(|| meeting.advance(gather))? {
            Some(verdict) => verdict,
            None => {
                let absent =
                    Some(meeting.absent()?).filter(|absent| !absent.is_empty()).unwrap_or(nodes[..1].into());
                let (absent, timeout) = (listed("node", &absent), options.join_timeout);
                let message =
                    format!("{absent} did not join within {timeout:?}, with this name and these devices");
                meeting.conclude(Err(Error::new(ErrorKind::DeadlineExceeded, message)))?
            }
        };
        let numbers = match verdict.result() {
            // A node has restarted, and waits in the next generation.
            Err(error) if error.kind() == ErrorKind::Unavailable => continue,
            result => Incarnations::unseal(&result?)?.numbers,
        };
        crate::error::ensure!(numbers.len() == nodes.len(), "the store holds another group under its key");
        let lives = nodes.iter().zip(numbers).map(|(&node, incarnation)| Life { node, incarnation });
        return Ok((node.board.within(&folder), lives.collect()));
    }
}
