//! The text of a PTX module, and its kernels' signatures. The rest is the backend's to judge.

use greenroom_ptx_syntax::{self as syntax, Item, ItemKind, Ty};

use super::{Declared, Entry, Kind, Source};
use crate::error::ensure;
use crate::{Error, Result};

/// The text of a PTX file, however the editor or compiler encoded it.
pub(super) fn decode(bytes: &[u8]) -> Result<String> {
    ensure!(!bytes.starts_with(b"\x7fELF"), "this is a cubin or another ELF file, not PTX text");
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_end_matches(|c: char| c == '\0' || c.is_whitespace());
    ensure!(!text.contains('\0'), "this is binary data, not PTX text: it holds a NUL byte");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n") + "\n")
}

pub(super) fn outline(text: &str) -> Result<Vec<Item>> {
    syntax::outline(text).map_err(|error| {
        if text.trim().is_empty() {
            Error::invalid("the PTX is empty")
        } else if syntax::version(text).is_none() && text.contains("__global__") {
            Error::invalid("this is CUDA C, not PTX: compile it with NVRTC or `nvcc --ptx`")
        } else {
            Error::invalid(format!("line {} of the PTX: {}", error.line, error.message))
        }
    })
}

/// The kernels that `items` define. It takes their parameters out of the items.
pub(super) fn take_entries(text: &str, items: &mut [Item]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (item, Item { kind, .. }) in items.iter_mut().enumerate() {
        let ItemKind::Function(signature) = kind else { continue };
        let params = std::mem::take(&mut signature.params);
        let Some(body) = signature.body.filter(|_| signature.is_entry) else { continue };
        let (name, mut parameters) = (signature.name.of(text), Vec::with_capacity(params.len()));
        for param in &params {
            let declared = place(text, param, parameters.last().map_or(0, Declared::end));
            let too_large = || Error::invalid(format!("the parameters of {name} take more than 4 GiB"));
            parameters.push(declared.ok_or_else(too_large)?);
        }
        let source = Some(Source { item, list: signature.list, body });
        entries.push(Entry { name: name.into(), parameters, source });
    }
    Ok(entries)
}

/// Places a parameter at or after `start`.
fn place(text: &str, param: &syntax::Variable, start: u32) -> Option<Declared> {
    let size = u32::try_from(param.size).ok()?;
    let offset = start.checked_next_multiple_of(param.align.try_into().ok()?)?;
    offset.checked_add(size)?;
    let kind = match param.ty.filter(|_| !param.is_array && param.vector == 1) {
        Some(Ty::U32 | Ty::S32 | Ty::U64 | Ty::S64) => Kind::Integer,
        Some(Ty::F32 | Ty::F64) => Kind::Float,
        // Compilers pass small floats in integers of their size.
        _ => Kind::Bits,
    };
    Some(Declared { name: param.name.of(text).into(), offset, size, kind })
}
