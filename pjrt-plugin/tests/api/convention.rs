//! Sizes of structs, null handles, errors and events.

use std::sync::mpsc::{Sender, channel};

use greenroom_pjrt::{FUNCTION_NAMES, get_api};

use crate::caller::*;

#[test]
fn the_table_has_the_length_of_its_version() {
    let words = list::<usize>(at(get_api()), 5);
    assert_eq!((words[0], words[4] >> 32, FUNCTION_NAMES.len()), (1144, 114, 138));
}

#[test]
fn no_function_follows_a_null_pointer() {
    let harmless =
        |name: &str| name.ends_with("Destroy") || name.starts_with("Plugin") || name.ends_with("t_Create");
    for name in FUNCTION_NAMES {
        assert_fails(call_on(name, 0), INVALID_ARGUMENT, name);
        if !harmless(name) {
            let (code, message) = call(name, [0; 32]).unwrap_err();
            assert!([INVALID_ARGUMENT, UNIMPLEMENTED].contains(&code), "{name}: {message}");
        }
    }
    ok("Buffer_Destroy", [0]);
}

#[test]
fn a_missing_function_says_so() {
    assert_fails(call("Buffer_Bitcast", [0; 6]), UNIMPLEMENTED, "PJRT_Buffer_Bitcast");
}

#[test]
fn a_struct_that_is_too_small_is_refused_before_anything_happens() {
    let client = Client::new();
    let fields = [client.handle, at(&[1000i64]), 1, S32, 0, 0, client.memory];
    assert_fails(call("Client_CreateUninitializedBuffer", fields), INVALID_ARGUMENT, "struct_size of 72");
    assert_eq!(client.bytes_in_use(), 0);
}

#[test]
fn an_older_callers_struct_ends_before_the_newer_fields() {
    let options = [option("backend", "sim")];
    let [.., handle] = ok("Client_Create", [at(&options), 1, 0, 0, 0, 0, 0]);
    ok("Client_Destroy", [handle]);

    let client = Client::new();
    let buffer = client.upload(&[1, 2, 3]);
    let mut fields = [0; 18];
    fields[0] = client.devices[0];
    assert_eq!(ok("Device_MemoryStats", fields)[1..4], [256, 256, 1]);
    ok("Buffer_Destroy", [buffer]);
}

#[test]
fn a_wrong_option_is_named() {
    for (name, value, words) in [
        ("sead", "1", "\"sead\""),
        ("seed", "-1", "not a count"),
        ("faults", "lunch", "no fault"),
        ("faults", "launch@2", "device 2"),
        ("backend", "tpu", "tpu"),
    ] {
        assert_fails(Client::with(&[option(name, value)], [0; 6]).map(drop), INVALID_ARGUMENT, words);
    }
}

#[test]
fn a_callers_event_keeps_its_code_and_tells_early_and_late_listeners() {
    extern "C" fn report(error: usize, sender: &Sender<Result<(), Failure>>) {
        sender.send(take_error(error)).unwrap();
    }
    let ([event], (sender, heard)) = (ok("Event_Create", [0]), channel::<Result<(), Failure>>());
    let listen = || ok("Event_OnReady", [event, report as *const () as usize, at(&sender)]);
    listen();
    assert_eq!((ok("Event_IsReady", [event, 0])[1], heard.try_recv().ok()), (0, None));
    ok("Event_Set", [event, NOT_FOUND, at("gone"), 4]);
    listen();
    assert_fails(call("Event_Set", [event, 0, 0, 0]), FAILED_PRECONDITION, "already");
    let failure = Err((NOT_FOUND, "gone".into()));
    assert_eq!(heard.try_iter().chain([wait(event)]).collect::<Vec<_>>(), vec![failure; 3]);
}
