//! NVRTC itself, loaded once.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;

use greenroom_toolkit::{Component, Found, Library, entries_named, headers_beside};
use tempfile::TempDir;

use crate::options::include_flag;
use crate::{Compiler, Error, Output, standard};

const COMPONENT: Component = Component { library: "libnvrtc", wheel: "cuda_nvrtc", versions: &[13, 12] };

type Program = *mut c_void;
type Texts = *const *const c_char;

/// The two functions that give a program's log or PTX.
struct Reader {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    read: unsafe extern "C" fn(Program, *mut c_char) -> c_int,
}

pub(crate) struct Nvrtc {
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    status_text: unsafe extern "C" fn(c_int) -> *const c_char,
    log: Reader,
    ptx: Reader,
    version: (u32, u32),
    identity: String,
    architectures: Vec<u32>,
    header_folders: Vec<PathBuf>,
    _libraries: Vec<Library>,
}

impl Nvrtc {
    pub fn get() -> Result<&'static Self, Error> {
        static LOADED: OnceLock<Result<Nvrtc, String>> = OnceLock::new();
        // SAFETY: a library of this name is NVIDIA's.
        let load = || unsafe { Self::bind(COMPONENT.load().map_err(|error| error.to_string())?) };
        LOADED.get_or_init(load).as_ref().map_err(|reason| Error::Unavailable(reason.clone()))
    }

    /// # Safety
    /// The library is NVRTC 12 or 13, whose signatures these are.
    unsafe fn bind(Found { library, folder }: Found) -> Result<Self, String> {
        macro_rules! function {
            ($name:literal) => {
                *library.get($name).map_err(|_| concat!("its library lacks ", $name))?
            };
        }
        // SAFETY: the caller's promise. The list of architectures has the length that was given.
        unsafe {
            let get_version: unsafe extern "C" fn(*mut u32, *mut u32) -> c_int = function!("nvrtcVersion");
            let get_count: unsafe extern "C" fn(*mut u32) -> c_int = function!("nvrtcGetNumSupportedArchs");
            let get_list: unsafe extern "C" fn(*mut u32) -> c_int = function!("nvrtcGetSupportedArchs");
            let (mut major, mut minor, mut count) = (0, 0, 0);
            get_version(&mut major, &mut minor);
            get_count(&mut count);
            let mut architectures = vec![0; count as usize];
            get_list(architectures.as_mut_ptr());

            // NVRTC opens this by its bare name, which finds it only on the loader's path or if
            // it is already loaded.
            let builtins =
                folder.iter().map(|folder| folder.join(format!("libnvrtc-builtins.so.{major}.{minor}")));
            let builtins = builtins.filter_map(|path| Library::new(path).ok());
            // The version lacks the patch level, which the files' sizes and times stand for.
            let files = folder.iter().flat_map(|folder| entries_named(folder, COMPONENT.library));
            let stamps: Vec<_> =
                files.flat_map(|path| path.metadata()).map(|it| (it.len(), it.modified().ok())).collect();
            Ok(Self {
                create: function!("nvrtcCreateProgram"),
                compile: function!("nvrtcCompileProgram"),
                destroy: function!("nvrtcDestroyProgram"),
                status_text: function!("nvrtcGetErrorString"),
                log: Reader {
                    size: function!("nvrtcGetProgramLogSize"),
                    read: function!("nvrtcGetProgramLog"),
                },
                ptx: Reader { size: function!("nvrtcGetPTXSize"), read: function!("nvrtcGetPTX") },
                version: (major, minor),
                identity: format!("{major}.{minor} {folder:?} {stamps:?}"),
                architectures,
                header_folders: folder.as_deref().map(headers_beside).unwrap_or_default(),
                _libraries: builtins.chain([library]).collect(),
            })
        }
    }

    pub fn version(&self) -> (u32, u32) {
        self.version
    }
}

impl Reader {
    /// # Safety
    /// `program` is live.
    unsafe fn text(&self, program: Program) -> String {
        let mut size = 0;
        // SAFETY: the caller's promise, and the buffer has the size that was asked for.
        let bytes = unsafe {
            (self.size)(program, &mut size);
            let mut bytes = vec![0u8; size + 1];
            (self.read)(program, bytes.as_mut_ptr().cast());
            bytes
        };
        CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Compiler for Nvrtc {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn header_folders(&self) -> &[PathBuf] {
        &self.header_folders
    }

    fn architectures(&self) -> &[u32] {
        &self.architectures
    }

    fn compile(&self, name: &str, source: &str, flags: &[String]) -> Result<Output, Error> {
        let c_text = |what: &str, text: &str| {
            CString::new(text).map_err(|_| Error::Invalid(format!("{what} holds a NUL byte")))
        };
        let (c_name, c_source) = (c_text("the name", name)?, c_text(name, source)?);
        let stand_ins = standard::write_folder();
        // The toolkit's folder comes last. It may be /usr/include, whose C headers NVRTC cannot compile.
        let toolkit = self.header_folders.iter().map(PathBuf::as_path);
        let folders = stand_ins.iter().map(TempDir::path).chain(toolkit);
        let flags = flags.iter().cloned().map(Ok).chain(folders.map(include_flag));
        let flags: Vec<_> = flags.map(|flag| c_text("an option", &flag?)).collect::<Result<_, _>>()?;
        let flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let failure = |status, log: String| {
            // SAFETY: the library has a static string for every status.
            let status = unsafe { CStr::from_ptr((self.status_text)(status)) }.to_string_lossy().into_owned();
            let mut log = if log.is_empty() { status } else { log };
            if let Err(error) = &stand_ins {
                log += &format!("\nthe standard headers could not be written, so set TMPDIR: {error}");
            }
            Error::Compilation { name: name.into(), log }
        };

        let mut program = ptr::null_mut();
        // SAFETY: the strings outlive the calls, and the program is used only while it is live.
        unsafe {
            match (self.create)(&mut program, c_source.as_ptr(), c_name.as_ptr(), 0, ptr::null(), ptr::null())
            {
                0 => {}
                status => return Err(failure(status, String::new())),
            }
            let status = (self.compile)(program, flags.len() as c_int, flags.as_ptr());
            let log = self.log.text(program).trim().to_owned();
            let outcome = match status {
                0 => Ok(Output { ptx: self.ptx.text(program), log, was_cached: false }),
                status => Err(failure(status, log)),
            };
            (self.destroy)(&mut program);
            outcome
        }
    }
}
