//! What a client knows of its job, where no other node is needed to show it.

use std::sync::Arc;

use greenroom::backend::Fabric;
use greenroom::cluster::{ClusterOptions, MemoryStore, Store, Topology, TopologyShape};
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Client, ClientOptions, Result};

use crate::harness::Rig;
use crate::kernels::read;

cases![
    b16_a_remote_device_has_no_statistics: once,
    d1_a_client_reports_itself_and_takes_options: once,
    d2_a_device_reports_its_place_and_kind: once,
    d3_fabric_info_is_a_uuid_and_a_clique_or_absent: once,
    d4_a_remote_device_is_listed_and_refused: once,
    d5_several_nodes_need_a_store_and_an_id_in_range: once,
    d10_a_topology_is_stored_and_damage_is_refused: once,
    d11_a_mock_topology_needs_no_peers: once,
    d12_the_default_assignment_prefers_local_devices: once,
    d24_one_device_rehearses_a_large_job,
];

/// A client as node `node` of a mock topology with two devices on each host.
fn mock(rig: &Rig, shape: &str, node: usize) -> Result<Client> {
    let shape = shape.parse()?;
    Ok(rig
        .with_options(|options| {
            (options.cluster.mock_topology, options.cluster.node_id) = (Some(shape), node)
        })?
        .client)
}

fn b16_a_remote_device_has_no_statistics(rig: &Rig) -> Result<()> {
    let client = mock(rig, "1x2x2", 1)?;
    let stats = |id| client.device_by_id(id)?.memory_stats();
    assert_eq!(stats(2)?.bytes_in_use, 0);
    assert_error!(stats(1), FailedPrecondition, "device 1 is remote");
    Ok(())
}

fn d1_a_client_reports_itself_and_takes_options(rig: &Rig) -> Result<()> {
    assert!(!rig.client.platform_name().is_empty() && !rig.client.platform_version().is_empty());
    assert_eq!((rig.client.node_id(), rig.client.incarnation(), rig.client.store().is_none()), (0, 1, true));
    if rig.is_simulated() || rig.is_cuda() {
        assert_eq!(rig.capabilities().checks, rig.is_simulated());
    }

    let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    let chosen = rig.with_options(|options| {
        (options.visible_devices, options.memory_limit, options.staging_bytes) =
            (Some(vec![1]), Some(4096), 6 << 20);
        options.cluster.store = Some(store.clone());
    })?;
    assert!(chosen.client.store().is_some_and(|given| Arc::ptr_eq(given, &store)));
    assert_eq!(chosen.client.devices().len(), 1);
    assert_eq!((chosen.device.id(), chosen.device.info().ordinal), (0, rig.client.device(1)?.info().ordinal));
    assert_error!(chosen.ints(&[0; 2048]), ResourceExhausted, "4096 allowed");
    assert_eq!(read(&chosen.ints(&[7])?)?, [7]);
    assert!((1..=6 << 20).contains(&chosen.device.staging_bytes()));

    assert_eq!(rig.with_options(|options| options.cluster.local_id = Some(1))?.client.devices().len(), 1);
    assert_error!(
        rig.with_options(|options| options.cluster.local_id = Some(2)),
        InvalidArgument,
        "local id 2"
    );
    for (visible, word) in [(vec![], "empty"), (vec![9], "no device 9"), (vec![0, 0], "twice")] {
        assert_error!(
            rig.with_options(|options| options.visible_devices = Some(visible)),
            InvalidArgument,
            word
        );
    }
    Ok(())
}

fn d2_a_device_reports_its_place_and_kind(rig: &Rig) -> Result<()> {
    let device = mock(rig, "2x3x2", 4)?.device(1)?;
    let (info, description) = (device.info(), device.description());
    assert_eq!((device.id(), info.id, info.node, info.partition, info.coordinates), (9, 9, 4, 1, [1, 1, 1]));
    assert_eq!(
        (info.ordinal, &info.kind, &info.vendor),
        (description.ordinal, &description.kind, &description.vendor)
    );
    let (major, _) = description.compute_capability;
    assert_eq!(
        (info.compute_capability, info.core_count),
        (description.compute_capability, description.core_count)
    );
    assert!(major >= 5 && info.core_count > 0 && !info.kind.is_empty() && !info.vendor.is_empty());
    Ok(())
}

