//! Real processes against a real etcd. They need `etcd` and `openssl` on the path.

mod contract;
mod server;

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpListener;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use greenroom::cluster::{ClusterOptions, Store};
use greenroom::etcd::{EtcdOptions, EtcdStore};
use greenroom::{Config, ErrorKind, Platform, Result};
use serde_json::json;

use self::contract::TIMEOUT;
use self::server::{Process, Server, free_ports};

const PATIENCE: &str = "ETCD_TEST_PATIENCE_MS";
const ANSWER: &str = "answer: ";

/// A process that has run [`node`].
struct Node {
    process: Process,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Node {
    fn start(server: &Server, id: usize, count: usize, patience: Duration) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "node", "--ignored", "--nocapture"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        command
            .env("GREENROOM_BACKEND", "sim")
            .env("GREENROOM_STORE", &server.options.endpoints[0])
            .env("GREENROOM_JOB", "test");
        command.env("GREENROOM_NODE_ID", id.to_string()).env("GREENROOM_NODES", count.to_string());
        let mut child = command.env(PATIENCE, patience.as_millis().to_string()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()).lines(), process: Process(child) }
    }

    fn tell(&mut self, order: &str) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{order}").unwrap();
    }

    #[track_caller]
    fn expect(&mut self, words: &str) {
        let answer = self
            .answers
            .find_map(|line| Some(line.ok()?.split_once(ANSWER)?.1.to_owned()))
            .unwrap_or_default();
        assert!(answer.contains(words), "{words:?} is missing from {answer:?}");
    }
}

/// Joins the job that the environment names, and answers each order on its input.
#[test]
#[ignore = "the other tests start this as a process"]
fn node() -> Result<()> {
    let Ok(patience) = env::var(PATIENCE) else { return Ok(()) };
    let mut config = Config::from_env()?;
    let cluster = &mut config.client.cluster;
    (cluster.heartbeat_interval, cluster.heartbeat_timeout) =
        (Duration::from_millis(300), Duration::from_secs(3));
    [cluster.gather_timeout, cluster.join_timeout] = [Duration::from_millis(patience.parse().unwrap()); 2];
    let client = config.build().inspect_err(|error| println!("{ANSWER}{error:?}"));
    let Ok(client) = client else { return Ok(()) };
    println!(
        "{ANSWER}device {} of {}, incarnation {}",
        client.device(0)?.id(),
        client.topology().device_count(),
        client.incarnation()
    );
    let mut group = None;
    for order in std::io::stdin().lines().map_while(Result::ok) {
        if order == "form" {
            let formed = client.group("all", &Vec::from_iter(0..client.topology().device_count()));
            println!(
                "{ANSWER}{:?}",
                formed.map(|formed| Vec::from_iter(group.insert(formed).incarnations()))
            );
        } else if let Some(group) = &group {
            let pauses = if order == "await the end" { 3000 } else { 0 };
            (0..pauses)
                .take_while(|_| group.check().is_ok())
                .for_each(|_| thread::sleep(Duration::from_millis(10)));
            println!("{ANSWER}{:?}", group.check());
        }
    }
    Ok(())
}

fn ask(nodes: &mut [Node], order: &str, words: &str) {
    nodes.iter_mut().for_each(|node| node.tell(order));
    nodes.iter_mut().for_each(|node| node.expect(words));
}

#[test]
fn etcd_keeps_the_contract() -> Result<()> {
    let server = Server::start(false);
    contract::check(&EtcdStore::new(server.options.clone())?)?;

    let [closed] = free_ports();
    let store = EtcdStore::new(EtcdOptions::new(&format!(
        "http://127.0.0.1:{closed}, {}/",
        server.options.endpoints[0]
    )))?;
    assert_eq!(store.get("A", TIMEOUT).map_err(|error| error.kind()), Err(ErrorKind::Unavailable));
    assert_eq!(store.get("A", TIMEOUT)?, Some(b"A".into()));
    Ok(())
}

