//! PTX from a compiler that is newer than the driver.

use greenroom_cuda::{CudaBackend, CudaOptions};
use greenroom_model::backend::{Backend, Image};

use crate::rig::has_gpu;

fn module(version: &str, instruction: &str) -> String {
    format!(
        ".version {version}\n.target sm_70\n.address_size 64\n.visible .entry k(.param .u64 p) {{
            .reg .b64 %a; .reg .b32 %x; ld.param.u64 %a, [p]; {instruction} %x, [%a]; st.global.u32 [%a+4], %x; }}"
    )
}

#[test]
fn newer_ptx_loads_unless_it_uses_what_the_driver_lacks() {
    if !has_gpu() {
        return;
    }
    let load = |newest_version, text: String| {
        let mut options = CudaOptions::default();
        options.newest_version = newest_version;
        CudaBackend::new(options).unwrap().devices()[0].load_module(Image::Ptx(&text))
    };
    load(Some((13, 9)), module("9.9", "ld.global.u32")).unwrap();
    load(Some((12, 0)), module("9.5", "ld.global.u32")).unwrap();

    // PTX 8.2 brought `.mmio`.
    let refusal =
        load(Some((12, 0)), module("9.5", "ld.mmio.relaxed.sys.global.u32")).unwrap_err().to_string();
    for part in ["PTX 9.5", "PTX 8.0", "CUDA 12.0", "update the driver", "mmio"] {
        assert!(refusal.contains(part), "{refusal}");
    }
}
