//! NVIDIA's libraries that we stand in for, and the functions of each.
//!
//! A line of a file in `names` is a function's name. After it come, for the driver, the versions of CUDA that gave it
//! a new form, and then any suffix that selects the thread's own default stream.

/// One of NVIDIA's libraries.
#[derive(Clone, Copy, Debug)]
pub struct Library {
    /// The name that programs load it by.
    pub soname: &'static str,
    /// The name that linkers look for, on the newest version only.
    pub link_name: Option<&'static str>,
    /// Whether its symbols have its soname as their version.
    pub is_versioned: bool,
    /// Our function with this suffix is preferred, where there is one.
    pub variant: &'static str,
    /// What its functions return for something that is not supported.
    pub refusal: u32,
    names: &'static str,
}

/// A function of a library.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// Its name with no suffix.
    pub name: &'static str,
    rest: &'static str,
}

const fn library(
    soname: &'static str,
    link_name: &'static str,
    refusal: u32,
    names: &'static str,
) -> Library {
    Library { soname, link_name: Some(link_name), is_versioned: true, variant: "", refusal, names }
}

const fn of_cuda_12(soname: &'static str, newest: Library) -> Library {
    Library { soname, link_name: None, variant: "_12", ..newest }
}

/// The driver.
pub const DRIVER: Library = Library {
    is_versioned: false,
    ..library("libcuda.so.1", "libcuda.so", 801, include_str!("../names/cuda.txt"))
};
const RUNTIME: Library = library("libcudart.so.13", "libcudart.so", 801, include_str!("../names/cudart.txt"));
const BLAS: Library = library("libcublas.so.13", "libcublas.so", 15, include_str!("../names/cublas.txt"));
const BLAS_LT: Library =
    library("libcublasLt.so.13", "libcublasLt.so", 15, include_str!("../names/cublasLt.txt"));

/// All of them.
pub const LIBRARIES: [Library; 9] = [
    DRIVER,
    RUNTIME,
    of_cuda_12("libcudart.so.12", RUNTIME),
    BLAS,
    of_cuda_12("libcublas.so.12", BLAS),
    BLAS_LT,
    of_cuda_12("libcublasLt.so.12", BLAS_LT),
    library("libcurand.so.10", "libcurand.so", 999, include_str!("../names/curand.txt")),
    Library {
        is_versioned: false,
        ..library("libnccl.so.2", "libnccl.so", 3, include_str!("../names/nccl.txt"))
    },
];

impl Library {
    /// The library that a file of this name would be, as `libcudart.so.12.4.127` is.
    pub fn of_file(name: &str) -> Option<&'static Self> {
        LIBRARIES.iter().find(|it| {
            let rest = name.strip_prefix(it.soname);
            it.link_name == Some(name) || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }

    /// Its functions, whether we have them or not.
    pub fn functions(&self) -> impl Iterator<Item = Function> + use<> {
        let parts = self.names.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        parts.map(|(name, rest)| Function { name, rest })
    }
}

impl Function {
    /// Each of its symbols, with the first version of CUDA that has it.
    pub fn forms(self) -> Vec<(String, u32)> {
        let mut versions = Vec::from_iter(self.rest.split(' ').filter_map(|word| word.parse().ok()));
        versions.resize(versions.len().max(1), 0);
        let symbol = |nth| if nth == 1 { self.name.into() } else { format!("{}_v{nth}", self.name) };
        (1..).map(symbol).zip(versions).collect()
    }

    /// `ptds` or `ptsz`, if it has a symbol for the thread's own default stream.
    pub fn per_thread_suffix(self) -> Option<&'static str> {
        self.rest.rsplit(' ').next().filter(|word| word.starts_with("pt"))
    }
}
