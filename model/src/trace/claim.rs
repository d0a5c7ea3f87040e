//! Choosing a file that no other process needs.
//!
//! A process keeps its trace locked. A rank also puts its job and its number in the head, since the
//! processes of a job need not overlap in time.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use super::Rank;
use super::file::{TraceFile, failure};
use crate::{ErrorKind, Result};

/// How every trace starts.
const MARK: &str = r#"{"displayTimeUnit":"ns","#;

/// What a file holds.
#[derive(PartialEq)]
enum Contents {
    Nothing,
    /// The trace of another rank of this job, or of this rank before it restarted.
    PeersTrace,
    EarlierTrace,
    Other,
}

/// Begins a trace at `path`, or beside it if that one belongs to another process.
pub(super) fn claim(path: &Path, rank: Option<Rank>) -> Result<TraceFile> {
    let choose = || {
        let is_json = path.canonicalize().is_ok_and(|it| it.extension().is_some_and(|it| it == "json"));
        let asked_for = try_claim(path, rank, |contents| match contents {
            Contents::Other if !is_json => Err(io::Error::other("it exists, and is not a trace")),
            contents => Ok(contents != Contents::PeersTrace),
        })?;
        if let Some(trace) = asked_for {
            return Ok(trace);
        }
        // A rank's own file is replaced by the next job. Any other is new, since nothing says whose it is.
        let own = rank.map(|rank| (format!("rank{}", rank.id), Contents::EarlierTrace));
        let new = (1..).map(|number| (number.to_string(), Contents::Nothing));
        let mut places = own.into_iter().chain(new);
        loop {
            let (label, replaceable) = places.next().expect("the numbers do not end");
            let beside = labelled(path, &label);
            let is_free = |contents| Ok(contents == Contents::Nothing || contents == replaceable);
            if let Some(trace) = try_claim(&beside, rank, is_free)? {
                let (path, beside) = (path.display(), beside.display());
                super::warn(format_args!(
                    "{path} has another process's trace, so this one traces to {beside}"
                ));
                return Ok(trace);
            }
        }
    };
    choose().map_err(|cause| failure(ErrorKind::InvalidArgument, path, cause))
}

fn try_claim(
    path: &Path,
    rank: Option<Rank>,
    is_free: impl Fn(Contents) -> io::Result<bool>,
) -> io::Result<Option<TraceFile>> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    // Looking first keeps a rank from locking a peer out of its own file. A file system may have no locks.
    let is_taken = file.metadata()?.is_file()
        && (!is_free(contents(&file, rank)?)?
            || matches!(file.try_lock(), Err(TryLockError::WouldBlock))
            || !is_free(contents(&file, rank)?)?);
    (!is_taken).then(|| TraceFile::begin(file, path, head(rank))).transpose()
}

fn contents(mut file: &File, rank: Option<Rank>) -> io::Result<Contents> {
    let (own, mut start) = (head(rank), Vec::new());
    file.rewind()?;
    file.take(own.len() as u64).read_to_end(&mut start)?;
    let is_peers = |rank: Rank| {
        start.starts_with(head_of_job(rank).as_bytes()) && (rank.job.is_some() || start != own.as_bytes())
    };
    Ok(match &start[..] {
        [] => Contents::Nothing,
        _ if rank.is_some_and(is_peers) => Contents::PeersTrace,
        start if start.starts_with(MARK.as_bytes()) => Contents::EarlierTrace,
        _ => Contents::Other,
    })
}

fn head(rank: Option<Rank>) -> String {
    let start = rank.map_or(MARK.into(), |rank| format!(r#"{}"rank":{}}},"#, head_of_job(rank), rank.id));
    start + r#""traceEvents":["#
}

/// The part of the head that the ranks of a job have in common.
fn head_of_job(rank: Rank) -> String {
    let job = rank.job.map(|job| format!(r#""job":"{job:016x}","#)).unwrap_or_default();
    format!(r#"{MARK}"otherData":{{{job}"ranks":{},"#, rank.count)
}

/// `trace.json` becomes `trace.LABEL.json`.
fn labelled(path: &Path, label: &str) -> PathBuf {
    path.with_extension(label).with_added_extension(path.extension().unwrap_or_default())
}
