//! greenroom inside a program that already uses cudarc: one context, cudarc's stream, and memory
//! that passes both ways without a copy. It needs a GPU.

use std::error::Error;
use std::sync::Arc;

use greenroom::Param::{InOut, Scalar};
use greenroom::cuda::cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};
use greenroom::cuda::cudarc::nvrtc::Ptx;
use greenroom::cuda::{CudaBackend, CudaOptions, interop};
use greenroom::{Client, ClientOptions, Grid, Module, Program, Shape};

const PTX: &str = include_str!("with_cudarc.ptx");
const COUNT: usize = 1 << 22;

fn main() -> Result<(), Box<dyn Error>> {
    // cudarc panics where there is no driver, so let greenroom say what is missing.
    CudaBackend::new(CudaOptions::default())?;

    // What the program has already.
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let their_kernel = context.load_module(Ptx::from_src(PTX))?.load_function("scale_and_add")?;
    let (config, count) = (LaunchConfig::for_num_elems(COUNT as u32), COUNT as u32);
    let start: Vec<u32> = (0..count).collect();
    let mut slice = stream.clone_htod(&start)?;
    // SAFETY: the kernel updates `count` elements.
    unsafe {
        stream.launch_builder(&their_kernel).arg(&mut slice).arg(&2u32).arg(&1u32).arg(&count).launch(config)
    }?;
    let their_address = slice.device_ptr(&stream).0;

    // greenroom joins that context.
    let client = Client::new(Arc::new(CudaBackend::from_context(context)?), ClientOptions::default())?;
    let device = client.device(0)?;
    let our_kernel = Module::from_ptx(PTX)?.kernel("scale_and_add", [InOut, Scalar, Scalar, Scalar])?;
    let mut p = Program::builder("triple");
    let x = p.input(Shape::of::<u32>([COUNT]));
    // SAFETY: the kernel updates `count` elements.
    unsafe { p.launch(&our_kernel, Grid::cover(COUNT, 256), (x, 3u32, 0u32, count)) };
    p.output(x);
    let triple = client.load(p.build()?)?;

    // Their slice becomes our buffer, which waits for their kernel and is updated in place.
    // SAFETY: the slice is of the client's context.
    let adopted = unsafe { interop::adopt(&device, slice, [COUNT]) }?;
    let [tripled] = triple.execute(adopted.donate())?;
    assert_eq!(tripled.external_reference()?.address()?, their_address);
    check("their slice, run through our graph", &tripled.to_vec().wait()?, |x| (2 * x + 1) * 3);

    // Our buffer is lent to their stream between two of our executions. The host waits for neither.
    let [ours] = triple.execute(device.upload(&start, [COUNT])?.donate())?;
    // SAFETY: the stream is of the client's context, and the kernel updates `count` elements on it.
    unsafe {
        interop::lend_mut::<u32, _>(&ours, &stream, |view| {
            stream.launch_builder(&their_kernel).arg(view).arg(&1u32).arg(&5u32).arg(&count).launch(config)
        })
    }??;
    let [ours] = triple.execute(ours.donate())?;
    // SAFETY: the view is only read, on that stream.
    let values = unsafe { interop::lend(&ours, &stream, |view| stream.clone_dtoh(view)) }??;
    stream.synchronize()?;
    check("our buffer, run through their kernel", &values, |x| (3 * x + 5) * 3);

    drop((tripled, ours));
    Ok(client.shutdown()?)
}

fn check(what: &str, values: &[u32], expected: fn(u32) -> u32) {
    assert!(values.iter().copied().eq((0..COUNT as u32).map(expected)), "{what}: wrong values");
    println!("{what}: {:?} ... as expected", &values[..4]);
}
