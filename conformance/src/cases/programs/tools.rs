//! The kernels and custom calls of the program cases, and the ways of running a program.

use std::sync::LazyLock;

use cudarc::driver::{CudaContext, DriverError, sys};
use greenroom::Param::{ByValue, In, InOut, Out, Scalar};
use greenroom::backend::Access;
use greenroom::program::{Parameter, Value};
use greenroom::{
    Arg, Array, Buffer, Builder, CustomCall, Device, DeviceCall, Element, Error, ErrorKind, Executable, Grid,
    Kernel, LoadOptions, Module, Param, Program, Result, StandInCall, Struct,
};

use crate::harness::Rig;
use crate::kernels::read;

pub const PTX: &str = include_str!("kernels.ptx");

pub fn kernel<const N: usize>(name: &str, params: [Param; N]) -> Result<Kernel> {
    static MODULE: LazyLock<Result<Module>> = LazyLock::new(|| Module::from_ptx(PTX));
    MODULE.clone()?.kernel(name, params)
}

/// PTX as a cubin, or what the backend lacks for that.
pub fn as_cubin(rig: &Rig, ptx: &str) -> Result<Result<Module, &'static str>> {
    if !rig.capabilities().cubins {
        return Ok(Err("cubins"));
    }
    // Under `greenroom check` the driver links to PTX.
    let image = rig
        .is_cuda()
        .then(|| link(ptx).expect("the driver links PTX"))
        .filter(|it| it.starts_with(b"\x7fELF"));
    Ok(image.map(Module::from_cubin).transpose()?.ok_or("driver that links cubins"))
}

/// Has the driver compile PTX for its first device.
fn link(ptx: &str) -> Result<Vec<u8>, DriverError> {
    let _context = CudaContext::new(0)?;
    let mut text = [ptx.as_bytes(), b"\0"].concat();
    let (mut link, mut image, mut size) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
    let (kind, no_options, no_values) =
        (sys::CUjitInputType::CU_JIT_INPUT_PTX, std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: a context is current, the text ends with a NUL, and the image is copied before its owner goes.
    unsafe {
        sys::cuLinkCreate_v2(0, no_options, no_values, &raw mut link).result()?;
        sys::cuLinkAddData_v2(
            link,
            kind,
            text.as_mut_ptr().cast(),
            text.len(),
            c"cases".as_ptr(),
            0,
            no_options,
            no_values,
        )
        .result()?;
        sys::cuLinkComplete(link, &raw mut image, &raw mut size).result()?;
        let cubin = std::slice::from_raw_parts(image.cast::<u8>(), size).to_vec();
        sys::cuLinkDestroy(link).result().map(|()| cubin)
    }
}

#[track_caller]
pub fn build(write: impl FnOnce(&mut Builder) -> Result<()>) -> Result<Program> {
    let mut p = Program::builder("case");
    write(&mut p)?;
    p.build()
}

/// The steps that take two vectors of `i32` of one length, and may be given overlapping ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// [`blend`], by a kernel with plain pointers.
    Kernel,
    /// The same, with the pointers in a struct.
    Struct,
    /// The same, by a kernel that cannot be rewritten.
    Opaque,
    /// [`stamp`], by a custom call.
    Call,
    /// The same, by one that cannot be captured.
    Uncaptured,
}

impl Way {
    /// Those that the backend can run.
    pub fn all(rig: &Rig) -> &'static [Self] {
        let all = &[Self::Kernel, Self::Struct, Self::Opaque, Self::Call, Self::Uncaptured];
        if rig.runs_calls() { all } else { &all[..3] }
    }

    /// What the step does to `len` elements of `memory` at `to`, given those at `from`.
    pub fn apply(self, memory: &mut [i32], to: usize, from: usize, len: usize, addend: i32) {
        match self {
            Self::Call | Self::Uncaptured => stamp(memory, to, from, len),
            _ => blend(memory, to, from, len, addend),
        }
    }
}

fn blend(memory: &mut [i32], to: usize, from: usize, len: usize, addend: i32) {
    for i in 0..len {
        memory[to + i] = ((3 * memory[to + i] + memory[from + i] + addend + 1000) as u32 % 11) as i32 - 3;
    }
}

/// It writes only part of `to`, and reads `from` after writing.
fn stamp(memory: &mut [i32], to: usize, from: usize, len: usize) {
    if len > 0 {
        memory[to] = STAMP;
        memory[to + len - 1] = memory[from];
    }
}

const STAMP: i32 = 5;

