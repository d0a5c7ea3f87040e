//! The server as a client meets it, on the simulator and on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use greenroom_gpt2::{Checkpoint, Config};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::Response;
use ureq::{Agent, Body};

struct Server {
    process: Child,
    url: String,
    agent: Agent,
    _model: TempDir,
}

impl Server {
    fn start(config: Config, flags: &[&str], faults: &str) -> Self {
        let model = TempDir::new().unwrap();
        Checkpoint::random(config, 3).unwrap().write(model.path()).unwrap();
        let vocab = Value::from_iter((0..config.vocabulary).map(|token| (format!("w{token}"), token)));
        let words = json!({ "type": "WordLevel", "vocab": vocab, "unk_token": "w0" });
        let tokenizer = json!({ "model": words, "pre_tokenizer": { "type": "Whitespace" } });
        std::fs::write(model.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();

        let mut command = Command::new(env!("CARGO_BIN_EXE_serve"));
        command.arg(model.path()).args(["--address", "127.0.0.1:0"]).args(flags).stdout(Stdio::piped());
        let mut process =
            command.env("GREENROOM_BACKEND", "sim").env("GREENROOM_FAULTS", faults).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let agent = Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        Self { process, url: line.strip_prefix("listening on ").unwrap().into(), agent, _model: model }
    }

    fn post(&self, body: &Value) -> Response<Body> {
        let request = self.agent.post(format!("{}/generate", self.url));
        request.content_type("application/json").send(body.to_string()).unwrap()
    }

    fn events(&self, body: &Value) -> impl Iterator<Item = Value> + use<> {
        let lines = BufReader::new(self.post(body).into_body().into_reader()).lines().map(Result::unwrap);
        lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
    }

    fn stats(&self) -> Value {
        let response = self.agent.get(format!("{}/stats", self.url)).call().unwrap();
        serde_json::from_reader(response.into_body().into_reader()).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn text_and_tokens_give_the_same_stream() {
    let server = Server::start(Config::TINY, &[], "");
    let [text, tokens] = [json!("w4 w9"), json!([4, 9])]
        .map(|prompt| server.events(&json!({ "prompt": prompt, "max_tokens": 3 })));
    let events = Vec::from_iter(text);
    assert_eq!((events.len(), &events), (3, &Vec::from_iter(tokens)));
    assert!(
        events.iter().all(|it| it["text"].as_str().unwrap().trim() == format!("w{}", it["token"])),
        "{events:?}"
    );
}

#[test]
fn a_bad_request_is_told_why() {
    let server = Server::start(Config::TINY, &[], "");
    for (body, words) in [
        (json!({ "prompt": "" }), "empty"),
        (json!({ "prompt": [50] }), "knows only 50"),
        (json!({ "prompt": vec![1; 13] }), "too long"),
        (json!({ "prompt": [-1] }), "a list of tokens"),
        (json!({ "prompt": [1], "temperature": 1 }), "unknown field `temperature`"),
    ] {
        let mut response = server.post(&body);
        let text = response.body_mut().read_to_string().unwrap();
        assert!(response.status().is_client_error() && text.contains(words), "{body}: {text}");
    }
}

#[test]
fn a_client_that_disconnects_frees_its_pages() {
    // Neither request would end for hours.
    let config = Config { layers: 1, heads: 1, positions: 1 << 16, ..Config::TINY };
    let (server, endless) =
        (Server::start(config, &["--sequences", "1"], ""), json!({ "prompt": [1], "max_tokens": 1 << 16 }));
    let mut running = server.events(&endless);
    running.next().unwrap();
    let waiting = server.events(&endless);
    let busy = server.stats();
    assert!(busy["running"] == 1 && busy["waiting"] == 1 && busy["free_pages"] != busy["pages"], "{busy}");

    let wait_for_none = |which| {
        let is_none =
            |_| (std::thread::sleep(std::time::Duration::from_millis(10)), server.stats()[which] == 0).1;
        assert!((0..6000).any(is_none), "a request is still {which}");
    };
    drop(waiting);
    wait_for_none("waiting");
    drop(running);
    wait_for_none("running");
    assert_eq!(server.stats()["free_pages"], busy["pages"]);
}

#[test]
fn a_device_that_keeps_failing_ends_the_stream_with_its_error() {
    let server = Server::start(Config::TINY, &[], "launch:always");
    let text = server.post(&json!({ "prompt": [1] })).body_mut().read_to_string().unwrap();
    assert!(text.starts_with("event: error\ndata: ") && text.contains("injected"), "{text}");
}
