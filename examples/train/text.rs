//! Reading a text file, however it is encoded.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use greenroom::{Error, Result};

const MOST_BYTES: u64 = 1 << 30;

/// The text of a file, or with none a short story.
pub fn read_or_story(path: Option<&Path>) -> Result<String> {
    path.map_or_else(|| Ok(decode(include_bytes!("ferry.txt"))), read)
}

/// The text of a file of at most 1 GiB, which is not empty.
pub fn read(path: &Path) -> Result<String> {
    let refuse = |why: &str| Error::invalid(format!("cannot train on {}: {why}", path.display()));
    let too_large = || refuse("it is larger than 1 GiB");
    let file = File::open(path).map_err(|cause| refuse(&cause.to_string()))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > MOST_BYTES) {
        return Err(too_large());
    }
    // A pipe has no size to ask for.
    let mut bytes = Vec::new();
    if file.take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(|cause| refuse(&cause.to_string()))? as u64
        > MOST_BYTES
    {
        return Err(too_large());
    }
    Some(decode(&bytes)).filter(|text| !text.is_empty()).ok_or_else(|| refuse("it is empty"))
}

/// Decodes UTF-16 with a byte-order mark, or else UTF-8, in which stray bytes count as Latin-1.
/// Every kind of line ending becomes `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => utf8(rest),
    };
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.as_chunks().0.iter().map(|&pair| unit(pair));
    char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

fn utf8(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    text
}