fn stamp_on_cpu(call: &mut StandInCall<'_>) -> Result<()> {
    let Some(last) = call.shapes()[0].element_count().checked_sub(1) else { return Ok(()) };
    call.write(0, 0, &[STAMP])?;
    let first = call.read_range::<i32>(1, 0..1)?;
    call.write(0, last, &first)
}

fn stamp_on_gpu(call: &DeviceCall<'_>) -> Result<()> {
    let (to, from, stream) =
        (call.operands[0].region, call.operands[1].region, call.stream.0 as sys::CUstream);
    let Some(last) = to.len.checked_sub(4).map(|offset| to.address + offset as u64) else { return Ok(()) };
    // SAFETY: each address is that of an element of an operand, and the stream is live.
    let done = unsafe {
        sys::cuMemsetD32Async(to.address, STAMP as u32, 1, stream).result().and_then(|()| {
            if last == from.address {
                Ok(())
            } else {
                sys::cuMemcpyDtoDAsync_v2(last, from.address, 4, stream).result()
            }
        })
    };
    done.map_err(|error| Error::new(ErrorKind::DeviceFault, format!("{error:?}")))
}

/// The kernels as steps. Each takes its sizes from its arrays, which makes it safe.
pub trait Tools {
    fn combine(&mut self, way: Way, to: Array, from: Array, addend: i16);
    /// [`Way::Kernel`], with any addend.
    fn blend(&mut self, to: Array, from: Array, addend: impl Into<Value>);
    /// `left -= 1; more = left > 0`
    fn count_down(&mut self, left: Array, more: Array);
    /// Appends to a list whose first element is its length.
    fn append(&mut self, log: Array, value: impl Into<Value>);
    /// Launches one thread of a kernel that touches the first `i32` of each array, if there is one.
    fn single<const N: usize>(&mut self, name: &str, params: [Param; N], arrays: [Option<Array>; N]);
}

fn length(p: &Builder, arrays: &[Array]) -> usize {
    arrays.iter().map(|&array| p.shape(array).map_or(0, |shape| shape.byte_size() / 4)).min().unwrap_or(0)
}

fn known<const N: usize>(name: &str, params: [Param; N]) -> Kernel {
    kernel(name, params).expect("kernels.ptx has this signature")
}

impl Tools for Builder {
    fn combine(&mut self, way: Way, to: Array, from: Array, addend: i16) {
        let (pair, len) = (Struct::new().updates(to).reads(from).value(addend), length(self, &[to, from]));
        let arguments = [(to, Access::Write), (from, Access::Read)];
        // SAFETY: the kernels touch the first `len` elements of each array, and the calls their ends.
        unsafe {
            match way {
                Way::Kernel => self.blend(to, from, i32::from(addend)),
                Way::Struct => {
                    self.launch(&known("blend_pair", [ByValue, Scalar]), Grid::new(1, 1), (pair, len))
                }
                Way::Opaque => {
                    self.launch(&known("blend_opaque", [ByValue, Scalar]), Grid::new(1, 1), (pair, len))
                }
                Way::Call => self.custom_call("stamp", arguments, &[]),
                Way::Uncaptured => self.custom_call("uncaptured stamp", arguments, &[]),
            }
        }
    }

    fn blend(&mut self, to: Array, from: Array, addend: impl Into<Value>) {
        let args = (to, from, addend.into(), length(self, &[to, from]));
        // SAFETY: it touches no more elements than each has.
        unsafe { self.launch(&known("blend", [InOut, In, Scalar, Scalar]), Grid::new(1, 1), args) };
    }

    fn count_down(&mut self, left: Array, more: Array) {
        self.single("count_down", [InOut, Out], [Some(left), Some(more)]);
    }

    fn append(&mut self, log: Array, value: impl Into<Value>) {
        let args = (log, length(self, &[log]), value.into());
        // SAFETY: it stays within the capacity, and cases start their lists empty.
        unsafe { self.launch(&known("append", [InOut, Scalar, Scalar]), Grid::new(1, 1), args) };
    }

    fn single<const N: usize>(&mut self, name: &str, params: [Param; N], arrays: [Option<Array>; N]) {
        // SAFETY: cases pass arrays that hold what these kernels touch.
        unsafe { self.launch(&known(name, params), Grid::new(1, 1), arrays) };
    }
}

/// Declares the next output: an empty list for [`Tools::append`], with zeros after it.
pub fn new_log(p: &mut Builder, capacity: usize) -> Array {
    let log = p.new_output(crate::kernels::vector(capacity + 1));
    p.fill(log, 0);
    log
}

