//! Libraries: PTX that is loaded into each context as that needs it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};

use super::module::{Code, Logs};
use super::{Current, Driver, Tuning, lock, lock_current, synchronize};
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

pub(super) struct Library {
    pub code: Code,
    /// By context.
    pub modules: BTreeMap<u64, u64>,
    kernels: BTreeMap<CString, u64>,
    was_loaded: bool,
}

pub(super) struct LibraryKernel {
    pub library: u64,
    pub name: CString,
    /// By device.
    pub tunings: BTreeMap<usize, Tuning>,
}

impl Driver {
    fn module_of(&mut self, handle: u64, current: Current) -> Result<u64> {
        let library = self.libraries.get(handle)?;
        if let Some(&module) = library.modules.get(&current.context) {
            return Ok(module);
        }
        if std::mem::replace(&mut library.was_loaded, true)
            && library.code.ptx.variables().any(|it| it.is_managed)
        {
            return Err(Status::lacking("a managed variable in a second context"));
        }
        let code = library.code.clone();
        let module = self.load(code, current, Some(handle))?;
        self.libraries.get(handle)?.modules.insert(current.context, module);
        Ok(module)
    }

    fn kernel_of(&mut self, handle: u64, name: &CStr) -> Result<u64> {
        let library = self.libraries.get(handle)?;
        Status::NOT_FOUND.unless(library.code.ptx.has_kernel(&name.to_string_lossy()))?;
        let kernel = || LibraryKernel { library: handle, name: name.into(), tunings: BTreeMap::new() };
        Ok(*library.kernels.entry(name.into()).or_insert_with(|| self.kernels.insert(kernel())))
    }

    /// A context's function for the handle of a function or of a kernel.
    pub(super) fn function_in(&mut self, handle: u64, current: Current) -> Result<u64> {
        let Ok(kernel) = self.kernels.get(handle) else { return self.functions.get(handle).map(|_| handle) };
        let (library, name) = (kernel.library, kernel.name.clone());
        let module = self.module_of(library, current)?;
        let function = self.function_of(module, &name)?;
        self.functions.get(function)?.kernel = Some(handle);
        Ok(function)
    }
}

fn load(out: Out<'_, u64>, code: impl FnOnce() -> Result<Code>) -> Result {
    lock()?;
    let (out, (modules, kernels)) = (out.required()?, Default::default());
    let library = Library { code: code()?, modules, kernels, was_loaded: false };
    out.set(lock()?.libraries.insert(library))
}

calls! {
    fn cuLibraryLoadData(
        out: Out<'_, u64>,
        image: In<'_, u8>,
        jit_options: In<'_, u32>,
        jit_values: In<'_, u64>,
        jit_count: u32,
        _options: In<'_, u32>,
        _values: In<'_, u64>,
        _count: u32,
    ) {
        load(out, || Code::at(image, Logs::new(jit_count, jit_options, jit_values)?))
    }

    fn cuLibraryLoadFromFile(
        out: Out<'_, u64>,
        path: In<'_, c_char>,
        jit_options: In<'_, u32>,
        jit_values: In<'_, u64>,
        jit_count: u32,
        _options: In<'_, u32>,
        _values: In<'_, u64>,
        _count: u32,
    ) {
        load(out, || Code::in_file(path, Logs::new(jit_count, jit_options, jit_values)?))
    }

    fn cuLibraryUnload(library: u64) {
        let modules = lock()?.libraries.get(library)?.modules.clone();
        for module in modules.into_values() {
            let device = lock()?.modules.get(module)?.device;
            _ = synchronize(device);
            lock()?.unload(module)?;
        }
        let mut driver = lock()?;
        driver.libraries.remove(library)?.kernels.into_values().try_for_each(|it| driver.kernels.remove(it).map(drop))
    }

    fn cuLibraryGetKernel(out: Out<'_, u64>, library: u64, name: In<'_, c_char>) {
        out.set(lock()?.kernel_of(library, name.text()?)?)
    }

    fn cuLibraryGetKernelCount(count: Out<'_, u32>, library: u64) {
        count.set(lock()?.libraries.get(library)?.code.ptx.kernel_names().count() as u32)
    }

    fn cuLibraryEnumerateKernels(kernels: Out<'_, u64>, room: u32, library: u64) {
        let mut driver = lock()?;
        let ptx = driver.libraries.get(library)?.code.ptx.clone();
        let mut names = ptx.kernel_names().filter_map(|it| CString::new(it).ok()).take(room as usize).enumerate();
        names.try_for_each(|(index, name)| kernels.set_at(index, driver.kernel_of(library, &name)?))
    }

    fn cuLibraryGetModule(out: Out<'_, u64>, library: u64) {
        let (mut driver, current) = lock_current()?;
        out.set(driver.module_of(library, current)?)
    }

    fn cuLibraryGetGlobal(address: Out<'_, u64>, len: Out<'_, usize>, library: u64, name: In<'_, c_char>) {
        let (mut driver, current) = lock_current()?;
        let module = driver.module_of(library, current)?;
        driver.give_variable(module, name, address, len)
    }

    fn cuLibraryGetManaged(address: Out<'_, u64>, len: Out<'_, usize>, library: u64, name: In<'_, c_char>) {
        let text = name.text()?.to_string_lossy();
        Status::NOT_FOUND.unless(lock()?.libraries.get(library)?.code.ptx.variables().any(|it| it.is_managed && it.name == text))?;
        cuLibraryGetGlobal(address, len, library, name)
    }

    fn cuKernelGetFunction(out: Out<'_, u64>, kernel: u64) {
        let (mut driver, current) = lock_current()?;
        driver.kernels.get(kernel)?;
        out.set(driver.function_in(kernel, current)?)
    }

    fn cuKernelGetLibrary(out: Out<'_, u64>, kernel: u64) {
        out.set(lock()?.kernels.get(kernel)?.library)
    }

    fn cuKernelGetName(name: Out<'_, *const c_char>, kernel: u64) {
        name.set(lock()?.kernels.get(kernel)?.name.as_ptr())
    }
}
