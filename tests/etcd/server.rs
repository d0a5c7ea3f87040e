//! An etcd of the test's own, on loopback ports that it has just bound and closed.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use greenroom::cluster::Store;
use greenroom::etcd::{EtcdOptions, EtcdStore};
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
        let options =
            EtcdOptions::new(&format!("http{}://127.0.0.1:{}", if tls { "s" } else { "" }, ports[0]));
        let mut server = Self { process: None, folder: tempfile::tempdir().unwrap(), ports, options };
        if tls {
            server.certify("ca", &["-subj", "/CN=test authority"]);
            server.certify("other", &["-subj", "/CN=another authority"]);
            let signed = [
                "-CA",
                "ca.pem",
                "-CAkey",
                "ca.key",
                "-addext",
                "basicConstraints=CA:FALSE",
                "-subj",
                "/O=test",
            ];
            server.certify("leaf", &[&signed[..], &["-addext", "subjectAltName=IP:127.0.0.1"]].concat());
            server.options.authorities = Some(server.file("ca.pem"));
            server.options.identity = Some((server.file("leaf.pem"), server.file("leaf.key")));
        }
        server.resume();
        server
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
        use std::io::{Read, Write};
        for (method, request) in [
            ("user/add", format!(r#"{{"name": "root", "password": "{password}"}}"#)),
            ("user/grant", r#"{"user": "root", "role": "root"}"#.into()),
            ("enable", "{}".into()),
        ] {
            let (mut stream, mut answer) =
                (TcpStream::connect(("127.0.0.1", self.ports[0])).unwrap(), String::new());
            let head =
                format!("POST /v3/auth/{method} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", request.len());
            stream.write_all((head + &request).as_bytes()).unwrap();
            stream.read_to_string(&mut answer).unwrap();
            assert!(answer.contains("200 OK"), "{answer}");
        }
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
