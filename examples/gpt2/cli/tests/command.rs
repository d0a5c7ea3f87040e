//! The command on a tiny model, from a folder and from a stand-in for the Hub on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use greenroom_gpt2::{Checkpoint, Config};
use serde_json::json;
use tempfile::{TempDir, tempdir};

/// Its tokens are the words `w0` to `w49`.
fn tiny_model() -> TempDir {
    let folder = tempdir().unwrap();
    Checkpoint::random(Config::TINY, 0).unwrap().write(folder.path()).unwrap();
    let words: serde_json::Map<_, _> = (0..50).map(|n| (format!("w{n}"), n.into())).collect();
    let tokenizer = json!({
        "truncation": { "max_length": 2, "strategy": "LongestFirst", "stride": 0 },
        "pre_tokenizer": { "type": "WhitespaceSplit" },
        "model": { "type": "WordLevel", "vocab": words, "unk_token": "w0" },
    });
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    folder
}

/// Serves the files of a folder as the model `test/tiny`.
fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let name = request[0].split(' ').nth(1).unwrap().strip_prefix("/test/tiny/resolve/main/");
            let body = name.and_then(|name| fs::read(folder.join(name)).ok());
            let status = if body.is_some() { "200 OK" } else { "404 Not Found" };
            let (body, name) = (body.unwrap_or_default(), name.unwrap_or_default());
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nX-Repo-Commit: 0\r\nETag: {name}\r\n\
                 Content-Length: {}\r\n\r\n",
                body.len()
            );
            let body = if request[0].starts_with("GET") { &body[..] } else { &[] };
            stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    endpoint
}

struct Rig {
    model: TempDir,
    cache: TempDir,
    endpoint: String,
}

impl Rig {
    fn new() -> Self {
        let model = tiny_model();
        Self { endpoint: serve(model.path().into()), model, cache: tempdir().unwrap() }
    }

    /// What the command prints, or else its error.
    fn run(&self, model: impl AsRef<Path>, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2"));
        command
            .arg("--model")
            .arg(model.as_ref())
            .args(arguments)
            .env_clear()
            .env("GREENROOM_BACKEND", "sim");
        command.env("HF_HOME", self.cache.path()).env("HF_ENDPOINT", &self.endpoint);
        let output = command.output().unwrap();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
            Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
            _ => panic!("{output:?}"),
        }
    }

    #[track_caller]
    fn refuses(&self, model: impl AsRef<Path>, arguments: &[&str], causes: &[&str]) {
        let message = self.run(model, arguments).unwrap_err();
        assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
    }
}

#[test]
fn a_folder_the_hub_and_its_cache_give_one_text() {
    let (rig, arguments) = (Rig::new(), ["w1 w2 w3 ", "--tokens", "4"]);
    let text = rig.run(&rig.model, &arguments).unwrap();
    assert!(text.starts_with(arguments[0]) && text.split_whitespace().count() == 7, "{text}");
    assert_eq!(rig.run("test/tiny", &arguments).unwrap(), text);
    fs::remove_file(rig.model.path().join(Checkpoint::WEIGHTS)).unwrap();
    assert_eq!(rig.run("test/tiny", &arguments).unwrap(), text);
}

#[test]
fn the_seed_decides_a_sampled_text() {
    let rig = Rig::new();
    let [first, again, other] = ["1", "1", "2"]
        .map(|seed| rig.run(&rig.model, &["w1", "--temperature", "1", "--seed", seed]).unwrap());
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn bad_input_is_named_and_needs_no_weights() {
    let rig = Rig::new();
    let weights = rig.model.path().join(Checkpoint::WEIGHTS);
    fs::File::options().write(true).open(&weights).unwrap().set_len(10_000).unwrap();
    rig.refuses(&rig.model, &["w1"], &["model.safetensors", "truncated"]);
    fs::remove_file(weights).unwrap();
    rig.refuses(&rig.model, &["w1"], &["model.safetensors", "os error 2"]);
    rig.refuses("test/tiny", &["w1"], &["model.safetensors", "not found"]);

    rig.refuses("test/tiny", &[""], &["prompt is empty"]);
    rig.refuses("test/tiny", &[&"w1 ".repeat(13)], &["too long", "13 tokens"]);
    rig.refuses("test/tiny", &["w1", "--temperature", "-1"], &["temperature"]);
    rig.refuses("test/absent", &["w1"], &["test/absent", "not found"]);
    rig.refuses("./absent", &["w1"], &["neither a folder"]);
    fs::remove_file(rig.model.path().join("tokenizer.json")).unwrap();
    rig.refuses(&rig.model, &["w1"], &["tokenizer.json"]);
}