fn d3_fabric_info_is_a_uuid_and_a_clique_or_absent(rig: &Rig) -> Result<()> {
    let own = rig.device.info().fabric;
    assert!(own.is_none_or(|fabric| !rig.is_simulated() && fabric.cluster != [0; 16]), "{own:?}");

    let mut options = SimOptions::default();
    options.fabric = Some(Fabric { cluster: std::array::from_fn(|index| 0xf0 | index as u8), clique: 7 });
    let client = Client::new(Arc::new(Simulator::new(options)?), ClientOptions::default())?;
    let stored = Topology::from_bytes(&client.topology().to_bytes())?;
    let text = stored.device(0)?.fabric.map(|fabric| fabric.to_string());
    assert_eq!(text.as_deref(), Some("f0f1f2f3-f4f5-f6f7-f8f9-fafbfcfdfeff/7"));
    Ok(())
}

fn d4_a_remote_device_is_listed_and_refused(rig: &Rig) -> Result<()> {
    let client = mock(rig, "1x3x2", 1)?;
    assert_eq!(Vec::from_iter(client.topology().devices().map(|info| info.node)), [0, 0, 1, 1, 2, 2]);
    assert_eq!(Vec::from_iter(client.devices().iter().map(|device| device.id())), [2, 3]);
    assert_error!(client.device_by_id(4), FailedPrecondition, "remote", "node 2");
    assert_error!(client.device_by_id(6), InvalidArgument, "no device 6");
    assert_error!(client.group("elsewhere", &[0, 5]), InvalidArgument, "none of its devices is on node 1");

    let x = client.device_by_id(2)?.upload(&[1, 2], [2])?;
    let copy = x.copy_to(&client.device_by_id(3)?.memory())?;
    assert_eq!((copy.device().id(), read(&copy)?), (3, vec![1, 2]));
    Ok(())
}

fn d5_several_nodes_need_a_store_and_an_id_in_range(rig: &Rig) -> Result<()> {
    assert_eq!((rig.client.topology().node_count(), rig.client.topology().device_count()), (1, 2));
    let with = |cluster| rig.with_options(|options| options.cluster = cluster);
    let job = |name, id, count| ClusterOptions::new(Arc::new(MemoryStore::default()), name, id, count);
    let mut storeless = job("job", 0, 2);
    storeless.store = None;
    assert_error!(with(storeless), InvalidArgument, "2 nodes needs a key-value store");
    assert_error!(with(job("job", 2, 2)), InvalidArgument, "node id 2 is out of range");
    assert_error!(with(job("job", 0, 0)), InvalidArgument, "not 0");
    assert_error!(with(job("job", 0, usize::MAX)), InvalidArgument, "65536 nodes");
    assert_error!(with(job("", 0, 2)), InvalidArgument, "needs a name");
    Ok(())
}

fn d10_a_topology_is_stored_and_damage_is_refused(rig: &Rig) -> Result<()> {
    let client = mock(rig, "2x3x2", 0)?;
    let bytes = client.topology().to_bytes();
    let stored = Topology::from_bytes(&bytes)?;
    assert!(stored == *client.topology() && stored.devices().eq(client.topology().devices()));
    assert_eq!(
        stored.shape(),
        Some(TopologyShape { partitions: 2, nodes_per_partition: 3, devices_per_node: 2 })
    );
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 0x10;
        assert_error!(Topology::from_bytes(&changed), InvalidArgument, "topology");
        assert_error!(Topology::from_bytes(&bytes[..at]), InvalidArgument, "topology");
    }
    Ok(())
}

