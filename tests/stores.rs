//! The stores that need no server, and a node's place as launchers give it.

#[path = "etcd/contract.rs"]
mod contract;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::cluster::{ClusterOptions, DirectoryStore, MemoryStore, Store};
use greenroom::{Config, Error, ErrorKind, Platform, Result, Shape};

use self::contract::TIMEOUT;

fn join(cluster: ClusterOptions) -> Result<greenroom::Client> {
    let mut config = Config::default();
    (config.platform, config.client.cluster) = (Some(Platform::Sim), cluster);
    config.build()
}

#[test]
fn memory_keeps_the_contract() -> Result<()> {
    contract::check(&MemoryStore::default())
}

#[test]
fn a_directory_keeps_the_contract_and_its_keys_inside() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    contract::check(&DirectoryStore::new(folder.path().join("new/store"))?)?;
    assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 1);

    fs::write(folder.path().join("file"), "").unwrap();
    let error = DirectoryStore::new(folder.path().join("file")).unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidArgument && error.message().contains("file as a store"),
        "{error}"
    );
    Ok(())
}

#[test]
fn a_damaged_topology_in_the_store_is_named() -> Result<()> {
    let store = Arc::new(MemoryStore::default());
    store.put("greenroom/job/topology/verdict", b"greenroom verdict\0\x01rubbish", TIMEOUT)?;
    let error = join(ClusterOptions::new(store, "job", 1, 2)).unwrap_err();
    assert!(error.message().contains("topology/verdict") && error.message().contains("corrupt"), "{error}");
    Ok(())
}

#[test]
fn a_job_name_that_has_been_used_is_pointed_out() {
    let store = Arc::new(MemoryStore::default());
    let run = |partitions: [Option<usize>; 2]| {
        let node = |id: usize| {
            let mut options = ClusterOptions::new(store.clone(), "job", id, 2);
            options.partition = partitions[id];
            join(options).unwrap_err().message().to_owned()
        };
        std::thread::scope(|scope| {
            [0, 1].map(|id| scope.spawn(move || node(id))).map(|it| it.join().unwrap())
        })
    };
    let hint = "a new run needs a new name";
    assert!(run([Some(0), None]).iter().all(|it| it.contains("partition index") && !it.contains(hint)));
    assert!(run([None, None]).iter().all(|it| it.contains(hint)));
}

/// A store as a framework lends one: it has no `insert`, and refuses to replace a value.
#[derive(Debug, Default)]
struct WriteOnce(Mutex<HashMap<String, Vec<u8>>>);

impl Store for WriteOnce {
    fn get(&self, key: &str, _: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(key).cloned())
    }

    fn put(&self, key: &str, value: &[u8], _: Duration) -> Result<()> {
        let mut values = self.0.lock().unwrap();
        if values.contains_key(key) {
            return Err(Error::invalid("the key exists"));
        }
        values.insert(key.into(), value.into());
        Ok(())
    }
}

#[test]
fn a_store_that_writes_each_key_once_is_enough_to_form_a_group() {
    let store = Arc::new(WriteOnce::default());
    greenroom::sim::explore(10, |_| {
        store.0.lock().unwrap().clear();
        greenroom::sim::Cluster::new(2, 1).run(|node| {
            let mut options = node.options();
            options.cluster.store = Some(store.clone());
            options.cluster.abort_on_failure = false;
            let client = greenroom::Client::new(node.backend(), options)?;
            let mut p = greenroom::Program::builder("ids");
            let (id, all) = (p.replica_id(), p.new_output("u32[2]"));
            p.all_gather(id, all);
            let (ids, group) = (client.load(p.build()?)?, client.group("both", &[0, 1])?);
            assert_eq!(ids.call(()).in_group(&group).run()?.outputs[0].to_vec::<u32>().wait()?, [0, 1]);
            Ok(())
        })
    });
}

fn files_in(folder: &Path) -> usize {
    let count = |path: PathBuf| if path.is_dir() { files_in(&path) } else { 1 };
    fs::read_dir(folder).unwrap().map(|entry| count(entry.unwrap().path())).sum()
}

