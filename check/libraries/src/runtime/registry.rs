//! The kernels and variables that nvcc's code registers before `main`.
//!
//! Each fatbin becomes one of the driver's libraries on first use, and the driver loads that into each
//! context that needs it. So a fatbin that we cannot run is no obstacle until the program uses it.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::device::bind;
use crate::driver;
use crate::pointer::{In, Out, result_of};
use crate::status::{Result, Status};

struct Fatbin {
    /// The program's wrapper of the image, which stays until it is unregistered.
    image: In<'static, u8>,
    library: Option<Result<u64>>,
    /// The names of managed variables, and the program's pointers to them, which are set on loading.
    managed: Vec<(CString, Out<'static, u64>)>,
    /// The keys of its entries in `Registry::symbols`.
    symbols: Vec<u64>,
    /// nvcc's code takes the address of this for the fatbin's handle.
    _handle: Box<u64>,
}

// SAFETY: the pointers are to the program's statics, and are used only under the registry's lock.
unsafe impl Send for Fatbin {}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kernel,
    Variable,
    Managed,
}

struct Symbol {
    fatbin: u64,
    name: CString,
    kind: Kind,
}

struct Registry {
    fatbins: BTreeMap<u64, Fatbin>,
    /// By the address that stands for each in host code.
    symbols: BTreeMap<u64, Symbol>,
    /// The host function of each of the driver's functions that has been asked for.
    stubs: BTreeMap<u64, u64>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { fatbins: BTreeMap::new(), symbols: BTreeMap::new(), stubs: BTreeMap::new() });

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn text(name: &CString) -> In<'_, c_char> {
    In::from(name.as_bytes_with_nul()).cast()
}

impl Registry {
    fn add(&mut self, fatbin: u64, address: u64, name: CString, kind: Kind) -> Result {
        self.fatbins.get_mut(&fatbin).ok_or(Status::INVALID_HANDLE)?.symbols.push(address);
        // Each file that instantiates a template registers the one host function that the linker kept.
        self.symbols.entry(address).or_insert(Symbol { fatbin, name, kind });
        Ok(())
    }

    /// The thread has a context.
    fn load(&mut self, handle: u64) -> Result<u64> {
        let fatbin = self.fatbins.get_mut(&handle).ok_or(Status::INVALID_HANDLE)?;
        if let Some(library) = fatbin.library {
            return library;
        }
        let (image, none) = (fatbin.image, In::null());
        let loaded =
            result_of(|out| driver::cuLibraryLoadData(out, image, In::null(), none, 0, In::null(), none, 0));
        let library = (*fatbin.library.insert(loaded))?;
        for (name, pointer) in std::mem::take(&mut fatbin.managed) {
            let address =
                result_of(|out| driver::cuLibraryGetManaged(out, Out::null(), library, text(&name)))?;
            pointer.set(address)?;
            self.add(handle, address, name, Kind::Managed)?;
        }
        Ok(library)
    }

    /// The symbol at `address` if it is of one of `kinds`, with its library.
    fn find(&mut self, address: u64, kinds: &[Kind]) -> Result<Option<(u64, &Symbol)>> {
        let Some(symbol) = self.symbols.get(&address).filter(|it| kinds.contains(&it.kind)) else {
            return Ok(None);
        };
        let library = self.load(symbol.fatbin)?;
        Ok(Some((library, &self.symbols[&address])))
    }

    /// Takes a host function, or a kernel's own handle.
    fn kernel(&mut self, stub: u64) -> Result<u64> {
        let Some((library, symbol)) = self.find(stub, &[Kind::Kernel])? else { return Ok(stub) };
        result_of(|out| driver::cuLibraryGetKernel(out, library, text(&symbol.name)))
            .map_err(|status| status.replace(Status::NOT_FOUND, Status::INVALID_DEVICE_FUNCTION))
    }
}

/// The current context's function for a host function or a kernel.
pub(super) fn function(stub: u64) -> Result<u64> {
    Status::INVALID_DEVICE_FUNCTION.unless(stub != 0)?;
    bind()?;
    let mut registry = registry();
    let kernel = registry.kernel(stub)?;
    let function = match result_of(|out| driver::cuKernelGetFunction(out, kernel)) {
        // It may be one of the driver's functions already.
        Err(Status::INVALID_HANDLE) => stub,
        result => result?,
    };
    if function != stub {
        registry.stubs.insert(function, stub);
    }
    Ok(function)
}

