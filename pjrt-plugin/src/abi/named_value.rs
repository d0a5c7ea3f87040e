//! `PJRT_NamedValue`: the options that callers give, and the attributes that they get.

use greenroom::{Error, Result};

use super::{Header, Plain, slice_of};

const STRING: i32 = 0;
const INTEGER: i32 = 1;
const INTEGERS: i32 = 2;
const FLOAT: i32 = 3;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct NamedValue {
    header: [usize; 2],
    name: *const u8,
    name_size: usize,
    kind: i32,
    value: Content,
    value_size: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Content {
    string: *const u8,
    integer: i64,
    integers: *const i64,
    float: f32,
}

// SAFETY: it holds only numbers and raw pointers.
unsafe impl Plain for NamedValue {}
// SAFETY: what it points to is never changed.
unsafe impl Send for NamedValue {}
// SAFETY: as above.
unsafe impl Sync for NamedValue {}

/// The kinds of value that the plugin takes and gives.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    String(String),
    Integer(i64),
    Integers(Vec<i64>),
    Float(f32),
}

impl NamedValue {
    pub fn read(&self) -> Result<(String, Value)> {
        let text = |bytes: &[u8]| {
            String::from_utf8(bytes.into()).map_err(|_| Error::invalid("an option is not UTF-8"))
        };
        // SAFETY: values come from a caller's struct or from `Attributes`, and `kind` names the member.
        unsafe {
            let name = text(slice_of(self.name, self.name_size)?)?;
            let value = match self.kind {
                STRING => Value::String(text(slice_of(self.value.string, self.value_size)?)?),
                INTEGER => Value::Integer(self.value.integer),
                INTEGERS => Value::Integers(slice_of(self.value.integers, self.value_size)?.into()),
                _ => return Err(Error::invalid(format!("the option {name:?} is not a string or integers"))),
            };
            Ok((name, value))
        }
    }
}

/// Named values, with the memory that they point to.
pub(crate) struct Attributes {
    named: Vec<NamedValue>,
    _owned: Vec<(&'static str, Value)>,
}

impl Attributes {
    pub fn new(owned: Vec<(&'static str, Value)>) -> Self {
        let named = owned.iter().map(|(name, value)| {
            let (kind, value, value_size) = match value {
                Value::String(text) => (STRING, Content { string: text.as_ptr() }, text.len()),
                Value::Integer(integer) => (INTEGER, Content { integer: *integer }, 1),
                Value::Integers(list) => (INTEGERS, Content { integers: list.as_ptr() }, list.len()),
                Value::Float(float) => (FLOAT, Content { float: *float }, 1),
            };
            let header = [Header::of::<NamedValue>().struct_size, 0];
            NamedValue { header, name: name.as_ptr(), name_size: name.len(), kind, value, value_size }
        });
        Self { named: named.collect(), _owned: owned }
    }

    pub fn list(&self) -> &[NamedValue] {
        &self.named
    }
}
