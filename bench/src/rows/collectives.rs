//! An all-reduce between two processes, beside plain NCCL.

use std::ffi::{c_int, c_void};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, ptr, thread};

use anyhow::{Context, Result, ensure};
use greenroom::backend::Backend;
use greenroom::cluster::{ClusterOptions, DirectoryStore, Store};
use greenroom::{Client, ClientOptions, Program, Reduction, Shape};
use greenroom_cuda::cudarc::driver::{CudaContext, DevicePtr};
use greenroom_cuda::{CudaBackend, CudaOptions};
use greenroom_toolkit::Component;

use crate::measure::{Measurement, compare, time_of};

/// Holds a process's rank and the folder that the two meet in.
const PART: &str = "GREENROOM_BENCH_RANK";
const ANSWER: &str = "microseconds: ";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

/// Starts two processes that each run `row`, and so come here too.
pub fn all_reduce(row: &str, len: usize, calls: usize) -> Result<Measurement> {
    let gpus = CudaBackend::new(CudaOptions::default())?.devices().len();
    if let Ok(part) = env::var(PART) {
        let (rank, folder) = part.split_once(',').context("a rank and a folder")?;
        let Measurement { ours, baseline, .. } = take_part(rank.parse()?, gpus, folder, len, calls)?;
        println!("{ANSWER}{ours} {}", baseline.unwrap_or(f64::NAN));
        std::process::exit(0);
    }
    let folder = tempfile::tempdir()?;
    let start = |rank| {
        let mut command = Command::new(env::current_exe()?);
        command.arg(format!("{row}$")).env(PART, format!("{rank},{}", folder.path().display()));
        command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
        if gpus < 2 {
            command.env("NCCL_HOSTID", format!("rank-{rank}"));
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    let [first, mut second] = [start(0)?, start(1)?];
    let output = first.wait_with_output()?;
    _ = second.kill();
    second.wait()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let times = text.split_once(ANSWER).and_then(|(_, times)| times.lines().next()?.split_once(' '));
    let (ours, baseline) =
        times.with_context(|| format!("{text}{}", String::from_utf8_lossy(&output.stderr)))?;
    let note = if gpus < 2 { "two processes share one GPU, over sockets" } else { "two GPUs" };
    Ok(Measurement { ours: ours.parse()?, baseline: Some(baseline.parse()?), note: note.into() })
}

/// Each round takes the maximum of the ranks' values, in place, `calls` times over.
fn take_part(rank: usize, gpus: usize, folder: &str, len: usize, calls: usize) -> Result<Measurement> {
    let store = Arc::new(DirectoryStore::new(folder)?);
    let mut options = ClientOptions::default();
    (options.visible_devices, options.cluster) =
        (Some(vec![rank % gpus]), ClusterOptions::new(store.clone(), "bench", rank, 2));
    let client = Client::new(Arc::new(CudaBackend::new(CudaOptions::default())?), options)?;
    let (group, device) = (client.group("both", &[0, 1])?, client.device(0)?);
    let mut p = Program::builder("all-reduce");
    let x = p.input(Shape::of::<f32>([len]));
    p.all_reduce(x, x, Reduction::Max);
    p.output(x);
    let (reduce, values) = (client.load(p.build()?)?, vec![rank as f32; len]);
    let check = |result: Vec<f32>| {
        ensure!(result.iter().all(|&value| value == 1.0), "the all-reduce is wrong");
        Ok(())
    };
    let ours = || {
        let mut x = device.upload(&values, [len])?;
        let mut run = |calls| -> Result<()> {
            for _ in 0..calls {
                x = reduce.call(x.donate()).in_group(&group).run()?.outputs.swap_remove(0);
            }
            Ok(x.ready().wait()?)
        };
        // The first call brings the two processes into step.
        let time = run(1).and_then(|()| time_of(|| run(calls)))?;
        check(x.to_vec().wait()?).map(|()| time)
    };

    const F32: c_int = 7;
    const MAX: c_int = 2;
    type AllReduce = unsafe extern "C" fn(u64, u64, usize, c_int, c_int, *mut c_void, *mut c_void) -> c_int;
    let stream = CudaContext::new(rank % gpus)?.new_stream()?;
    let (mut id, mut communicator) = (UniqueId([0; _]), ptr::null_mut());
    // SAFETY: the library is NVIDIA's, these are its signatures, and it is never unloaded.
    let all_reduce = unsafe {
        let library = &*Box::leak(Box::new(
            Component { library: "libnccl", wheel: "nccl", versions: &[2] }.load()?.library,
        ));
        // greenroom sets NCCL up as it loads it, and both sides must run under the same settings.
        reduce.call(device.upload(&values, [len])?.donate()).in_group(&group).run()?.done.wait()?;
        ensure!(
            library.get::<unsafe extern "C" fn(*mut UniqueId) -> c_int>("ncclGetUniqueId")?(&mut id) == 0,
            "no NCCL id"
        );
        if rank == 0 {
            store.put("id", &id.0, PATIENCE)?;
        }
        let posted = (0..PATIENCE.as_millis()).find_map(|_| {
            thread::sleep(Duration::from_millis(1));
            store.get("id", PATIENCE).transpose()
        });
        id.0 = posted.context("rank 0 gave no id")??[..].try_into()?;
        let connect = library
            .get::<unsafe extern "C" fn(*mut *mut c_void, c_int, UniqueId, c_int) -> c_int>(
                "ncclCommInitRank",
            )?;
        ensure!(connect(&mut communicator, 2, id, rank as c_int) == 0, "NCCL cannot connect");
        *library.get::<AllReduce>("ncclAllReduce")?
    };
    let plain = || {
        let x = stream.clone_htod(&values)?;
        let address = x.device_ptr(&stream).0;
        let run = |calls| -> Result<()> {
            for _ in 0..calls {
                // SAFETY: `x` holds `len` floats, and outlives the wait below.
                let code = unsafe {
                    all_reduce(address, address, len, F32, MAX, communicator, stream.cu_stream().cast())
                };
                ensure!(code == 0, "NCCL failed with {code}");
            }
            Ok(stream.synchronize()?)
        };
        let time = run(1).and_then(|()| time_of(|| run(calls)))?;
        check(stream.clone_dtoh(&x)?).map(|()| time)
    };
    compare(calls, ours, plain)
}
