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
fn standard_headers_work_in_any_order_beside_the_toolkits() {
    let Some((folder, options)) = setup() else { return };
    let standard = "stdint.h cstdint stddef.h climits math.h cmath float.h stdio.h cstdio stdlib.h cstring \
                    assert.h cassert limits type_traits";
    let toolkit = "cuda_runtime.h cuda_fp16.h cooperative_groups.h cuda/std/cstdint cuda/std/cmath";
    let kernel = r#"__global__ void k(std::int64_t* n, float* x, uint8_t* b) {
        static_assert(sizeof(uintptr_t) == 8 && std::is_same<int32_t, int>::value, "");
        assert(*n > INT_MIN && *b < UINT8_MAX);
        *x = std::isnan(*x) ? -INFINITY : std::exp(*x) * M_PI + FLT_MAX + std::numeric_limits<float>::min();
        std::printf("%f", *x);
    }"#;
    for headers in [format!("{standard} {toolkit}"), format!("{toolkit} {standard}")] {
        let includes: String =
            headers.split_whitespace().map(|name| format!("#include <{name}>\n")).collect();
        let output = compile(&(includes + kernel), &options).unwrap();
        assert!(output.ptx.contains("vprintf") && output.ptx.contains("__assertfail"));
    }

    let path = folder.path().join("own.cu");
    fs::write(folder.path().join("math.h"), "#define OWN 12345").unwrap();
    fs::write(&path, "#include \"math.h\"\n__global__ void k(int* x) { *x = OWN; }").unwrap();
    assert!(compile_file(&path, &options).unwrap().ptx.contains("12345"));
}

#[test]
fn a_stand_in_hides_no_header_beside_another() {
    let Some((folder, options)) = setup() else { return };
    let (path, library) = (folder.path().join("k.cu"), folder.path().join("library"));
    fs::create_dir(&library).unwrap();
    fs::write(library.join("math.h"), "#define OWN 12345").unwrap();
    fs::write(library.join("all.h"), "#include \"math.h\"").unwrap();
    let kernel = "__global__ void k(int* x, double* y) { *x = OWN; *y = M_PI; }";
    fs::write(&path, format!("#include <math.h>\n#include \"library/all.h\"\n{kernel}")).unwrap();
    assert!(compile_file(&path, &options).unwrap().ptx.contains("12345"));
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
