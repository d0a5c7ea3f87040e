//! The envelope of every stored message but a program, which is plain protobuf.

use prost::Message;
use prost::bytes::Bytes;

use crate::error::ensure;
use crate::{Error, ErrorKind, Result, host_memory};

/// A message that is stored as `greenroom NAME`, a NUL, a byte for the version, its fields, and a
/// little-endian CRC-32 of all that.
pub trait Sealed: Message + Default {
    /// What it is, for the mark and for errors.
    const NAME: &str;
    /// The newest version that can be read.
    const VERSION: u8 = 1;

    /// The oldest version whose readers understand all of it.
    fn version(&self) -> u8 {
        Self::VERSION
    }

    /// The stored form of a small message.
    fn seal(&self) -> Vec<u8> {
        seal_into(self, Vec::new())
    }

    /// The stored form of a message that may be too large for the host's memory.
    fn try_seal(&self) -> Result<Vec<u8>> {
        let len = mark(Self::NAME).len() + size_of::<u8>() + self.encoded_len() + size_of::<u32>();
        Ok(seal_into(self, host_memory::with_capacity(len)?))
    }

    /// Whether `bytes` start as its stored form does.
    fn is_sealed(bytes: &[u8]) -> bool {
        bytes.starts_with(&mark(Self::NAME))
    }

    /// Reads its stored form. Damage of any kind is an error.
    fn unseal(bytes: &[u8]) -> Result<Self> {
        let fields = fields_of::<Self>(bytes)?;
        // Decoding copies a field of bytes twice.
        host_memory::check_room(2 * fields.len())?;
        Self::decode(fields).map_err(|_| corrupt(Self::NAME))
    }

    /// As [`unseal`](Self::unseal), but fields of the type `Bytes` point into `bytes`.
    ///
    /// # Safety
    /// None of those fields outlives `bytes`.
    unsafe fn unseal_borrowed(bytes: &[u8]) -> Result<Self> {
        let fields = fields_of::<Self>(bytes)?;
        // SAFETY: the caller's promise.
        Self::decode(unsafe { borrow(fields) }).map_err(|_| corrupt(Self::NAME))
    }
}

/// `bytes` in the form that prost can take fields from without copying them.
///
/// # Safety
/// Neither the result nor anything that is decoded from it as `Bytes` outlives `bytes`.
pub(crate) unsafe fn borrow(bytes: &[u8]) -> Bytes {
    // SAFETY: the caller's promise.
    Bytes::from_static(unsafe { &*std::ptr::from_ref(bytes) })
}

fn seal_into<T: Sealed>(message: &T, mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(mark(T::NAME).into_iter().chain([message.version()]));
    message.encode(&mut bytes).expect("a vector grows as needed");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Checks the envelope, and gives what is in it.
fn fields_of<T: Sealed>(bytes: &[u8]) -> Result<&[u8]> {
    let (name, newest) = (T::NAME, T::VERSION);
    ensure!(T::is_sealed(bytes), "these {} bytes are not a greenroom {name}", bytes.len());
    let (covered, checksum) = bytes.split_last_chunk().ok_or_else(|| corrupt(name))?;
    let is_whole = crc32fast::hash(covered) == u32::from_le_bytes(*checksum);
    match covered.get(mark(name).len()..).filter(|_| is_whole) {
        Some([version, fields @ ..]) if (1..=newest).contains(version) => Ok(fields),
        Some([version, ..]) => Err(Error::new(
            ErrorKind::Unimplemented,
            format!(
                "the {name} has format version {version}, and the newest that this greenroom reads is {newest}"
            ),
        )),
        _ => Err(corrupt(name)),
    }
}

fn corrupt(name: &str) -> Error {
    Error::invalid(format!("the {name} is truncated or corrupt"))
}

fn mark(name: &str) -> Vec<u8> {
    format!("greenroom {name}\0").into()
}
