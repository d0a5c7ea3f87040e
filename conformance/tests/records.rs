//! What nodes write for each other, changed and then given a right checksum, so that it is decoded.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use greenroom::cluster::{Store, Topology};
use greenroom::sim::{self, Cluster, SimOptions, Simulator};
use greenroom::{Client, ClientOptions, ErrorKind, Program, Reduction, Result, Shape};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CHECKSUM_BYTES: usize = 4;

/// A record with its fields changed. They follow the name, a NUL and the version.
fn forged(record: &[u8], change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let start = record.iter().position(|&byte| byte == 0).unwrap() + 2;
    let mut fields = record[start..record.len() - CHECKSUM_BYTES].to_vec();
    change(&mut fields);
    let mut bytes = [&record[..start], &fields].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Mostly these leave the fields readable, with other numbers in them.
fn edit(fields: &mut Vec<u8>, (how, at, byte): (usize, usize, u8)) {
    let Some(at) = at.checked_rem(fields.len()) else { return fields.extend([8, byte]) };
    match how {
        0 => fields[at] = byte,
        1 => fields[at] ^= 1 << (byte % 3),
        2 => _ = fields.splice(at..=at, [0xff; 9].into_iter().chain([1])),
        3 => fields.truncate(at),
        _ => fields.extend_from_within(at..),
    }
}

fn mock_topology(layout: &str) -> Vec<u8> {
    let (mut simulator, mut options) = (SimOptions::default(), ClientOptions::default());
    (simulator.devices, options.cluster.mock_topology) = (2, layout.parse().ok());
    Client::new(Arc::new(Simulator::new(simulator).unwrap()), options).unwrap().topology().to_bytes()
}

/// A protobuf field of bytes or of a message.
fn field(tag: u8, contents: &[u8]) -> Vec<u8> {
    let (mut bytes, mut len) = (vec![tag << 3 | 2], contents.len());
    while len >= 0x80 {
        bytes.push(len as u8 | 0x80);
        len >>= 7;
    }
    [&bytes[..], &[len as u8], contents].concat()
}

#[test]
fn a_topology_of_format_version_1_opens() {
    let stored = Topology::from_bytes(include_bytes!("data/2x3x2.topology-1")).unwrap();
    assert_eq!(stored.shape(), Some("2x3x2".parse().unwrap()));
    let last = stored.device(11).unwrap();
    assert_eq!((last.node, last.partition, last.compute_capability), (5, 1, (9, 0)));
}

#[test]
fn a_forged_topology_is_refused_or_is_consistent() {
    let (stored, accepted) = (mock_topology("2x3x2"), AtomicUsize::new(0));
    let config = ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(edits in prop::collection::vec((0..5usize, any::<usize>(), any::<u8>()), 1..4))| {
        let bytes = forged(&stored, |fields| edits.iter().for_each(|&it| edit(fields, it)));
        match Topology::from_bytes(&bytes) {
            Err(error) => {
                prop_assert!(error.kind() == ErrorKind::InvalidArgument && error.message().contains("topology"));
            }
            Ok(topology) => {
                accepted.fetch_add(1, Relaxed);
                let by_node = (0..topology.node_count())
                    .flat_map(|node| topology.devices_of(node).map(move |id| (id, node)));
                prop_assert!(topology.devices().map(|info| (info.id, info.node)).eq(by_node));
                let count = topology.device_count();
                if let Some(it) = topology.shape() {
                    prop_assert_eq!(it.partitions * it.nodes_per_partition * it.devices_per_node, count);
                }
                prop_assert!(topology.default_assignment(0, count, 1).is_ok());
                prop_assert_eq!(Topology::from_bytes(&topology.to_bytes()), Ok(topology));
            }
        }
    });
    assert!((400..3600).contains(&accepted.into_inner()));
}