/// Node 0 receives. Node 1 sends it a stream of numbers, and node 2 sends only after most keys are gone.
#[test]
fn the_keys_of_old_transfers_are_removed() {
    const TRANSFERS: usize = 500;
    greenroom::sim::explore(2, |_| {
        let (folder, descriptors) = (tempfile::tempdir().unwrap(), Mutex::new(Vec::<Vec<u8>>::new()));
        let descriptor = |index: usize| loop {
            let found = descriptors.lock().unwrap().get(index).cloned();
            match found {
                Some(found) => break found,
                None => greenroom::sim::sleep(Duration::from_millis(500)),
            }
        };
        let mut cluster = greenroom::sim::Cluster::new(3, 1);
        cluster.client.cluster.collective_timeout = Duration::from_secs(10);
        cluster.time_limit = Duration::from_secs(3600);
        cluster.run(|node| {
            let mut options = node.options();
            options.cluster.store = Some(Arc::new(DirectoryStore::new(folder.path())?));
            let client = greenroom::Client::new(node.backend(), options)?;
            let device = client.device(0)?;
            let receive = || {
                let incoming = device.receive(&[Shape::of::<u64>([])?], None)?.remove(0);
                descriptors.lock().unwrap().push(incoming.descriptor);
                Ok::<_, Error>(incoming.buffer)
            };
            let send = |index: usize| {
                let outgoing = client.send(&[&device.upload(&[index as u64], [])?], None)?.remove(0);
                outgoing.to(&descriptor(index))?;
                outgoing.done().wait()
            };
            match node.id() {
                0 => {
                    let patient = receive()?;
                    for index in 1..=TRANSFERS {
                        assert_eq!(receive()?.to_vec::<u64>().wait()?, [index as u64]);
                    }
                    // A transfer has five keys. Three pages of 64 may be left: the first, and the last two.
                    assert!(files_in(folder.path()) < 3 * 64 * 5, "{}", files_in(folder.path()));
                    let last = receive()?;
                    assert_eq!(patient.to_vec::<u64>().wait()?, [0]);
                    last.ready().wait()
                }
                1 => (1..=TRANSFERS).try_for_each(send),
                _ => {
                    descriptor(TRANSFERS + 1);
                    send(0)?;
                    assert!(send(1).unwrap_err().message().contains("has been used by another send"));
                    assert!(send(100).unwrap_err().message().contains("the descriptor is too old"));
                    send(TRANSFERS + 1)
                }
            }
        })
    });
}

fn launched(store: Arc<dyn Store>, variables: &str) -> Result<ClusterOptions> {
    let variables: HashMap<_, _> = variables.split(';').filter_map(|pair| pair.split_once('=')).collect();
    ClusterOptions::from_variables(store, |name| variables.get(name).map(|&it| it.into()))
}

#[test]
fn a_slurm_script_is_one_node_unless_srun_started_it() -> Result<()> {
    let allocation = "SLURM_PROCID=0;SLURM_LOCALID=0;SLURM_NTASKS=8;SLURM_NNODES=2;SLURM_JOB_ID=77";
    // The batch script and `salloc`'s shell have no step, or one with a reserved number.
    for step in [
        "",
        "SLURM_STEP_ID=-5",
        "SLURM_STEP_ID=4294967280",
        "SLURM_STEP_ID=4294967290;SLURM_STEP_NUM_TASKS=2",
    ] {
        let options = launched(Arc::new(MemoryStore::default()), &format!("{allocation};{step}"))?;
        assert_eq!((options.node_id, options.node_count, options.local_id), (0, Some(1), None), "{step}");
    }
    Ok(())
}

#[test]
fn a_slurm_task_takes_the_gpus_that_it_was_given() -> Result<()> {
    let task = "SLURM_PROCID=1;SLURM_LOCALID=1;SLURM_STEP_NUM_TASKS=2;SLURM_STEP_NUM_NODES=1;SLURM_JOB_ID=7;SLURM_STEP_ID=0";
    for (variables, visible, expected) in [
        ("SLURM_GPUS_PER_TASK=2", 2, &[0, 1][..]),
        ("SLURM_TRES_PER_TASK=cpu:4,gres/gpu:2", 2, &[0, 1]),
        ("SLURM_TRES_PER_TASK=gres/gpu:a100=2;SLURM_TRES_BIND=gres/gpu:per_task:2", 2, &[0, 1]),
        ("SLURM_TRES_BIND=gres/nic:closest+gres/gpu:verbose,mask_gpu:0x3,0xc", 2, &[0, 1]),
        ("SLURM_GPU_BIND=per_task:2", 2, &[0, 1]),
        ("SLURM_TRES_PER_TASK=cpu=4,gres/gpumem=2", 2, &[1]),
        // With no binding, each task sees the GPUs of all.
        ("SLURM_TRES_PER_TASK=gres/gpu=1;SLURM_TRES_BIND=gres/gpu:none", 2, &[1]),
        ("SLURM_TRES_PER_TASK=gres/gpu=2;SLURM_TRES_BIND=gres/gpu:verbose,none", 4, &[2, 3]),
        ("SLURM_GPUS_PER_TASK=volta:1,kepler:1;SLURM_GPU_BIND=none", 4, &[2, 3]),
    ] {
        let mut config = Config::default();
        (config.platform, config.simulator.devices) = (Some(Platform::Sim), visible);
        config.client.cluster = launched(Arc::new(MemoryStore::default()), &format!("{task};{variables}"))?;
        (config.client.cluster.node_id, config.client.cluster.node_count) = (0, None);
        let ordinals = Vec::from_iter(config.build()?.devices().iter().map(|device| device.info().ordinal));
        assert_eq!(ordinals, expected, "{variables}");
    }
    Ok(())
}