#[test]
fn a_job_outlasts_a_restart_of_etcd_and_of_a_node() {
    let mut server = Server::start(false);
    let mut nodes = Vec::from_iter((0..3).map(|id| Node::start(&server, id, 3, TIMEOUT)));
    nodes
        .iter_mut()
        .enumerate()
        .for_each(|(id, node)| node.expect(&format!("device {id} of 3, incarnation 1")));
    ask(&mut nodes, "form", "[(0, 1), (1, 1), (2, 1)]");
    Node::start(&server, 2, 3, TIMEOUT).expect("duplicate node id");

    // Longer than a silent node is given, and nobody may be taken for dead.
    server.stop();
    thread::sleep(Duration::from_secs(4));
    server.resume();
    thread::sleep(Duration::from_secs(4));
    ask(&mut nodes, "check", "Ok(())");

    nodes.remove(0);
    ask(&mut nodes, "await the end", "node 0 is dead");
    server.stop();
    nodes.push(Node::start(&server, 0, 3, TIMEOUT));
    nodes.iter_mut().for_each(|node| node.tell("form"));
    server.resume();
    nodes[2].expect("device 0 of 3, incarnation 2");
    nodes.iter_mut().for_each(|node| node.expect("[(0, 2), (1, 1), (2, 1)]"));
}

/// Two nodes in a group. Their keys outlive them by the patience and a heartbeat's timeout.
fn pair(server: &Server, patience: Duration) -> [Node; 2] {
    let mut nodes = [0, 1].map(|id| Node::start(server, id, 2, patience));
    nodes.iter_mut().for_each(|node| node.expect("of 2, incarnation 1"));
    ask(&mut nodes, "form", "[(0, 1), (1, 1)]");
    nodes
}

#[test]
fn heartbeats_add_no_revision_and_keep_the_keys() {
    let server = Server::start(false);
    let mut nodes = pair(&server, Duration::from_secs(5));
    let before = server.revision_and_keys();
    thread::sleep(Duration::from_secs(12));
    assert_eq!(server.revision_and_keys(), before);
    ask(&mut nodes, "check", "Ok(())");
}

#[test]
fn the_keys_of_a_finished_job_go_and_no_others() -> Result<()> {
    let server = Server::start(false);
    let store = EtcdStore::new(server.options.clone())?;
    store.put("key", b"old", TIMEOUT)?;
    let [revision, _] = server.revision_and_keys();
    store.put("key", b"new", TIMEOUT)?;

    // One leaves in good order, and the other is killed.
    let [mut first, second] = pair(&server, Duration::from_secs(5));
    drop(first.process.0.stdin.take());
    first.process.0.wait().unwrap();
    drop(second);
    let start = Instant::now();
    while server.revision_and_keys()[1] > 1 {
        assert!(start.elapsed() < TIMEOUT, "the job's keys stay");
        thread::sleep(Duration::from_millis(100));
    }
    let history = server.call("kv/range", &json!({"key": "a2V5", "revision": revision}));
    assert_eq!(history["kvs"][0]["value"], "b2xk");

    // The name is free again, even for another size.
    let mut nodes = [0, 1, 2].map(|id| Node::start(&server, id, 3, TIMEOUT));
    nodes.iter_mut().for_each(|node| node.expect("of 3, incarnation 1"));
    Ok(())
}

#[test]
fn a_job_that_has_lost_its_keys_is_told_so() {
    let server = Server::start(false);
    let mut nodes = pair(&server, TIMEOUT);
    for lease in server.call("lease/leases", &json!({}))["leases"].as_array().expect("the job has leases") {
        server.call("lease/revoke", lease);
    }
    // The group could no longer hear of a death or an abort.
    ask(&mut nodes, "await the end", "keys have expired");
    ask(&mut nodes, "form", "keys have expired");
}

#[test]
fn a_node_that_never_comes_is_named() {
    let server = Server::start(false);
    for mut node in [0, 2].map(|id| Node::start(&server, id, 3, Duration::from_secs(5))) {
        node.expect("DeadlineExceeded: node ");
    }
    Node::start(&server, 0, 3, Duration::from_secs(3)).expect("node 1 did not start within 3s");
}

