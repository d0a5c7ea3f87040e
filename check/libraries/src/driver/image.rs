//! Finds the PTX in what a program loads: text, a fatbin, or a cubin that we have added it to.

use std::ffi::{OsStr, c_char};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use bytemuck::{Pod, Zeroable};
use greenroom_ptx::limits::TEXT_BYTES;

use crate::pointer::In;
use crate::status::{Result, Status};

const ELF: [u8; 4] = *b"\x7fELF";
const FATBIN: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
/// What nvcc puts around a fatbin, as `fatbinary_section.h` gives it.
const WRAPPER: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
/// The padding of an ELF header, where we put this mark and then the offset of the PTX.
const PADDING: std::ops::Range<usize> = 9..16;
const MARK: [u8; 3] = *b"ptx";

const NO_PTX: &str = "a module holds only machine code, and no PTX. Build it again under `greenroom check`, after \
    clearing any cache of kernels, or add `-gencode arch=compute_80,code=compute_80 -lineinfo` to nvcc's flags";

/// Why an image gives no module.
pub(crate) struct Refusal(pub Status, pub String);

type Found<T = String> = std::result::Result<T, Refusal>;

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status, "the image is not valid".into())
    }
}

impl Refusal {
    /// Reports it, if a GPU would have taken the image.
    pub fn reported(self) -> Self {
        if self.0 == Status::NO_BINARY_FOR_GPU {
            crate::report::lacks(self.1.clone());
        }
        self
    }
}

/// The start of a fatbin. Its layout and that of an entry are as LLVM and other open tools read them.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    magic: [u8; 4],
    version: u16,
    bytes: u16,
    entries_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Entry {
    kind: u16,
    version: u16,
    bytes: u32,
    payload_bytes: u64,
    compressed_bytes: u32,
    unused: [u32; 2],
    architecture: u32,
    name: [u32; 2],
    flags: u64,
    more_unused: u64,
    plain_bytes: u64,
}

impl Entry {
    const PTX: u16 = 1;
    /// For one architecture or its family, as `sm_90a` is.
    const SPECIFIC: u64 = 0x30_0000;
    const LZ4: u64 = 0x2000;
    const ZSTANDARD: u64 = 0x8000;

