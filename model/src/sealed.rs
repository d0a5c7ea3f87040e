//! The envelope of every stored message but a program, which is plain protobuf.

use prost::Message;

use crate::error::ensure;
use crate::{Error, ErrorKind, Result};

/// A message that is stored as `greenroom NAME`, a NUL, a byte for the version, its fields, and a
/// little-endian CRC-32 of all that.
pub trait Sealed: Message + Default {
    /// What it is, for the mark and for errors.
    const NAME: &str;
    /// The version that is written, and the newest that can be read.
    const VERSION: u8 = 1;

    /// Its stored form.
    fn seal(&self) -> Vec<u8> {
        let mut bytes = mark(Self::NAME);
        bytes.push(Self::VERSION);
        self.encode(&mut bytes).expect("a vector grows as needed");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Whether `bytes` start as its stored form does.
    fn is_sealed(bytes: &[u8]) -> bool {
        bytes.starts_with(&mark(Self::NAME))
    }

    /// Reads its stored form. Damage of any kind is an error.
    fn unseal(bytes: &[u8]) -> Result<Self> {
        let (name, newest) = (Self::NAME, Self::VERSION);
        ensure!(Self::is_sealed(bytes), "these {} bytes are not a greenroom {name}", bytes.len());
        let corrupt = || Error::invalid(format!("the {name} is truncated or corrupt"));
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(corrupt)?;
        let is_whole = crc32fast::hash(covered) == u32::from_le_bytes(*checksum);
        match covered.get(mark(name).len()..).filter(|_| is_whole) {
            Some([version, fields @ ..]) if (1..=newest).contains(version) => {
                Self::decode(fields).map_err(|_| corrupt())
            }
            Some([version, ..]) => Err(Error::new(
                ErrorKind::Unimplemented,
                format!(
                    "the {name} has format version {version}, and the newest that this greenroom reads is {newest}"
                ),
            )),
            _ => Err(corrupt()),
        }
    }
}

fn mark(name: &str) -> Vec<u8> {
    format!("greenroom {name}\0").into()
}
