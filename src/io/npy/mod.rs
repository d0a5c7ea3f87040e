//! NumPy's `.npy` files.
//!
//! Any order, byte order and format version is read. `bf16` is stored as `ml_dtypes` stores it, as
//! the type `V2`. Other types that NumPy lacks are stored as their
//! [host type](crate::ElementType::host_type).

mod header;

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use super::output::Batch;
use super::{invalid, with_file};
use crate::{Buffer, Device, Element, ElementType, MemorySpace, Result, Shape, bf16, f16};

/// Uploads the array in a file, as a row-major buffer.
#[track_caller]
pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Buffer> {
    let array = HostArray::read(path)?;
    array.upload(&device.memory(), array.shape())
}

/// Waits for a buffer, and writes it to a file. After a failure the file is as it was.
#[track_caller]
pub fn save(buffer: &Buffer, path: impl AsRef<Path>) -> Result<()> {
    write_all([(&HostArray::download(buffer)?, path.as_ref())])
}

/// Writes each array to its file. No file is replaced until all have been written in full.
pub fn write_all<'a>(files: impl IntoIterator<Item = (&'a HostArray, &'a Path)>) -> Result<()> {
    let (mut batch, mut finished) = (Batch::default(), Vec::new());
    for (array, path) in files {
        finished.push((path, with_file("write", path, || batch.stage(path, |file| array.write_to(file)))?));
    }
    finished.into_iter().try_for_each(|(path, staged)| with_file("write", path, || staged.commit()))
}

/// Refuses the paths that [`write_all`] would, before time is spent on their contents. It changes no file.
#[doc(hidden)]
pub fn check_writable<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let mut batch = Batch::default();
    paths.into_iter().try_for_each(|path| with_file("write", path, || batch.reserve(path).map(drop)))
}

/// An array in host memory. Cheap to clone.
#[derive(Clone)]
pub struct HostArray {
    /// Row-major, whatever the order of `bytes`.
    shape: Shape,
    column_major: bool,
    /// Little-endian.
    bytes: Bytes,
}

#[derive(Clone)]
struct Bytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl HostArray {
    /// An array with these values, in row-major order.
    pub fn new<T: Element>(values: &[T], dims: impl AsRef<[usize]>) -> Result<Self> {
        let shape = Shape::of::<T>(dims)?;
        if shape.element_count() != values.len() {
            return Err(invalid(format!("{shape} cannot hold {} values", values.len())));
        }
        Ok(Self { shape, column_major: false, bytes: Bytes(Arc::new(bytemuck::cast_slice(values).to_vec())) })
    }

    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        with_file("read", path, || Self::read_from(BufReader::new(File::open(path).map_err(invalid)?)))
    }

    /// Reads one array, and leaves `reader` after it.
    pub fn read_from(mut reader: impl Read) -> Result<Self> {
        let header::Header { shape, column_major, swapped_bytes } = header::read(&mut reader)?;
        // The header is not trusted with an allocation: memory grows only as data arrives.
        let (mut bytes, wanted) = (Vec::new(), shape.byte_size());
        let found = reader.take(wanted as u64).read_to_end(&mut bytes).map_err(invalid)?;
        if found < wanted {
            return Err(invalid(format!(
                "it is truncated: {shape} takes {wanted} bytes, and {found} are there"
            )));
        }
        if swapped_bytes > 1 {
            bytes.chunks_exact_mut(swapped_bytes).for_each(<[u8]>::reverse);
        }
        Ok(Self { shape, column_major, bytes: Bytes(Arc::new(bytes)) })
    }

    /// Writes the array in the `.npy` format.
    pub fn write_to(&self, mut writer: impl Write) -> Result<()> {
        header::write(&mut writer, &self.shape, self.column_major)?;
        writer.write_all(self.bytes()).map_err(invalid)
    }

    /// Waits for a buffer, and copies it.
    #[track_caller]
    pub fn download(buffer: &Buffer) -> Result<Self> {
        let shape = buffer.logical_shape().wait()?;
        macro_rules! by_host_type {
            ($($rust:ty),+) => {
                match shape.element_type().host_type() {
                    $(<$rust>::TYPE => Self::new(&buffer.to_vec::<$rust>().wait()?, shape.dims()),)+
                    other => Err(invalid(format!("an array of {other} cannot be stored"))),
                }
            };
        }
        by_host_type!(bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, [f32; 2], [f64; 2])
    }

    /// Uploads the array as a buffer of `shape`, which may differ from its own in layout, by a
    /// type whose host type it has, or by bounds that it is within.
    #[track_caller]
    pub fn upload(&self, space: &MemorySpace, shape: &Shape) -> Result<Buffer> {
        let own = &self.shape;
        let fits = |(dim, (size, bound)): (usize, (&usize, &usize))| {
            size == bound || (shape.is_dynamic_dim(dim) && size < bound)
        };
        if shape.element_type().host_type() != own.element_type()
            || shape.rank() != own.rank()
            || !own.dims().iter().zip(shape.dims()).enumerate().all(fits)
        {
            return Err(invalid(format!("the array is {own}, and {shape} is needed")));
        }
        let mut upload = space.upload_as(shape).untyped();
        if shape.is_dynamic() {
            upload = upload.sizes(own.dims());
        }
        if self.column_major {
            let strides = own.with_layout((0..own.rank()).collect::<Vec<_>>())?.strides();
            let width = own.element_type().host_bytes();
            upload =
                upload.strides(0, strides.iter().map(|stride| (stride * width) as isize).collect::<Vec<_>>());
        }
        upload.take(self.bytes.clone())
    }

    /// The element type and the dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether the first dimension varies fastest in [`bytes`](Self::bytes), instead of the last.
    pub fn is_column_major(&self) -> bool {
        self.column_major
    }

    /// The elements, little-endian.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl std::fmt::Debug for HostArray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("HostArray").field(&self.shape).finish()
    }
}

/// NumPy's type strings, less the byte order.
const TYPES: [(&str, ElementType); 15] = [
    ("b1", ElementType::Bool),
    ("i1", ElementType::I8),
    ("i2", ElementType::I16),
    ("i4", ElementType::I32),
    ("i8", ElementType::I64),
    ("u1", ElementType::U8),
    ("u2", ElementType::U16),
    ("u4", ElementType::U32),
    ("u8", ElementType::U64),
    ("f2", ElementType::F16),
    ("V2", ElementType::BF16),
    ("f4", ElementType::F32),
    ("f8", ElementType::F64),
    ("c8", ElementType::C64),
    ("c16", ElementType::C128),
];
