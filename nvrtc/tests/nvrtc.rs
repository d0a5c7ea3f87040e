//! The real compiler. Without it these tests skip, unless `GREENROOM_REQUIRE_NVRTC` is set.

use std::{env, fs};

use greenroom_nvrtc::{Error, Options, compile, compile_file, version};
use tempfile::TempDir;

fn setup() -> Option<(TempDir, Options)> {
    if let Err(error) = version() {
        assert!(env::var_os("GREENROOM_REQUIRE_NVRTC").is_none(), "{error}");
        assert!(error.to_string().contains("pip install"), "{error}");
        eprintln!("skipped: {error}");
        return None;
    }
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    options.cache_folder = Some(folder.path().join("cache"));
    Some((folder, options))
}

#[test]
fn the_toolkits_headers_are_found_and_results_are_cached() {
    let Some((_folder, mut options)) = setup() else { return };
    options.defines.push(("NAME".into(), "halve".into()));
    options.compute_capability = (9, 0);
    let source = "\u{feff}#include <cuda_fp16.h>\r\n#include <cuda_bf16.h>\r\n#include <cooperative_groups.h>\r\n\
                  extern \"C\" __global__ void NAME(__half* x) { *x = __float2half(0.5f) * *x; }";
    let [first, second] = [(); 2].map(|()| compile(source, &options).unwrap());
    assert!([".entry halve", ".target sm_90", ".loc"].iter().all(|text| first.ptx.contains(text)));
    assert_eq!((first.was_cached, second.was_cached, first.ptx), (false, true, second.ptx));
}

#[test]
fn a_header_beside_the_file_is_read_again_after_an_edit() {
    let Some((folder, options)) = setup() else { return };
    let path = folder.path().join("a kernel.cu");
    fs::write(&path, b"#include \"n.h\" // caf\xe9\n__global__ void k(int* x) { *x = N; }").unwrap();
    for number in ["12345", "54321"] {
        fs::write(folder.path().join("n.h"), format!("#define N {number}")).unwrap();
        assert!(compile_file(&path, &options).unwrap().ptx.contains(number));
    }
}

#[test]
fn failures_give_the_cause() {
    let Some((folder, mut options)) = setup() else { return };
    let error = compile("\n__global__ void k() { oops(); }", &options).unwrap_err().to_string();
    assert!(error.contains("source.cu(2)") && error.contains("oops"), "{error}");
    assert!(matches!(compile("a\0b", &options), Err(Error::Invalid(_))));
    assert!(matches!(compile_file(folder.path().join("absent.cu"), &options), Err(Error::Read { .. })));
    options.flags.push("--nonsense".into());
    assert!(compile("", &options).unwrap_err().to_string().contains("--nonsense"));
}
