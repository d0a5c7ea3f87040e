//! A small launcher: a process for each rank on this machine, started again if it is killed.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, io, thread};

use greenroom::backend::Backend;
use greenroom::cluster::ClusterOptions;
use greenroom::cuda::{CudaBackend, CudaOptions};
use greenroom::{Error, ErrorKind, Result};

/// Names the launcher's folder to its ranks.
const FOLDER: &str = "DATA_PARALLEL_FOLDER";
const MOST_RESTARTS: usize = 3;

/// A rank's process, which does not outlive the launcher's work.
struct Process(usize, Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.1.kill();
        _ = self.1.wait();
    }
}

pub fn supervise(ranks: usize) -> Result<()> {
    let gpus = CudaBackend::new(CudaOptions::default())?.devices().len();
    let run = || {
        let (folder, mut restarts) = (tempfile::tempdir()?, 0);
        let start = |rank: usize| {
            let mut command = Command::new(env::current_exe()?);
            command.args(env::args_os().skip(1)).env(FOLDER, folder.path()).env("GREENROOM_BACKEND", "cuda");
            command.env("GREENROOM_STORE", folder.path()).env("GREENROOM_JOB", "data-parallel");
            for (name, number) in [("NODE_ID", rank), ("NODES", ranks), ("LOCAL_ID", rank % gpus)] {
                command.env(format!("GREENROOM_{name}"), number.to_string());
            }
            command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
            if gpus < ranks {
                // NCCL lets two ranks share a GPU only if it takes them for different machines.
                command.env("NCCL_HOSTID", format!("rank-{rank}"));
            }
            command.spawn().map(|child| Process(rank, child))
        };
        let mut running = (0..ranks).map(start).collect::<io::Result<Vec<_>>>()?;
        while !running.is_empty() {
            thread::sleep(Duration::from_millis(10));
            if let Some(ended) = running.iter_mut().position(|it| !matches!(it.1.try_wait(), Ok(None))) {
                let (rank, status) = (running[ended].0, running.swap_remove(ended).1.wait()?);
                match status.code() {
                    Some(0) => {}
                    None if restarts < MOST_RESTARTS => {
                        restarts += 1;
                        running.push(start(rank)?);
                    }
                    _ => return Err(io::Error::other(format!("rank {rank} ended with {status}"))),
                }
            }
        }
        Ok(())
    };
    run().map_err(|cause: io::Error| Error::new(ErrorKind::Internal, cause.to_string()))
}

/// Ends this process as `kill -9` would: with no farewell, and no core file.
pub fn die() -> ! {
    #[cfg(unix)]
    {
        const SIGKILL: i32 = 9;
        unsafe extern "C" {
            safe fn raise(signal: i32) -> i32;
        }
        raise(SIGKILL);
    }
    std::process::abort()
}

/// Processes on one machine hear each other at once, so they need not wait long for a dead one.
pub fn hasten(options: &mut ClusterOptions) {
    if env::var_os(FOLDER).is_some() {
        (options.heartbeat_interval, options.heartbeat_timeout) =
            (Duration::from_millis(200), Duration::from_secs(3));
    }
}

/// The launcher's ranks keep their checkpoint in its folder, which it removes.
pub fn checkpoints(chosen: &Path) -> PathBuf {
    env::var_os(FOLDER).map_or_else(|| chosen.into(), |folder| Path::new(&folder).join("checkpoints"))
}