/// What a list of that capacity holds after these values.
pub fn logged(values: impl IntoIterator<Item = i32>, capacity: usize) -> Vec<i32> {
    let mut log: Vec<_> = std::iter::once(0).chain(values).collect();
    log[0] = log.len() as i32 - 1;
    log.resize(capacity + 1, 0);
    log
}

/// The value of a parameter. An array takes the shape that the program asks for.
#[derive(Clone, Debug)]
pub enum Given {
    Array(Vec<u8>),
    Number(greenroom::Scalar),
}

pub fn array<T: Element>(values: &[T]) -> Given {
    Given::Array(bytemuck::cast_slice(values).to_vec())
}

pub fn number(value: impl Into<greenroom::Scalar>) -> Given {
    Given::Number(value.into())
}

/// Uploads the arguments, passes them as read, and gives the outputs without waiting.
pub fn start(device: &Device, executable: &Executable, given: &[Given]) -> Result<Vec<Buffer>> {
    let program = executable.program();
    let buffers = program.parameters().iter().zip(given).map(|pair| match pair {
        (Parameter::Buffer(array), Given::Array(bytes)) => {
            device.memory().upload_as(&program.array(*array)?.shape).untyped().copy(bytes).map(Some)
        }
        _ => Ok(None),
    });
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let args = buffers.iter().zip(given).filter_map(|pair| match pair {
        (_, Given::Number(value)) => Some(Arg::from(*value)),
        (buffer, _) => buffer.as_ref().map(Arg::from),
    });
    Ok(executable.call(args.collect::<Vec<_>>()).on(device).run()?.outputs.into_iter().collect())
}

/// Like [`start`], but waits for outputs of `i32`, and joins them.
pub fn run(device: &Device, executable: &Executable, given: &[Given]) -> Result<Vec<i32>> {
    Ok(start(device, executable, given)?.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
}

/// Every way in which a program can be run: in graphs, eagerly, with control flow driven from the
/// host, and after a trip through storage.
pub struct Modes<'a> {
    rig: &'a Rig,
    host_driven: Rig,
}

pub fn register_calls(rig: &Rig) -> Result<()> {
    let stamp = |name| CustomCall::new(name).stand_in(stamp_on_cpu).on_device(stamp_on_gpu);
    // SAFETY: both write only their first operand, and read only their second.
    unsafe {
        rig.client.register_custom_call(stamp("stamp"))?;
        rig.client.register_custom_call(stamp("uncaptured stamp").never_captured())
    }
}

pub fn reloaded(program: &Program) -> Result<Program> {
    // SAFETY: the bytes are those of a program that was vouched for.
    unsafe { Program::from_bytes(&program.to_bytes()?) }
}

impl<'a> Modes<'a> {
    pub fn new(rig: &'a Rig) -> Result<Self> {
        let host_driven = rig.with_options(|options| options.conditional_nodes = false)?;
        [rig, &host_driven].into_iter().try_for_each(register_calls)?;
        Ok(Self { rig, host_driven })
    }

    /// Calls `check` with the name of each mode, and the program loaded in it.
    pub fn each(
        &self,
        program: &Program,
        mut check: impl FnMut(&str, &Device, &Executable) -> Result<()>,
    ) -> Result<()> {
        for (mode, rig, program, eager) in [
            ("graph", self.rig, program.clone(), false),
            ("eager", self.rig, program.clone(), true),
            ("host-driven", &self.host_driven, program.clone(), false),
            ("reloaded", self.rig, reloaded(program)?, false),
        ] {
            let mut options = LoadOptions::default();
            options.eager = eager;
            let checked =
                rig.client.load_with(program, &options).and_then(|loaded| check(mode, &rig.device, &loaded));
            checked.map_err(|error| error.context(mode))?;
        }
        Ok(())
    }

    /// Checks that in each mode, each list of arguments gives outputs that join to its vector.
    #[track_caller]
    pub fn check(
        &self,
        program: &Program,
        rows: impl IntoIterator<Item = (Vec<Given>, Vec<i32>)>,
    ) -> Result<()> {
        let rows: Vec<_> = rows.into_iter().collect();
        self.each(program, |mode, device, executable| {
            for (given, expected) in &rows {
                assert_eq!(run(device, executable, given)?, *expected, "{mode}, given {given:?}\n{program}");
            }
            Ok(())
        })
    }
}
