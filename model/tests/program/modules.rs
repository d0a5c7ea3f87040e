use greenroom_model::Param::{ByValue, In, Out, Scalar};
use greenroom_model::backend::DeviceDescription;
use greenroom_model::{Grid, Module, Program, Struct};

use crate::PTX;

fn refusal(text: impl AsRef<[u8]>) -> String {
    Module::from_ptx(text).unwrap_err().to_string()
}

#[test]
fn ordinary_variants_of_a_file_are_the_same_module() {
    let utf16: Vec<u8> = format!("\u{feff}{PTX}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [PTX.replace('\n', "\r\n"), format!("\u{feff}{PTX}"), format!("{PTX}\0"), PTX.trim_end().into()];
    for variant in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(Module::from_ptx(variant).unwrap(), Module::from_ptx(PTX).unwrap());
    }
}

#[test]
fn signatures_are_found_in_every_spelling() {
    let module = Module::from_ptx(
        r#"// .entry commented(.param .u8 x) {
        /* .entry blocked { */ .version 8.0 .target sm_90 .address_size 64
        .file 1 "odd {\" .entry name.cu"
        .global .u32 table[2] = {1, 2};
        .extern .entry declared(.param .u32 x);
        .func (.param .b32 r) helper(.param .b32 a) { { ret; } }
        .entry bare { ret; }
        .weak .entry $odd_1(.param.u64 .ptr.global.align 16 p, // a comment, with a comma
            .param .u8 flag, .param .align 0x10 .b8 s[2][8], .param .f64 x) .maxntid 1, 1, 1 .pragma "nounroll"; { ret; }"#,
    )
    .unwrap();
    assert_eq!(module.kernel_names().collect::<Vec<_>>(), ["bare", "$odd_1"]);
    assert!(module.kernel("bare", []).is_ok());

    let kernel = module.kernel("$odd_1", [In, Scalar, ByValue, Scalar]).unwrap();
    let mut p = Program::builder("odd");
    // SAFETY: the kernel does nothing.
    unsafe { p.launch(&kernel, Grid::new(1, 1), (None, true, Struct::new().bytes([0; 16]), 1.0f64)) };
    p.build().unwrap();
}

#[test]
fn what_is_not_ptx_is_named() {
    assert!(refusal("").contains("empty"));
    assert!(refusal("__global__ void f() {}").contains("CUDA C"));
    assert!(refusal(b"\x7fELF\x02").contains("cubin"));
    assert!(refusal(b"\x93NUMPY\x01\0v\0{").contains("binary"));
    assert!(refusal("\n\nhello").contains("line 3"));
    assert!(refusal(&PTX[..200]).contains("cut short"));
    assert!(refusal(PTX.replace(".u32 n)", "n)")).contains("line 4 of the PTX: parameter 2"));
    assert!(Module::from_cubin(PTX).unwrap_err().message().contains("not a cubin"));
}

#[test]
fn a_kernel_is_checked_against_its_signature() {
    let module = Module::from_ptx(PTX).unwrap();
    let refusal = |name, params: &[_]| module.kernel(name, params.to_vec()).unwrap_err().to_string();
    assert_eq!(refusal("sub", &[]), "the module has no kernel \"sub\"; it has add, job");
    assert_eq!(refusal("add", &[In]), "the kernel add takes 3 arguments, not 1");
    assert!(refusal("add", &[In, In, In]).contains("argument 2 of the kernel add is a 32-bit integer"));
}

#[test]
fn a_cubin_has_the_signatures_of_its_ptx() {
    // `PTX`, as `ptxas -arch=sm_90` assembles it.
    let image = include_bytes!("../data/kernels.cubin");
    let module = Module::from_cubin(image).unwrap();
    assert!(
        module
            .kernel("add", [In, In, In])
            .unwrap_err()
            .message()
            .contains("argument 2 of the kernel add is a 4-byte")
    );
    let job = module.kernel("job", [ByValue, In, Scalar]).unwrap();
    let mut p = Program::builder("cubin");
    // SAFETY: the kernel does nothing.
    unsafe { p.launch(&job, Grid::new(1, 1), (Struct::new().bytes([0; 24]), None, 1f32)) };
    let refusal = p.build().unwrap().lowering(&Default::default()).unwrap_err();
    assert!(refusal.message().contains("cannot run a cubin"), "{refusal}");
    assert!((0..image.len()).all(|len| Module::from_cubin(&image[..len]).is_err()));

    // The driver would read past the end for a section that claims more bytes than there are.
    let (mut image, sections) = (image.to_vec(), u64::from_le_bytes(*image[0x28..].first_chunk().unwrap()));
    image[sections as usize + 2 * 64 + 0x20..][..8].fill(0xff);
    assert!(Module::from_cubin(image).unwrap_err().message().contains("corrupt"));
}

#[test]
fn only_a_cubin_s_kernels_write_every_variable() {
    const TEXT: &str = ".version 7.0 .target sm_70 .address_size 64
        .global .u32 count = 1; .global .u32 zeroed[2]; .const .u32 gain = 2; .global .b8 $str[2] = {65};
        .visible .entry peek(.param .u64 to) {
            .reg .b64 %to; .reg .b32 %x; ld.param.u64 %to, [to]; ld.global.u32 %x, [count]; st.u32 [%to], %x; }";
    // `TEXT`, as `ptxas -arch=sm_90` assembles it.
    let cubin = Module::from_cubin(include_bytes!("../data/variables.cubin"));
    let mut device = DeviceDescription::default();
    device.capabilities.cubins = true;
    for (module, edges) in [(Module::from_ptx(TEXT).unwrap(), 0), (cubin.unwrap(), 1)] {
        assert_eq!(Vec::from_iter(module.variable_names()), ["count", "zeroed", "gain"]);
        let (mut p, peek) = (Program::builder("twice"), module.kernel("peek", [Out]).unwrap());
        for _ in 0..2 {
            let to = p.new_output("u32[]");
            // SAFETY: it writes one word.
            unsafe { p.launch(&peek, Grid::new(1, 1), (to,)) };
        }
        assert_eq!(p.build().unwrap().lowering(&device).unwrap().edges, edges);
    }
}
