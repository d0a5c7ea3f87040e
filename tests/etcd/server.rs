//! An etcd of the test's own, on loopback ports that it has just bound and closed.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use greenroom::cluster::Store;
use greenroom::etcd::{EtcdOptions, EtcdStore};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::contract::TIMEOUT;

/// A process that does not outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Server {
    process: Option<Process>,
    folder: TempDir,
    ports: [u16; 2],
    pub options: EtcdOptions,
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap().port())
}

impl Server {
    /// With TLS, it asks for a client's certificate too.
    pub fn start(tls: bool) -> Self {
        let ports = free_ports();
        let options = EtcdOptions::new(&format!("http://127.0.0.1:{}", ports[0]));
        let mut server = Self { process: None, folder: tempfile::tempdir().unwrap(), ports, options };
        if tls {
            server.require_tls();
        }
        server.resume();
        server
    }

    /// Takes effect when it next starts.
    pub fn require_tls(&mut self) {
        self.certify("ca", &["-subj", "/CN=test authority"]);
        self.certify("other", &["-subj", "/CN=another authority"]);
        self.options.endpoints = vec![format!("https://127.0.0.1:{}", self.ports[0])];
        self.options.authorities = Some(self.file("ca.pem"));
        self.options.identity = Some(self.identity("leaf", "/O=test"));
    }

    /// A certificate from the server's authority, and its key.
    pub fn identity(&self, name: &str, subject: &str) -> (PathBuf, PathBuf) {
        let signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-subj", subject];
        let extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"];
        self.certify(name, &[&signed[..], &extensions].concat());
        (self.file(&format!("{name}.pem")), self.file(&format!("{name}.key")))
    }

    /// Calls the gateway of a server without TLS.
    pub fn call(&self, method: &str, request: &Value) -> Value {
        let (mut stream, request) =
            (TcpStream::connect(("127.0.0.1", self.ports[0])).unwrap(), request.to_string());
        let head = format!("POST /v3/{method} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", request.len());
        stream.write_all((head + &request).as_bytes()).unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        assert!(answer.contains("200 OK"), "{answer}");
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// How many changes the store has had, and how many keys it holds.
    pub fn revision_and_keys(&self) -> [u64; 2] {
        // From a NUL to a NUL, in base64, means every key.
        let all = self.call("kv/range", &json!({"key": "AA==", "range_end": "AA==", "count_only": true}));
        [&all["header"]["revision"], &all["count"]].map(|it| it.as_str().map_or(0, |it| it.parse().unwrap()))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts it on the data that it had, and waits until it answers.
    pub fn resume(&mut self) {
        let (client, peer) = (&self.options.endpoints[0], format!("http://127.0.0.1:{}", self.ports[1]));
        let mut command = Command::new("etcd");
        command.current_dir(self.folder.path()).args([
            "--data-dir",
            "data",
            "--initial-cluster",
            &format!("default={peer}"),
        ]);
        command.args(["--listen-client-urls", client, "--advertise-client-urls", client]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        if self.options.authorities.is_some() {
            command.args([
                "--cert-file",
                "leaf.pem",
                "--key-file",
                "leaf.key",
                "--trusted-ca-file",
                "ca.pem",
                "--client-cert-auth",
            ]);
        }
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("etcd is on the path");
        self.process = Some(Process(child));
        let (store, start) = (EtcdStore::new(self.options.clone()).unwrap(), Instant::now());
        while let Err(error) = store.get("ready", TIMEOUT) {
            assert!(start.elapsed() < TIMEOUT, "{error}");
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Turns authentication on, with one user.
    pub fn require_login(&mut self, password: &str) {
        self.call("auth/user/add", &json!({"name": "root", "password": password}));
        self.call("auth/user/grant", &json!({"user": "root", "role": "root"}));
        self.call("auth/enable", &json!({}));
        self.options.credentials = Some(("root".into(), password.into()));
    }

    fn certify(&self, name: &str, more: &[&str]) {
        let mut command = Command::new("openssl");
        command.current_dir(self.folder.path()).args([
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
        ]);
        let output = command
            .args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.pem")])
            .args(more)
            .output();
        let output = output.expect("openssl is on the path");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