#[test]
fn a_topology_past_its_limits_is_refused() -> Result<()> {
    let largest = mock_topology("65536x1x2");
    assert_eq!(Topology::from_bytes(&largest)?.node_count(), Topology::MAX_NODES);

    let (set, node) = (|devices: &[u8]| field(2, devices), field(3, &[]));
    for (fields, words) in [
        (Vec::new(), "1 to 65536 nodes, not 0"),
        (node.clone(), "node 0 has no devices"),
        ([set(&field(1, &[])), node.repeat(65537)].concat(), "not 65537"),
        ([set(&field(1, &[]).repeat(1025)), node.repeat(1024)].concat(), "at most 1048576 devices"),
        ([set(&field(1, &field(2, &[b'x'; 257]))), node.clone()].concat(), "at most 256 bytes"),
        (node.repeat(2 << 20), "at most 4 MiB"),
    ] {
        let error = Topology::from_bytes(&forged(&largest, |old| *old = fields)).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    Ok(())
}

fn drawn_forgery(record: &[u8]) -> Vec<u8> {
    let drawn = (sim::choose(5), sim::choose(256), sim::choose(256) as u8);
    forged(record, |fields| edit(fields, drawn))
}

/// Forges the nth record that is written, in the store itself.
#[derive(Debug)]
struct Forger {
    store: Arc<dyn Store>,
    written: Arc<AtomicUsize>,
    victim: usize,
}

impl Store for Forger {
    fn get(&self, key: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
        self.store.get(key, timeout)
    }

    fn put(&self, key: &str, value: &[u8], timeout: Duration) -> Result<()> {
        self.store.put(key, &self.passed(value), timeout)
    }

    fn insert(&self, key: &str, value: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.store.insert(key, &self.passed(value), timeout)
    }
}

impl Forger {
    fn passed(&self, value: &[u8]) -> Vec<u8> {
        if self.written.fetch_add(1, Relaxed) == self.victim { drawn_forgery(value) } else { value.into() }
    }
}

/// Joins, all-reduces and sends from host 1 to host 0, which writes every kind of record.
fn work(node: &sim::Node<'_>, options: ClientOptions, forges_descriptor: bool) -> Result<()> {
    let (mail, patience) = (node.options().cluster.store.unwrap(), options.cluster.collective_timeout);
    let client = Client::new(node.backend(), options)?;
    let mut p = Program::builder("sum");
    let x = p.input("i32[]");
    p.all_reduce(x, x, Reduction::Sum);
    p.output(x);
    let (sum, device, group) = (client.load(p.build()?)?, client.device(0)?, client.group("both", &[0, 1])?);
    let two = sum.call(device.upload(&[1], [])?.donate()).in_group(&group).run()?.outputs.remove(0);
    assert_eq!(two.to_vec::<i32>().wait()?, [2]);

    if node.id() == 0 {
        let incoming = device.receive(&[Shape::of::<i32>([])?], Some(patience))?.remove(0);
        let descriptor = &incoming.descriptor;
        let given = if forges_descriptor { drawn_forgery(descriptor) } else { descriptor.clone() };
        mail.put("descriptor", &given, patience)?;
        assert_eq!(incoming.buffer.to_vec::<i32>().wait()?, [2]);
        return Ok(());
    }
    sim::sleep(patience / 4);
    let outgoing = client.send(&[&two], None)?.remove(0);
    outgoing.to(&mail.get("descriptor", patience)?.unwrap_or_default())?;
    outgoing.done().wait()
}

/// How many hosts got an error. None may panic, hang, leak or get a wrong value.
fn failures(seeds: u64, forges_descriptor: bool, victim: fn() -> usize) -> usize {
    let failures = AtomicUsize::new(0);
    sim::explore(seeds, |_| {
        let (mut cluster, written, victim) = (Cluster::new(2, 1), Arc::<AtomicUsize>::default(), victim());
        let (options, timeout) = (&mut cluster.client.cluster, Duration::from_secs(2));
        [options.gather_timeout, options.join_timeout, options.collective_timeout] = [timeout; 3];
        cluster.time_limit = 10 * timeout;
        let main = |node: &sim::Node<'_>| {
            let mut options = node.options();
            let store = options.cluster.store.take().unwrap();
            options.cluster.store = Some(Arc::new(Forger { store, written: written.clone(), victim }));
            failures.fetch_add(work(node, options, forges_descriptor).is_err().into(), Relaxed);
            Ok(())
        };
        cluster.run(main).map(drop)
    });
    failures.into_inner()
}

#[test]
fn with_nothing_forged_the_job_succeeds() {
    assert_eq!(failures(4, false, || usize::MAX), 0);
}

#[test]
fn a_forged_descriptor_ends_within_the_deadline() {
    assert!(failures(60, true, || usize::MAX) >= 30);
}

#[test]
fn a_forged_record_in_the_store_ends_within_the_deadline() {
    assert!(failures(200, false, || sim::choose(22)) >= 50);
}
