#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| greenroom::sim::fuzz(bytes, greenroom_serve::scenario::traffic));
