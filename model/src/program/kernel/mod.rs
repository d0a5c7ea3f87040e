//! Modules of device code, and their kernels with what each parameter is for.

pub(crate) mod cubin;
mod outline;
pub(crate) mod ptx;
pub(crate) mod tokens;

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use self::outline::{Excerpt, Outline};
use crate::backend::{Access, Image};
use crate::error::ensure;
use crate::{Error, Result};

/// Device code. Cheap to clone.
///
/// Only the kernels' signatures are read here. The backend checks the rest when a program loads.
///
/// ```
/// # use greenroom_model::{Module, Param};
/// let module = Module::from_ptx(
///     ".version 8.0
///      .target sm_80
///      .address_size 64
///      .visible .entry nothing(.param .u64 x, .param .f32 scale) { ret; }",
/// )?;
/// assert!(module.kernel("nothing", [Param::In, Param::Scalar]).is_ok());
/// assert!(module.kernel("nothing", [Param::In]).is_err());
/// # Ok::<(), greenroom_model::Error>(())
/// ```
#[derive(Clone)]
pub struct Module(Arc<Contents>);

struct Contents {
    code: Code,
    hash: u64,
    oldest_device: Option<(u32, u32)>,
    entries: Vec<Entry>,
    by_name: HashMap<Arc<str>, usize>,
    outline: OnceLock<Outline>,
}

#[derive(PartialEq, Hash)]
enum Code {
    Ptx(String),
    Cubin(Vec<u8>),
}

pub(crate) struct Entry {
    pub name: Arc<str>,
    pub parameters: Vec<Declared>,
    /// Where a PTX entry lies in its text.
    pub source: Option<Source>,
}

pub(crate) struct Source {
    /// From the end of the name up to the closing parenthesis. Empty if there is no list.
    pub list: Range<usize>,
    /// From after the opening brace, through the closing one.
    pub body: Range<usize>,
}

/// A parameter as the code declares it.
pub(crate) struct Declared {
    pub name: Box<str>,
    pub offset: u32,
    pub size: u32,
    pub kind: Kind,
}

impl Declared {
    pub fn end(&self) -> u32 {
        self.offset + self.size
    }
}

/// What a declared type says about the values that suit it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Integer,
    Float,
    Bits,
}

impl Module {
    /// The most bytes of code that a module may have.
    pub const MAX_BYTES: usize = 1 << 30;

    /// Reads PTX text. Any line endings, a byte-order mark and a trailing NUL are fine.
    pub fn from_ptx(text: impl AsRef<[u8]>) -> Result<Self> {
        let text = ptx::decode(Self::within_limit(text.as_ref())?)?;
        Ok(Self::new(ptx::scan(&text)?, Code::Ptx(text)))
    }

    /// Reads a cubin. Only CUDA can run one.
    pub fn from_cubin(image: impl AsRef<[u8]>) -> Result<Self> {
        let image = Self::within_limit(image.as_ref())?;
        Ok(Self::new(cubin::scan(image)?, Code::Cubin(image.to_vec())))
    }

    fn within_limit(code: &[u8]) -> Result<&[u8]> {
        let most = Self::MAX_BYTES;
        ensure!(code.len() <= most, "a module has at most {most} bytes, and this has {}", code.len());
        // The code is copied next.
        crate::host_memory::check_room(code.len()).map(|()| code)
    }