fn d11_a_mock_topology_needs_no_peers(rig: &Rig) -> Result<()> {
    let client = mock(rig, "4x32x2", 127)?;
    assert_eq!((client.topology().device_count(), client.device(1)?.info().coordinates), (256, [3, 31, 1]));
    if rig.has_transport() {
        assert_error!(client.group("all", &[0, 255]), FailedPrecondition, "mock");
    } else {
        assert_error!(client.group("all", &[0, 255]), Unimplemented, "cannot reach other devices");
    }
    for malformed in ["", "2x2", "2x2x2x2", "2xtwox2", "-1x1x2", "1x1x99999999999999999999"] {
        assert_error!(mock(rig, malformed, 0), InvalidArgument, "PxHxD");
    }
    assert_error!(mock(rig, "0x1x2", 0), InvalidArgument, "1 to 1048576 devices");
    assert_error!(mock(rig, "4000000000x4000000000x2", 0), InvalidArgument, "at most 65536 nodes");
    assert_error!(mock(rig, "1x1x8", 0), InvalidArgument, "8 device(s)", "has 2");
    assert_error!(mock(rig, "2x2x2", 4), InvalidArgument, "out of range");
    let shape = "2x2x2".parse()?;
    let disagreeing = rig.with_options(|options| {
        (options.cluster.mock_topology, options.cluster.node_count) = (Some(shape), Some(3))
    });
    assert_error!(disagreeing, InvalidArgument, "4 nodes, not 3");
    Ok(())
}

fn d12_the_default_assignment_prefers_local_devices(rig: &Rig) -> Result<()> {
    let client = mock(rig, "1x3x2", 2)?;
    assert_eq!(client.default_assignment(2, 1)?.devices(), [4, 5]);
    assert_eq!(client.default_assignment(3, 1)?.devices(), [0, 1, 2]);
    assert_eq!(client.default_assignment(1, 2)?.devices(), [0, 1]);
    let both = client.default_assignment(3, 2)?;
    assert_eq!(
        [both.device(2, 0), both.device(1, 1), both.device(3, 0), both.device(0, 2)],
        [Some(2), Some(4), None, None]
    );
    for (replicas, partitions) in [(7, 1), (0, 1), (usize::MAX, 2)] {
        assert_error!(client.default_assignment(replicas, partitions), InvalidArgument, "6 device(s)");
    }
    Ok(())
}

fn d24_one_device_rehearses_a_large_job(rig: &Rig) -> Result<()> {
    let alone = rig.with_options(|options| options.cluster.mock_collectives = true);
    assert_error!(alone, InvalidArgument, "needs a mock_topology");
    if !rig.has_transport() {
        return rig.skip("transport");
    }
    let shape = "2x50x1".parse()?;
    let rig = rig.with_options(|options| {
        (options.cluster.mock_topology, options.cluster.mock_collectives) = (Some(shape), true);
        (options.cluster.node_id, options.visible_devices) = (37, Some(vec![0]));
    })?;
    let step = rig.load("step", |p| {
        let (x, all, part) = (p.input("i32[2]"), p.new_output("i32[200]"), p.new_output("i32[2]"));
        p.all_reduce(x, x, greenroom::Reduction::Sum);
        p.all_gather(x, all);
        p.reduce_scatter(all, part, greenroom::Reduction::Max);
        let id = p.replica_id();
        p.output(id);
        Ok(())
    })?;
    let (group, x) = (rig.client.group("all", &Vec::from_iter(0..100))?, rig.ints(&[4, 5])?);
    for _ in 0..3 {
        let outputs = step.execute_replicas(&group, [&x])?.remove(0).outputs;
        assert_eq!((read(&outputs[0])?, read(&outputs[1])?), ([4, 5].repeat(100), vec![4, 5]));
        assert_eq!(outputs[2].to_vec::<u32>().wait()?, [37]);
    }
    let smaller = rig.client.group("some", &[36, 37])?;
    assert_error!(step.execute_replicas(&smaller, [&x]), InvalidArgument, "all-gather");
    Ok(())
}
