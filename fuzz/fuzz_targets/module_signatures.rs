//! Scans PTX or a cubin for signatures, and has each kernel rewritten for a device offset.

#![no_main]

use greenroom::backend::{DeviceDescription, Image};
use greenroom::program::KernelArg;
use greenroom::{Grid, Kernel, Module, Param, Program, TensorMap};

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
        // Each parameter takes a pointer or a tensor map, and refuses the other.
        let choices = 0..1 << kernel.params().len();
        let programs = Vec::from_iter(choices.filter_map(|maps| launch_on_a_row(&kernel, maps).ok()));
        let [program] = &programs[..] else { panic!("{} choices of arguments suit", programs.len()) };
        _ = program.lowering(&device);
    }
});

/// The bits of `maps` say which parameters get a tensor map of the row, and not its address.
fn launch_on_a_row(kernel: &Kernel, maps: u32) -> greenroom::Result<Program> {
    let mut p = Program::builder("fuzz");
    let (rows, at) = (p.input("u8[4,16]"), p.input("i32[]"));
    p.sliced(rows.row(at), |p, row| {
        let args = (0..kernel.params().len()).map(|nth| match maps >> nth & 1 {
            0 => KernelArg::from(row),
            _ => KernelArg::from((TensorMap::tiles([16]), row)),
        });
        // SAFETY: it is never run.
        unsafe { p.launch(kernel, Grid::new(1, 1), Vec::from_iter(args)) }
    });
    p.build()
}