/// What the program calls a function that [`function`] gave.
pub(super) fn stub_of(function: u64) -> u64 {
    registry().stubs.get(&function).copied().unwrap_or(function)
}

/// The address and size of a variable in the current context.
pub(super) fn variable(symbol: u64) -> Result<(u64, usize)> {
    bind()?;
    let mut registry = registry();
    let (library, symbol) =
        registry.find(symbol, &[Kind::Variable, Kind::Managed])?.ok_or(Status::INVALID_SYMBOL)?;
    let get =
        if symbol.kind == Kind::Managed { driver::cuLibraryGetManaged } else { driver::cuLibraryGetGlobal };
    let (mut address, mut size) = (0, 0);
    get((&mut address).into(), (&mut size).into(), library, text(&symbol.name))
        .map_err(|status| status.replace(Status::NOT_FOUND, Status::INVALID_SYMBOL))?;
    Ok((address, size))
}

exports! {
    u64 => u64, Option::unwrap_or_default;

    fn __cudaRegisterFatBinary(image: In<'static, u8>) {
        let cell = Box::new(image.address());
        let handle = In::from(&*cell).address();
        let fatbin = Fatbin { image, library: None, managed: Vec::new(), symbols: Vec::new(), _handle: cell };
        registry().fatbins.insert(handle, fatbin);
        handle
    }
}

exports! {
    Result => u8, |result| (super::finish(result) == 0).into();

    /// Host code calls this before it first touches a managed variable.
    fn __cudaInitModule(fatbin: u64) {
        bind()?;
        registry().load(fatbin).map(drop)
    }
}

// The registering functions have more arguments than we read, and their callers ignore the result.
exports! {
    Result => u32, super::finish;

    fn __cudaRegisterFatBinaryEnd(fatbin: u64) {
        Status::INVALID_HANDLE.unless(registry().fatbins.contains_key(&fatbin))
    }

    /// The library stays loaded: this runs at exit, while its kernels may still be queued.
    fn __cudaUnregisterFatBinary(handle: u64) {
        let mut registry = registry();
        for address in registry.fatbins.remove(&handle).ok_or(Status::INVALID_HANDLE)?.symbols {
            if registry.symbols.get(&address).is_some_and(|symbol| symbol.fatbin == handle) {
                registry.symbols.remove(&address);
            }
        }
        Ok(())
    }

    fn __cudaRegisterFunction(fatbin: u64, stub: u64, _device: u64, name: In<'_, c_char>) {
        registry().add(fatbin, stub, name.text()?.into(), Kind::Kernel)
    }

    fn __cudaRegisterVar(fatbin: u64, shadow: u64, _device: u64, name: In<'_, c_char>) {
        registry().add(fatbin, shadow, name.text()?.into(), Kind::Variable)
    }

    fn __cudaRegisterManagedVar(fatbin: u64, pointer: Out<'static, u64>, _device: u64, name: In<'_, c_char>) {
        let variable = (name.text()?.into(), pointer);
        registry().fatbins.get_mut(&fatbin).ok_or(Status::INVALID_HANDLE)?.managed.push(variable);
        Ok(())
    }

    /// nvcc's code only passes the result to `__cudaLaunchKernel`, so loading and its errors can wait.
    fn __cudaGetKernel(kernel: Out<'_, u64>, stub: u64) {
        kernel.set(stub)
    }

    fn cudaGetKernel(out: Out<'_, u64>, stub: u64) {
        bind()?;
        let kernel = registry().kernel(stub)?;
        Status::INVALID_DEVICE_FUNCTION.unless(kernel != stub)?;
        out.set(kernel)
    }

    fn cudaGetFuncBySymbol(out: Out<'_, u64>, stub: u64) {
        let function = function(stub)?;
        Status::INVALID_DEVICE_FUNCTION.unless(function != stub)?;
        out.set(function)
    }

    fn cudaGetSymbolAddress(address: Out<'_, u64>, symbol: u64) {
        address.set(variable(symbol)?.0)
    }

    fn cudaGetSymbolSize(size: Out<'_, usize>, symbol: u64) {
        size.set(variable(symbol)?.1)
    }
}
