//! The types of a kernel's parameters, from its mangled name.

use cpp_demangle::{DemangleOptions, Symbol};

use super::types::{Kind, Type};

pub(super) fn parameters(entry: &str) -> Option<Vec<Type>> {
    let symbol = Symbol::new(entry).ok().filter(|_| entry.starts_with("_Z"))?;
    let options = DemangleOptions::new().no_return_type();
    let (whole, name) = (
        symbol.demangle_with_options(&options).ok()?,
        symbol.demangle_with_options(&options.no_params()).ok()?,
    );
    let list = whole.strip_prefix(&name)?.strip_prefix('(')?.strip_suffix(')')?;
    let mut depth = 0;
    let is_between = |c| {
        depth += i32::from("<([".contains(c)) - i32::from(">)]".contains(c));
        c == ',' && depth == 0
    };
    let mut types = Vec::from_iter(list.split(is_between).map(parse));
    // The demangler does not repeat a pack's pattern, so `T*...` comes out as `int, float*`.
    if entry.contains("Dp") {
        let doubtful = types.iter_mut().filter(|it| !matches!(it.kind, Kind::Pointer(_)));
        doubtful.for_each(|it| it.kind = Kind::Unknown);
    }
    Some(types)
}

/// Reads a type as the demangler prints it, with its qualifiers last.
fn parse(text: &str) -> Type {
    let text = text.trim();
    if let Some(unqualified) =
        [" const", " volatile", " restrict"].iter().find_map(|it| text.strip_suffix(it))
    {
        parse(unqualified)
    } else if let Some(pointee) = text.strip_suffix("&&").or(text.strip_suffix(['*', '&'])) {
        parse(pointee).pointer()
    } else if let Some((element, _)) = text.split_once("(*) [").filter(|_| text.ends_with(']')) {
        parse(element).pointer()
    } else {
        Type::named(text).unwrap_or_else(|| Type::unknown(text, usize::MAX))
    }
}
