//! Holds a launch's arguments to the types of the kernel's parameters, which PTX itself does not have.

mod dwarf;
mod mangled;
mod types;

use std::path::PathBuf;

use greenroom::{ElementType, Error, Result, Scalar};

use self::types::{Kind, Type};

/// The types of a kernel's parameters, with their names where those are known.
pub struct Signature(Vec<(Option<String>, Type)>);

/// An argument, or a field of one.
pub struct Given {
    pub value: Value,
    /// Whether the user asked for it to be passed whatever the kernel takes.
    pub is_raw: bool,
}

pub enum Value {
    Array(ElementType, PathBuf),
    Number(Scalar),
}

impl Signature {
    /// From the debug information in PTX, if it has any for this kernel.
    pub fn from_debug_info(ptx: &str, entry: &str) -> Option<Self> {
        dwarf::parameters(ptx, entry).map(Self)
    }

    /// From a C++ kernel's symbol, which names structs without saying what they hold.
    pub fn from_symbol(entry: &str) -> Option<Self> {
        mangled::parameters(entry).map(|types| Self(types.into_iter().map(|it| (None, it)).collect()))
    }

    /// Each argument is a list of fields, which has one entry unless it is a struct.
    pub fn check(&self, arguments: &[Vec<Given>]) -> Result<()> {
        // A demangler may have miscounted a pack.
        if self.0.len() != arguments.len() {
            return Ok(());
        }
        for (position, ((name, parameter), fields)) in self.0.iter().zip(arguments).enumerate() {
            let mut end = 0usize;
            for (index, field) in fields.iter().enumerate() {
                let offset = end.next_multiple_of(field.value.size());
                end = offset + field.value.size();
                let Some(problem) = field.mismatch(parameter, offset) else { continue };
                let name = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
                let field = if fields.len() > 1 { format!(", field {index}") } else { String::new() };
                return Err(Error::invalid(format!(
                    "argument {position}{name}{field}: {problem}\n\
                     Give it that type, or put `raw:` before the argument to pass its bytes as they are"
                )));
            }
        }
        Ok(())
    }
}

impl Given {
    /// What is wrong with this at `offset` in the parameter.
    fn mismatch(&self, parameter: &Type, offset: usize) -> Option<String> {
        // Zero is the same in every type: it is also a null pointer, and padding.
        if self.is_raw || matches!(self.value, Value::Number(number) if number.bits() == 0) {
            return None;
        }
        // A union has several members in one place, and padding has none.
        let members = parameter.members_at(offset);
        let fits = |&(start, member): &(usize, &Type)| match (&member.kind, &self.value) {
            (Kind::Unknown, _) => true,
            _ if start != offset => false,
            (Kind::Pointer(pointee), Value::Array(element_type, _)) => {
                points_to(pointee, element_type.host_type())
            }
            (_, Value::Number(number)) => {
                member.element_types().into_iter().any(|it| keeps_value(*number, it))
            }
            _ => false,
        };
        let (_, wanted) = members.first().filter(|_| !members.iter().any(fits))?;
        let given = match &self.value {
            Value::Array(element_type, path) => format!("{} holds {element_type}", path.display()),
            Value::Number(number) => format!("the number is {}", number.element_type()),
        };
        let list = |it: &Type| Vec::from_iter(it.element_types().iter().map(|it| it.name())).join(" or ");
        let taken = match (&wanted.kind, &self.value) {
            (Kind::Pointer(pointee), Value::Array(..)) => list(pointee),
            (Kind::Pointer(_), Value::Number(_)) => "an array".into(),
            (_, Value::Array(..)) => format!("a number of type {}", list(wanted)),
            (_, Value::Number(_)) => list(wanted),
        };
        Some(format!("{given}, and the kernel takes {taken} (`{}`)", wanted.name))
    }
}

impl Value {
    fn size(&self) -> usize {
        match self {
            Self::Array(..) => size_of::<u64>(),
            Self::Number(number) => number.element_type().host_bytes(),
        }
    }
}

/// Whether an array of `given` means what it should to a kernel that reads it as `pointee`.
fn points_to(pointee: &Type, given: ElementType) -> bool {
    use ElementType::{Bool, C64, C128, F32, F64, I8, U8};
    let wanted = pointee.element_types();
    // `char*` is C's way to say "any bytes", as `void*` is.
    if wanted.is_empty() || pointee.name == "char" || wanted.contains(&given) {
        return true;
    }
    match (given, &pointee.kind) {
        (Bool, _) => wanted.contains(&U8) || wanted.contains(&I8),
        // A file cannot hold records, so they come as their bytes.
        (U8, Kind::Struct(_)) => true,
        (C64, Kind::Array(_) | Kind::Struct(_)) => wanted == [F32],
        (C128, Kind::Array(_) | Kind::Struct(_)) => wanted == [F64],
        _ => false,
    }
}

/// Whether the bits of `number` are the same number in the type `wanted`.
fn keeps_value(number: Scalar, wanted: ElementType) -> bool {
    let whole = |it: Scalar| {
        if it.element_type() == ElementType::Bool { Some(it.bits().into()) } else { it.as_integer() }
    };
    let same_integer = || {
        let read = Scalar::from_bits(wanted, number.bits()).ok().and_then(whole);
        read.is_some() && read == whole(number) && (wanted != ElementType::Bool || number.bits() <= 1)
    };
    number.element_type() == wanted || (number.element_type().bits() == wanted.bits() && same_integer())
}
