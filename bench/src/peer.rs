//! A peer's script in a Python process, which runs one round for each line that it is sent.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub struct Peer {
    process: Child,
    replies: BufReader<ChildStdout>,
    /// The first line that the script printed: its library and version.
    pub name: String,
}

impl Peer {
    pub fn start(script: &str, arguments: &[impl ToString]) -> Result<Self> {
        let mut process = Command::new("python3")
            .args(["-c", script])
            .args(arguments.iter().map(ToString::to_string))
            .env("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start python3")?;
        let replies = BufReader::new(process.stdout.take().context("the peer has no output")?);
        let mut peer = Self { process, replies, name: String::new() };
        peer.name = peer.reply()?;
        Ok(peer)
    }

    pub fn round(&mut self) -> Result<Duration> {
        self.round_of("")
    }

    pub fn round_of(&mut self, request: &str) -> Result<Duration> {
        Ok(Duration::try_from_secs_f64(self.number(request)?)?)
    }

    pub fn number(&mut self, request: &str) -> Result<f64> {
        writeln!(self.process.stdin.as_mut().context("the peer has no input")?, "{request}")?;
        Ok(self.reply()?.parse()?)
    }

    fn reply(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "the peer's script failed");
        Ok(line.trim().into())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}
