//! Reads StableHLO bytecode or an HLO protobuf, and generates its kernels: all of compiling that comes before NVRTC.

#![no_main]

use greenroom::ErrorKind::{InvalidArgument, Unimplemented};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match greenroom::stablehlo::cuda_sources(data) {
        Err(error) => assert!(matches!(error.kind(), InvalidArgument | Unimplemented), "{error}"),
        // A file's name is the only text of the input's that may get through, and only within its quotes.
        Ok(sources) => {
            for line in
                sources.iter().flat_map(|source| source.lines()).filter(|line| line.starts_with("#line"))
            {
                assert!(line.is_ascii() && line.matches('"').count() == 2 && !line.contains('\\'), "{line}");
            }
        }
    }
});
