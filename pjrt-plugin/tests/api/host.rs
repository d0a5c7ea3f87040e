//! An HLO module that sends to the host and receives from it. It has no kernel, so it needs no NVRTC.

use std::sync::Mutex;

use prost::encoding::{bytes, int64};

use crate::caller::*;

fn message(numbers: &[(u32, i64)], parts: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let mut encoded = Vec::new();
    parts.iter().for_each(|(tag, part)| bytes::encode(*tag, part, &mut encoded));
    numbers.iter().for_each(|(tag, number)| int64::encode(*tag, number, &mut encoded));
    encoded
}

/// Sends its `s32[2]` on channel 1, and gives the one that it receives on channel 2.
fn module() -> Vec<u8> {
    let (pair, token) = (message(&[(2, 4), (3, 2)], &[]), message(&[(2, 17)], &[]));
    let tuple =
        |parts: &[&Vec<u8>]| message(&[(2, 13)], &Vec::from_iter(parts.iter().map(|&it| (4, it.clone()))));
    let started = tuple(&[&pair, &message(&[(2, 8)], &[]), &token]);
    let instructions = [
        ("parameter", &pair, &[][..]),
        ("after-all", &token, &[]),
        ("send", &started, &[(36, 0), (36, 1), (26, 1), (47, 1)]),
        ("send-done", &token, &[(36, 2)]),
        ("recv", &started, &[(36, 3), (26, 2), (47, 1)]),
        ("recv-done", &tuple(&[&pair, &token]), &[(36, 4)]),
        ("get-tuple-element", &pair, &[(36, 5)]),
    ];
    let instructions = (0..).zip(instructions).map(|(id, (opcode, shape, numbers))| {
        (2, message(&[numbers, &[(35, id)]].concat(), &[(2, opcode.into()), (3, shape.clone())]))
    });
    message(&[], &[(1, "exchange".into()), (3, message(&[(6, 6)], &Vec::from_iter(instructions)))])
}

/// What the caller was sent, and the chunks that it answers with.
#[derive(Default)]
struct Host {
    sent: Mutex<Vec<i32>>,
    answer: Vec<Vec<i32>>,
    refusals: Mutex<Vec<Failure>>,
}

type Delete = extern "C" fn(usize, usize);
type MakeError = extern "C" fn(i32, usize, usize) -> usize;

#[repr(C)]
struct Chunk(usize, usize, Delete, usize);

extern "C" fn send(
    chunk: &Chunk,
    make_error: &MakeError,
    _total: usize,
    _is_done: bool,
    host: &Host,
) -> usize {
    let numbers = list::<i32>(chunk.0, chunk.1 / 4);
    chunk.2(chunk.0, chunk.3);
    host.sent.lock().unwrap().extend(&numbers);
    if numbers[0] < 0 { make_error(NOT_FOUND as i32, at("negative"), 8) } else { 0 }
}

extern "C" fn receive(stream: usize, host: &Host) {
    for numbers in &host.answer {
        let chunk = [at(&numbers[..]), 4 * numbers.len(), 0, 0];
        let added =
            call("CopyToDeviceStream_AddChunk", [stream, at(&chunk), 0]).and_then(|[.., done]| wait(done));
        host.refusals.lock().unwrap().extend(added.err());
    }
    ok("CopyToDeviceStream_Destroy", [stream]);
}

fn exchange(client: &Client, numbers: [i32; 2], host: &Host, receives: usize) -> Result<Vec<i32>, Failure> {
    let code = module();
    let program = [48, 0, at(&code[..]), code.len(), at("hlo"), 3];
    let [.., loaded] = ok("Client_Compile", [client.handle, at(&program), 0, 0, 0]);
    let callbacks = [[1, at(host), send as *const () as usize], [2, at(host), receive as *const () as usize]];
    let rows = callbacks.each_ref().map(at);
    let options = [56, 0, at(&rows[0]), at(&rows[1]), 1, receives, 0];
    let (argument, mut output) = (client.upload(&numbers), 0usize);
    let lists = [at(&argument), at_mut(&mut output)];
    call("LoadedExecutable_Execute", [loaded, at(&options), at(&lists[0]), 1, 1, at(&lists[1]), 0, 0])?;
    download(output)
}

#[test]
fn an_answer_may_come_in_chunks_but_may_not_overflow() {
    let host = Host { answer: vec![vec![7], vec![8, 9], vec![10]], ..Host::default() };
    assert_eq!(exchange(&Client::new(), [1, 2], &host, 1), Ok(vec![7, 10]));
    assert_eq!(*host.sent.lock().unwrap(), [1, 2]);
    let refusal = (INVALID_ARGUMENT, "the chunk has 8 bytes, and the stream takes 4 more".into());
    assert_eq!(*host.refusals.lock().unwrap(), [refusal]);
}

#[test]
fn a_callback_that_fails_stops_short_or_is_missing_fails_the_call() {
    let (client, host) = (Client::new(), Host { answer: vec![vec![7]], ..Host::default() });
    assert_fails(exchange(&client, [-1, 2], &host, 1), NOT_FOUND, "negative");
    assert_fails(exchange(&client, [1, 2], &host, 1), INVALID_ARGUMENT, "gave 4 of its 8 bytes");
    assert_fails(exchange(&client, [1, 2], &host, 0), INVALID_ARGUMENT, "no callback for channel 2");
}