#[test]
fn a_torchrun_job_may_restart_with_another_size() {
    for name in ["TORCHELASTIC_RUN_ID=elastic", "TORCHELASTIC_RUN_ID=none;GREENROOM_JOB=mine"] {
        let store = Arc::new(MemoryStore::default());
        for size in [2, 3, 2] {
            let worker = |rank| {
                let options = launched(store.clone(), &format!("{name};RANK={rank};WORLD_SIZE={size}"))?;
                join(options).map(|client| client.topology().node_count())
            };
            std::thread::scope(|scope| {
                for worker in Vec::from_iter((0..size).map(|rank| scope.spawn(move || worker(rank)))) {
                    assert_eq!(worker.join().unwrap(), Ok(size));
                }
            });
        }
    }
}

#[test]
fn launchers_give_a_node_its_place() {
    let place = |variables: &str| {
        launched(Arc::new(MemoryStore::default()), variables)
            .map(|it| (it.node_id, it.node_count.unwrap_or(0), it.local_id, it.job))
            .map_err(|error| error.message().to_owned())
    };
    let slurm = "SLURM_PROCID=5;SLURM_NTASKS=8;SLURM_LOCALID=1;SLURM_JOB_ID=77;SLURM_STEP_ID=2";
    assert_eq!(place(&format!("{slurm};SLURM_NNODES=2")), Ok((5, 8, Some(1), "77.2".into())));
    assert_eq!(place(&format!("{slurm};SLURM_NNODES=8")), Ok((5, 8, None, "77.2".into())));
    assert_eq!(
        place(&format!("{slurm};SLURM_NNODES=2;SLURM_GPUS_PER_TASK=2")),
        Ok((5, 8, None, "77.2".into()))
    );
    assert_eq!(place(&format!("{slurm};GREENROOM_JOB=mine")), Ok((5, 8, None, "mine".into())));
    let mpi = "OMPI_COMM_WORLD_RANK=1;OMPI_COMM_WORLD_SIZE=2;OMPI_COMM_WORLD_LOCAL_RANK=1;OMPI_COMM_WORLD_LOCAL_SIZE=2";
    assert_eq!(place(&format!("{slurm};{mpi};PMIX_NAMESPACE=prte@1")), Ok((1, 2, Some(1), "prte@1".into())));
    let torch = "RANK= 3\r;WORLD_SIZE=4;LOCAL_RANK=0;LOCAL_WORLD_SIZE=1;TORCHELASTIC_RESTART_COUNT=1";
    assert_eq!(place(&format!("{slurm};{torch};TORCHELASTIC_RUN_ID=abc")), Ok((3, 4, None, "abc.4".into())));
    assert_eq!(
        place(&format!("{torch};GREENROOM_NODE_ID=0;GREENROOM_NODES=2;GREENROOM_JOB=mine")),
        Ok((0, 2, None, "mine".into()))
    );

    for (variables, words) in [
        ("", "set one of GREENROOM_NODE_ID, RANK"),
        ("RANK=0", "WORLD_SIZE is not"),
        ("RANK=-1;WORLD_SIZE=2;GREENROOM_JOB=a", "RANK must be a whole number"),
        ("RANK=2;WORLD_SIZE=2;GREENROOM_JOB=a", "node id 2 is out of range"),
        ("RANK=0;WORLD_SIZE=2;TORCHELASTIC_RUN_ID=none", "set GREENROOM_JOB"),
    ] {
        assert!(
            place(variables).is_err_and(|message| message.contains(words)),
            "{variables}: {:?}",
            place(variables)
        );
    }
}