    fn text(&self, payload: &[u8]) -> Option<String> {
        let (compressed, len) = (payload.get(..self.compressed_bytes as usize)?, self.plain_bytes as usize);
        let mut plain = Vec::new();
        match self.flags & (Self::LZ4 | Self::ZSTANDARD) {
            0 => return Some(text(payload)),
            _ if len > TEXT_BYTES => return None,
            Self::LZ4 => plain = lz4_flex::block::decompress(compressed, len).ok()?,
            _ => {
                _ = ruzstd::decoding::StreamingDecoder::new(compressed)
                    .ok()?
                    .take(len as u64)
                    .read_to_end(&mut plain)
                    .ok()?
            }
        }
        Some(text(&plain))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

fn read<T: Pod>(bytes: &[u8]) -> Result<T> {
    Ok(bytemuck::pod_read_unaligned(bytes.get(..size_of::<T>()).ok_or(Status::INVALID_IMAGE)?))
}

/// The PTX that the real driver would choose for our architecture, or else the nearest.
fn ptx_in_fatbin(bytes: &[u8]) -> Found {
    let header: Header = read(bytes)?;
    let entries = bytes.get(header.bytes as usize..).and_then(|it| it.get(..header.entries_bytes as usize));
    let (mut rest, mut found) = (entries.ok_or(Status::INVALID_IMAGE)?, Vec::new());
    while !rest.is_empty() {
        let entry: Entry = read(rest)?;
        let after = rest.get((entry.bytes as usize).max(size_of::<Entry>())..);
        let payload;
        (payload, rest) = after
            .and_then(|it| it.split_at_checked(entry.payload_bytes as usize))
            .ok_or(Status::INVALID_IMAGE)?;
        found.extend((entry.kind == Entry::PTX).then_some((entry, payload)));
    }
    let nearest =
        |(it, _): &&(Entry, _)| crate::report::distance(it.architecture, it.flags & Entry::SPECIFIC != 0);
    let (entry, payload) =
        found.iter().min_by_key(nearest).ok_or(Refusal(Status::NO_BINARY_FOR_GPU, NO_PTX.into()))?;
    Ok(entry.text(payload).ok_or(Status::INVALID_IMAGE)?)
}

fn offset_of_ptx(header: &[u8]) -> Found<usize> {
    match header.get(PADDING).ok_or(Status::INVALID_IMAGE)?.split_at(MARK.len()) {
        (mark, offset) if mark == MARK => Ok(read::<u32>(offset)? as usize),
        _ => Err(Refusal(Status::NO_BINARY_FOR_GPU, NO_PTX.into())),
    }
}

/// A cubin that still loads on a GPU, and carries its PTX through any cache of the program's.
pub(crate) fn with_ptx(mut cubin: Vec<u8>, ptx: &[u8]) -> Option<Vec<u8>> {
    let offset = u32::try_from(cubin.len()).ok()?.to_le_bytes();
    cubin.get_mut(PADDING)?.copy_from_slice(&[&MARK[..], &offset].concat());
    cubin.extend(ptx.iter().chain(&[0]));
    Some(cubin)
}

/// For an image whose size is known.
pub(crate) fn ptx_in_file(bytes: &[u8]) -> Found {
    match read(bytes)? {
        FATBIN => ptx_in_fatbin(bytes),
        ELF => Ok(text(bytes.get(offset_of_ptx(bytes)?..).ok_or(Status::INVALID_IMAGE)?)),
        _ if bytes.starts_with(b"!<arch>") => Err(Refusal(Status::NO_BINARY_FOR_GPU, NO_PTX.into())),
        _ => Some(text(bytes))
            .filter(|it| greenroom_ptx::version(it).is_some())
            .ok_or(Status::INVALID_IMAGE.into()),
    }
}

/// Whether nvcc has put the image into a program, and so has assembled and linked it.
pub(super) fn is_from_nvcc(image: In<'_, u8>) -> bool {
    WRAPPER.into_iter().enumerate().all(|(at, byte)| image.at(at) == Ok(byte))
}

/// For an image that only its contents delimit.
pub(super) fn ptx_at(image: In<'_, u8>) -> Found {
    let text_at = |offset| Ok::<_, Status>(image.skip(offset).cast::<c_char>().text()?.to_bytes());
    // No magic number has a NUL, so this reads nothing past the end of a short text.
    let start = Vec::from_iter((0..4).map_while(|at| image.at(at).ok().filter(|&byte| byte != 0)));
    match start.try_into().unwrap_or([0; 4]) {
        FATBIN => {
            let header = image.cast::<Header>().get()?;
            ptx_in_fatbin(image.bytes((header.entries_bytes as usize).saturating_add(header.bytes.into()))?)
        }
        WRAPPER => {
            const LINKED: u32 = 2;
            let pointers = image.cast::<In<'_, u8>>();
            if image.cast::<u32>().at(1)? != LINKED {
                return ptx_at(pointers.at(1)?);
            }
            // Separate compilation: the last field lists the fatbins that were linked, up to a null.
            let inputs = pointers.at(2)?.cast::<In<'_, u8>>();
            let inputs = (0..).map_while(|index| inputs.at(index).ok().filter(|it| !it.is_null()));
            link(&Vec::from_iter(inputs.filter_map(|it| ptx_at(it).ok())))
        }
        ELF => Ok(text(text_at(offset_of_ptx(image.bytes(PADDING.end)?)?)?)),
        _ => ptx_in_file(text_at(0)?),
    }
}

pub(crate) fn link(inputs: &[String]) -> Found {
    match inputs {
        [] => Err(Refusal(Status::NO_BINARY_FOR_GPU, NO_PTX.into())),
        [only] => Ok(only.clone()),
        _ => greenroom_ptx::link(&Vec::from_iter(inputs.iter().map(String::as_str)))
            .map_err(|error| Refusal(Status::INVALID_PTX, error.to_string())),
    }
}

pub(crate) fn read_file(path: In<'_, c_char>) -> Result<Vec<u8>> {
    std::fs::read(OsStr::from_bytes(path.text()?.to_bytes())).map_err(|_| Status::FILE_NOT_FOUND)
}
