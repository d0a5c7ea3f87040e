//! Scans PTX or a cubin for signatures, and has each kernel rewritten for a device offset.

#![no_main]

use greenroom::backend::{DeviceDescription, Image};
use greenroom::{Grid, Module, Param, Program};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(module) = Module::from_cubin(data).or_else(|_| Module::from_ptx(data)) else { return };
    if let Image::Ptx(text) = module.image() {
        assert_eq!(Module::from_ptx(text).as_ref(), Ok(&module));
    }
    let mut device = DeviceDescription::default();
    (device.capabilities.cubins, device.capabilities.variables) = (true, true);

    let signatures = module.kernel_names().flat_map(|name| (0..4).map(move |pointers| (name, pointers)));
    for kernel in
        signatures.filter_map(|(name, pointers)| module.kernel(name, vec![Param::In; pointers]).ok())
    {
        let mut p = Program::builder("fuzz");
        let (rows, at) = (p.input("u8[4]"), p.input("i32[]"));
        // SAFETY: it is never run.
        p.sliced(rows.row(at), |p, row| unsafe {
            p.launch(&kernel, Grid::new(1, 1), vec![row; kernel.params().len()])
        });
        _ = p.build().unwrap().lowering(&device);
    }
});