    fn new(entries: Vec<Entry>, code: Code) -> Self {
        let by_name = entries.iter().enumerate().map(|(index, entry)| (entry.name.clone(), index)).collect();
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&code);
        let oldest_device = if let Code::Ptx(text) = &code { ptx::target(text) } else { None };
        Self(Arc::new(Contents { code, hash, oldest_device, entries, by_name, outline: OnceLock::new() }))
    }

    /// The code, as a backend is given it.
    pub fn image(&self) -> Image<'_> {
        match &self.0.code {
            Code::Ptx(text) => Image::Ptx(text),
            Code::Cubin(image) => Image::Cubin(image),
        }
    }

    /// The names of the kernels, in the order of the code.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.entries().iter().map(|entry| &*entry.name)
    }

    /// The least compute capability that its PTX runs on.
    pub(crate) fn oldest_device(&self) -> Option<(u32, u32)> {
        self.0.oldest_device
    }

    /// The start of a module that has only part of this one's PTX.
    pub(crate) fn excerpt(&self) -> Option<Excerpt<'_>> {
        let Code::Ptx(text) = &self.0.code else { return None };
        Some(self.0.outline.get_or_init(|| Outline::of(text)).excerpt(text))
    }

    /// A hash of the code.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.0.hash
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    /// The kernel called `name`, with what it does with each of its parameters.
    pub fn kernel(&self, name: &str, params: impl IntoIterator<Item = Param>) -> Result<Kernel> {
        let entry = *self.0.by_name.get(name).ok_or_else(|| self.no_such_kernel(name))?;
        let declared = &self.0.entries[entry].parameters;
        let params: Box<[Param]> = params.into_iter().collect();
        ensure!(
            params.len() == declared.len(),
            "the kernel {name} takes {} arguments, not {}",
            declared.len(),
            params.len()
        );
        for (position, (param, declared)) in params.iter().zip(declared).enumerate() {
            ensure!(
                param.access().is_none() || (declared.size == 8 && declared.kind != Kind::Float),
                "argument {position} of the kernel {name} is {declared}, not a pointer to a buffer"
            );
        }
        let size = declared.last().map_or(0, Declared::end);
        let most = Kernel::MAX_PARAMETER_BYTES;
        ensure!(size <= most, "the parameters of {name} take {size} bytes, and the limit is {most}");
        Ok(Kernel(Arc::new(Signature { module: self.clone(), entry, params })))
    }

    fn no_such_kernel(&self, name: &str) -> Error {
        const SHOWN: usize = 12;
        // A C++ kernel's name is mangled around the one that the user knows.
        let mut names: Vec<_> = self.kernel_names().collect();
        names.sort_by_key(|known| !known.contains(name));
        let known = match names.len() {
            0 => "none at all".to_owned(),
            1..=SHOWN => names.join(", "),
            count => format!("{} and {} more", names[..SHOWN].join(", "), count - SHOWN),
        };
        Error::invalid(format!("the module has no kernel {name:?}; it has {known}"))
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Integer => write!(f, "a {}-bit integer", self.size * 8),
            Kind::Float => write!(f, "an f{}", self.size * 8),
            Kind::Bits => write!(f, "a {}-byte value", self.size),
        }
    }
}

/// Modules are equal when their code is.
impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.hash == other.0.hash && self.0.code == other.0.code)
    }
}

impl Eq for Module {}

impl Hash for Module {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash.hash(state);
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Module")?;
        f.debug_list().entries(self.kernel_names()).finish()
    }
}

/// What a kernel does with one of its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Param {
    /// A pointer to an array that it only reads.
    In,
    /// A pointer to an array that it writes, reading back only what it wrote.
    Out,
    /// A pointer to an array that it reads and writes.
    InOut,
    /// A number.
    Scalar,
    /// A struct passed by value. Its [`Struct`](super::Struct) declares the pointers inside.
    ByValue,
}

impl Param {
    /// What is done to the array, if this is a pointer.
    pub fn access(self) -> Option<Access> {
        match self {
            Self::In => Some(Access::Read),
            Self::Out => Some(Access::Write),
            Self::InOut => Some(Access::ReadWrite),
            Self::Scalar | Self::ByValue => None,
        }
    }
}

/// A kernel of a [`Module`], with what it does with each parameter. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kernel(Arc<Signature>);

#[derive(PartialEq, Eq, Hash)]
struct Signature {
    module: Module,
    entry: usize,
    params: Box<[Param]>,
}

impl Kernel {
    /// The most bytes that a kernel's parameters may take. A device may allow fewer.
    pub const MAX_PARAMETER_BYTES: u32 = 32_764;

    /// The name of the entry.
    pub fn name(&self) -> &str {
        &self.entry().name
    }

    /// The module that holds it.
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// What it does with each parameter.
    pub fn params(&self) -> &[Param] {
        &self.0.params
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.0.module.0.entries[self.0.entry]
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.name(), self.params())
    }
}