#[test]
fn a_store_that_cannot_be_used_says_why() -> Result<()> {
    let join = |port: u16| {
        let store = EtcdStore::new(EtcdOptions::new(&format!("http://127.0.0.1:{port}")))?;
        let mut config = Config::default();
        (config.platform, config.client.cluster) =
            (Some(Platform::Sim), ClusterOptions::new(Arc::new(store), "test", 0, 2));
        config.client.cluster.gather_timeout = Duration::from_millis(500);
        config.build()
    };
    let ([closed], [mute, impostor]) =
        (free_ports(), [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
    for port in [closed, mute.local_addr().unwrap().port()] {
        let error = join(port).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(
            error.message().contains(&format!("store cannot be reached: etcd at http://127.0.0.1:{port}")),
            "{error}"
        );
    }

    let port = impostor.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in impostor.incoming().flatten() {
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello");
            _ = stream.read_to_end(&mut Vec::new());
        }
    });
    assert!(join(port).unwrap_err().message().contains("not etcd's"));

    for (endpoints, words) in [
        (" ,", "at least one"),
        ("localhost:1", "not of the form"),
        ("http://me:secret@localhost", "credentials"),
        ("https://localhost", "authorities"),
    ] {
        let error = EtcdStore::new(EtcdOptions::new(endpoints)).unwrap_err();
        assert!(error.message().contains(words) && !error.message().contains("secret"), "{error}");
    }
    Ok(())
}

#[test]
fn tls_checks_both_sides() -> Result<()> {
    let server = Server::start(true);
    contract::check(&EtcdStore::new(server.options.clone())?)?;
    let refusal = |change: &dyn Fn(&mut EtcdOptions)| {
        let mut options = server.options.clone();
        change(&mut options);
        EtcdStore::new(options).and_then(|store| store.get("a", TIMEOUT)).unwrap_err()
    };
    let untrusted = refusal(&|options| options.authorities = Some(server.file("other.pem")));
    assert!(
        untrusted.kind() == ErrorKind::FailedPrecondition && untrusted.message().contains("UnknownIssuer"),
        "{untrusted}"
    );
    assert!(refusal(&|options| options.identity = None).message().contains("etcd at https"));
    for (key, words) in
        [("other.key", "other.key for TLS"), ("leaf.pem", "leaf.pem for TLS"), ("missing", "os error 2")]
    {
        let error = refusal(&|options| options.identity = Some((server.file("leaf.pem"), server.file(key))));
        assert!(error.kind() == ErrorKind::InvalidArgument && error.message().contains(words), "{error}");
    }
    Ok(())
}

#[test]
fn a_login_is_renewed_after_a_restart() -> Result<()> {
    let mut server = Server::start(false);
    let anonymous = EtcdStore::new(server.options.clone())?;
    server.require_login("secret");
    let store = EtcdStore::new(server.options.clone())?;
    store.put("key", b"value", TIMEOUT)?;
    assert!(!format!("{store:?}").contains("secret"));

    let mut wrong = server.options.clone();
    wrong.credentials = Some(("root".into(), "mistyped".into()));
    for (store, words) in
        [(anonymous, "user name is empty"), (EtcdStore::new(wrong)?, "authentication failed")]
    {
        let error = store.get("key", TIMEOUT).unwrap_err();
        assert!(
            error.kind() == ErrorKind::FailedPrecondition && error.message().contains(words),
            "{error:?}"
        );
    }
    server.stop();
    server.resume();
    assert_eq!(store.get("key", TIMEOUT).or_else(|_| store.get("key", TIMEOUT))?, Some(b"value".into()));
    Ok(())
}

#[test]
fn a_common_name_that_the_gateway_refuses_is_named() -> Result<()> {
    let mut server = Server::start(false);
    server.require_login("secret");
    server.stop();
    server.require_tls();
    server.resume();
    let mut named = server.options.clone();
    named.identity = Some(server.identity("named", "/CN=root"));
    let error = EtcdStore::new(named)?.get("key", TIMEOUT).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FailedPrecondition);
    for words in ["named.pem", "Common Name", "GREENROOM_ETCD_USER"] {
        assert!(error.message().contains(words), "{error}");
    }
    EtcdStore::new(server.options.clone())?.put("key", b"value", TIMEOUT)
}

#[test]
fn a_certificate_may_have_a_byte_order_mark() -> Result<()> {
    let server = Server::start(true);
    let text = format!("\u{feff}{}", std::fs::read_to_string(server.file("ca.pem")).unwrap());
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let mut options = server.options.clone();
        std::fs::write(options.authorities.insert(server.file("marked.pem")), bytes).unwrap();
        EtcdStore::new(options)?.get("key", TIMEOUT)?;
    }
    Ok(())
}
