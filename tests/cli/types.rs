//! `launch` holds its arguments to the types of the kernel's parameters.

use crate::{Folder, has_nvrtc};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.save("f64.npy", &[1f64, 2.0], &[2]);
    folder.save("f32.npy", &[1f32, 2.0], &[2]);
    folder.save("i64.npy", &[1i64, 2], &[2]);
    folder
}

/// Checks that a kernel of one parameter takes the arguments that are listed first, and none of the second.
#[track_caller]
fn check(folder: &Folder, kernel: &str, taken: &str, refused: &str) {
    let line = |argument: &str| {
        let argument =
            if argument.contains(':') { argument.into() } else { format!("out:{argument}[0]:z.npy") };
        format!("launch {kernel} --grid 1 --block 1 {argument}")
    };
    taken.split_terminator(", ").for_each(|argument| _ = folder.run(0, &line(argument)));
    refused.split_terminator(", ").for_each(|argument| folder.fails(2, &line(argument), "the kernel takes"));
}

#[test]
fn numpys_default_types_are_refused_by_name_and_can_be_reinterpreted() {
    if !has_nvrtc() {
        return;
    }
    let folder = folder();
    folder.write("k.cu", include_str!("data/kernels.cu"));
    let saxpy = "launch k.cu saxpy --grid 1 --block 2 i32:2 f32:1";
    let words = "argument 2 (x): f64.npy holds f64, and the kernel takes f32 (`float*`)";
    folder.fails(2, &format!("{saxpy} in:f64.npy inout:f32.npy:z.npy"), words);
    let tickets = "launch k.cu tickets --grid 1 --block 1";
    folder.fails(
        2,
        &format!("{tickets} inout:i64.npy:n.npy out:i32[1]:z.npy"),
        "holds i64, and the kernel takes i32",
    );
    folder.run(0, &format!("{tickets} raw:inout:i64.npy:n.npy raw:out:u8[4]:z.npy"));
    folder.assert_holds("n.npy", &[2i64, 2], &[2]);
    folder.assert_holds("z.npy", &[1u8, 0, 0, 0], &[4]);

    let scale =
        |fields| format!("launch k.cu scale --grid 1 --block 2 {{ {fields} out:f32[2]:z.npy }} f32:0");
    folder.run(0, &scale("i16:2 in:f32.npy f32:2"));
    folder.run(0, &scale("i16:2 u8:0 raw:in:f64.npy f32:2"));
    folder.fails(2, &scale("i16:2 in:f64.npy f32:2"), "field 1: f64.npy holds f64");
    folder.fails(2, &scale("i16:2 in:f32.npy i32:2"), "field 2: the number is i32, and the kernel takes f32");
}

#[test]
fn the_compiler_says_what_a_parameter_is() {
    if !has_nvrtc() {
        return;
    }
    let cases = [
        ("const real* __restrict__", "f32, u64:0", "f64, i32, u8, u64:8"),
        ("INDEX*", "i64", "i32, u64"),
        ("__half*", "f16", "bf16, u16"),
        ("__nv_bfloat162*", "bf16", "f16"),
        ("float4*", "f32", "f64, u8"),
        ("double2*", "f64, c128", "c64"),
        ("Row*", "f32", "f64"),
        ("void*", "f64, bool", ""),
        ("const char*", "f64", ""),
        ("unsigned char*", "u8, bool", "i64"),
        ("bool*", "bool", "i64"),
        ("Point*", "f32, u8", "f64"),
        ("Node*", "f32, i32, u8", "f64"),
        ("Kind*", "i16, u16", "i64"),
        ("unsigned", "u32:5, i32:5, raw:i32:-1", "i32:-1"),
        ("size_t", "u64:1, raw:in:f32.npy", "in:f32.npy"),
        ("__nv_bfloat16", "bf16:1", "f16:1, i16:1"),
        ("float2", "{ f32:1 f32:2 }", "{ i32:1 i32:2 }, { f64:1 }, f64:1"),
    ];
    let mut source = String::from(
        "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#define INDEX long long\n\
         typedef float real; using Row = real[4]; enum class Kind : short { A };\n\
         struct Point { real at[3]; }; struct Node : Point { int id; Node* next; };\n\
         template <class T> __global__ void fill(T* all) { all->next->at[0] = 1; }\n\
         template __global__ void fill(Node*);\n",
    );
    for (index, (parameter, ..)) in cases.iter().enumerate() {
        source += &format!("namespace inner {{ extern \"C\" __global__ void k{index}({parameter}) {{}} }}\n");
    }
    let folder = folder();
    folder.write("k.cu", source);
    for (index, (_, taken, refused)) in cases.iter().enumerate() {
        check(&folder, &format!("k.cu k{index}"), taken, refused);
    }
    check(&folder, "k.cu fill", "", "f64");
}

#[test]
fn a_mangled_name_gives_the_types_in_ptx() {
    let folder = folder();
    let declare = |symbol: &str, count: usize| {
        let parameters = Vec::from_iter((0..count).map(|index| format!(".param .u64 p{index}"))).join(", ");
        folder.write(
            "k.ptx",
            format!(".version 7.0 .target sm_70 .address_size 64 .entry {symbol}({parameters}) {{ ret; }}"),
        );
    };
    for (symbol, taken, refused) in [
        ("_Z1kPKf", "f32, raw:in:f64.npy", "in:f64.npy, c64"),
        ("_ZN3ops1kIiEEvPVT_", "i32", "in:i64.npy"),
        ("_Z1kP6__half", "f16", "f32"),
        ("_Z1kP13__nv_bfloat16", "bf16", "f16"),
        ("_Z1kP5uint4", "u32", "i64"),
        ("_Z1kPA4_d", "f64", "f32"),
        ("_Z1kRf", "f32", "f64"),
        ("_Z1kPv", "f64", ""),
        ("_Z1kP4PairIfdE", "f64, i8", ""),
        ("_Z1kPPf", "u64", ""),
        ("_Z1km", "i64:1", "i64:-1, f32"),
        ("k", "f64, i32", ""),
    ] {
        declare(symbol, 1);
        check(&folder, "k.ptx k", taken, refused);
    }
    // `k(Pair<float, double>*, float*, float*)`, whose last type refers to the one before.
    declare("_Z1kP4PairIfdEPfS2_", 3);
    check(&folder, "k.ptx k", "u64:0 in:f32.npy in:f32.npy", "u64:0 in:f32.npy in:f64.npy");
    // `k<double, long, float>(T*, Rest*...)`.
    declare("_Z1kIdJlfEEvPT_DpPT0_", 3);
    check(&folder, "k.ptx k", "in:f64.npy in:i64.npy in:f32.npy", "in:f32.npy in:i64.npy in:f32.npy");
}
