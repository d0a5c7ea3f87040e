//! Uploads with any shape, layout, dynamic sizes and strides, against a reference.

#![no_main]

use std::sync::{Arc, LazyLock};

use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Client, ClientOptions, MemorySpace};

static SPACE: LazyLock<MemorySpace> = LazyLock::new(|| {
    let backend = Arc::new(Simulator::new(SimOptions::default()).unwrap());
    Client::new(backend, ClientOptions::default()).unwrap().device(0).unwrap().memory()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| greenroom_conformance::layouts::check(&SPACE, data));
