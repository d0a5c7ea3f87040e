//! Processes that meet through the key-value callbacks, and their topology.

use std::collections::HashMap;
use std::ptr;
use std::sync::Mutex;

use crate::caller::*;

/// As JAX's store does, it refuses to replace a value.
type Store = Mutex<HashMap<String, Vec<u8>>>;

fn fail(make_error: usize, code: i32) -> usize {
    list::<extern "C" fn(i32, usize, usize) -> usize>(make_error, 1)[0](code, 0, 0)
}

fn store<'a>(data: usize) -> &'a Store {
    // SAFETY: the test's store outlives its clients.
    unsafe { &*ptr::with_exposed_provenance(data) }
}

extern "C" fn put(&[_, _, key, key_len, value, value_len, make_error, data]: &[usize; 8]) -> usize {
    let (mut store, key) = (store(data).lock().unwrap(), text(key, key_len));
    if store.contains_key(&key) {
        return fail(make_error, 6);
    }
    store.insert(key, list(value, value_len));
    0
}

/// Both getters' structs end with these fields.
fn look_up(key: String, [make_error, data, value, value_len, _]: &mut [usize; 5], absent: i32) -> usize {
    let store = store(*data).lock().unwrap();
    let Some(found) = store.get(&key) else { return fail(*make_error, absent) };
    (*value, *value_len) = (at(&found[..]), found.len());
    0
}

extern "C" fn get([_, _, key, key_len, _timeout, rest @ ..]: &mut [usize; 10]) -> usize {
    look_up(text(*key, *key_len), rest, 4)
}

extern "C" fn try_get([_, _, key, key_len, rest @ ..]: &mut [usize; 9]) -> usize {
    look_up(text(*key, *key_len), rest, 5)
}

fn process_of_each_device(topology: usize) -> Vec<usize> {
    let [_, start, len] = ok("TopologyDescription_GetDeviceDescriptions", [topology, 0, 0]);
    list(start, len).into_iter().map(|device| ok("DeviceDescription_ProcessIndex", [device, 0])[1]).collect()
}

#[test]
fn nodes_meet_with_either_getter_and_again_in_the_same_store() {
    let store = Store::default();
    let join = |node, try_get: *const ()| {
        let callbacks =
            [get as *const (), put as *const (), try_get].map(|callback| [callback as usize, at(&store)]);
        let options = [option("node_id", node), option("num_nodes", "2")];
        Client::with(&options, callbacks.concat().try_into().unwrap()).unwrap()
    };
    for _ in 0..2 {
        let clients = std::thread::scope(|scope| {
            let second = scope.spawn(|| join("1", ptr::null()));
            [join("0", try_get as *const ()), second.join().unwrap()]
        });
        let [_, topology] = ok("Client_TopologyDescription", [clients[1].handle, 0]);
        assert_eq!(process_of_each_device(topology), [0, 0, 1, 1]);
        let [.., remote] = ok("Client_LookupDevice", [clients[1].handle, 0, 0]);
        assert_eq!(ok("Device_IsAddressable", [remote, 1])[1], 0);
        assert_fails(call("Device_DefaultMemory", [remote, 0]), FAILED_PRECONDITION, "process 0");
    }
}

#[test]
fn a_topology_is_made_by_name_and_stored() {
    let [.., made] = ok("TopologyDescription_Create", [at("1x3x2"), 5, 0, 0, 0]);
    let [_, start, len, ..] = ok("TopologyDescription_Serialize", [made, 0, 0, 0, 0]);
    let [.., loaded] = ok("TopologyDescription_Deserialize", [start, len, 0]);
    assert_eq!(process_of_each_device(loaded), [0, 0, 1, 1, 2, 2]);
    let fingerprint = |topology| ok("TopologyDescription_Fingerprint", [topology, 0])[1];
    let [.., other] = ok("TopologyDescription_Create", [at("1x2x3"), 5, 0, 0, 0]);
    assert!(fingerprint(made) == fingerprint(loaded) && fingerprint(made) != fingerprint(other));
    assert_fails(call("TopologyDescription_Deserialize", [start, len - 1, 0]), INVALID_ARGUMENT, "topology");
}
