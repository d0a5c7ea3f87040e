//! Attributes, and checked ways to read them. All are cheap to clone.

use std::rc::Rc;

use greenroom_model::{ElementType, Error, Result, Shape};

use super::{Axis, Sharding};
use crate::ir::{bits_of, integer_of, is_float};
use crate::limits::{MAX_ELEMENTS, MAX_LIST};

/// A constant tensor.
#[derive(Clone, Debug)]
pub(crate) struct Dense {
    pub shape: Shape,
    /// As on the host, so a boolean or a sub-byte element takes a byte: those of every element, or of
    /// one if all are alike.
    pub bytes: Rc<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    /// Also a boolean, or the number of an enum's case.
    Integer(i64),
    Float(f64),
    /// Also the name of a function.
    String(Rc<[u8]>),
    Array(Rc<[Attribute]>),
    Dictionary(Attributes),
    Dense(Rc<Dense>),
    Element(ElementType),
    Sharding(Rc<Sharding>),
    /// The manual axes of a computation, or those that the members of a replica group differ along.
    Axes(Rc<[Axis]>),
    /// One that the IR cannot express. The error is raised if it is read.
    Refused(Error),
}

macro_rules! attribute_from {
    ($($type:ty: $value:ident => $attribute:expr,)+) => {
        $(impl From<$type> for Attribute {
            fn from($value: $type) -> Self {
                $attribute
            }
        })+
    };
}

attribute_from! {
    i64: value => Self::Integer(value),
    usize: value => Self::Integer(value as i64),
    bool: value => Self::Integer(value.into()),
    &str: text => Self::String(text.as_bytes().into()),
    Dense: dense => Self::Dense(dense.into()),
    Sharding: sharding => Self::Sharding(sharding.into()),
}

impl<T: Clone + Into<Attribute>> From<&[T]> for Attribute {
    fn from(items: &[T]) -> Self {
        Self::Array(items.iter().cloned().map(T::into).collect())
    }
}

impl<T: Into<Attribute>> From<Vec<T>> for Attribute {
    fn from(items: Vec<T>) -> Self {
        Self::Array(items.into_iter().map(T::into).collect())
    }
}

macro_rules! readers {
    ($($name:ident -> $type:ty: $pattern:pat => $value:expr, $what:literal;)+) => {
        $(pub fn $name(&self) -> Result<$type> {
            match self {
                $pattern => Ok($value),
                Self::Refused(error) => Err(error.clone()),
                _ => Err(invalid!("it must be {}", $what)),
            }
        })+
    };
}

impl Attribute {
    readers! {
        integer -> i64: Self::Integer(value) => *value, "an integer";
        float -> f64: Self::Float(value) => *value, "a float";
        string -> &[u8]: Self::String(bytes) => bytes, "a string";
        array -> &[Attribute]: Self::Array(items) => items, "an array";
        dictionary -> &Attributes: Self::Dictionary(entries) => entries, "a dictionary";
        dense -> &Dense: Self::Dense(dense) => dense, "a tensor";
        sharding -> &Sharding: Self::Sharding(sharding) => sharding, "a sharding";
        axes -> &[Axis]: Self::Axes(axes) => axes, "a list of axes";
    }

    pub fn text(&self) -> Result<String> {
        self.string().map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    /// The numbers of a tensor, of an array, or of an array of arrays, in row-major order.
    pub fn integers(&self) -> Result<Vec<i64>> {
        let Self::Array(items) = self else {
            let Dense { shape, bytes } = self.dense()?;
            let (element, count) = (shape.element_type(), shape.element_count());
            ensure!(!is_float(element), "it must hold integers, and is a {shape}");
            ensure!(count <= MAX_LIST, "it may hold at most {MAX_LIST} numbers");
            let value = |bytes| integer_of(element, bits_of(bytes)) as i64;
            return Ok(bytes.chunks(element.host_bytes()).map(value).cycle().take(count).collect());
        };
        let rows = items
            .iter()
            .map(|item| if let Self::Array(row) = item { row } else { std::slice::from_ref(item) });
        rows.flatten().map(Self::integer).collect()
    }

    /// The length of each row of a matrix of integers.
    pub fn row_length(&self) -> Result<usize> {
        match self {
            Self::Array(rows) => Ok(rows.first().and_then(|row| row.array().ok()).unwrap_or(rows).len()),
            _ => Ok(self.dense()?.shape.dims().last().copied().unwrap_or(1)),
        }
    }
}

/// Attributes by name: `Attributes::default().with("dimensions", vec![0usize])`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes(Rc<Vec<(Rc<str>, Attribute)>>);

impl FromIterator<(Rc<str>, Attribute)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (Rc<str>, Attribute)>>(entries: I) -> Self {
        Self(Rc::new(entries.into_iter().collect()))
    }
}

impl Attributes {
    /// Sets one, in place of any of that name.
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        let entries = Rc::make_mut(&mut self.0);
        match entries.iter_mut().find(|entry| *entry.0 == *name) {
            Some(entry) => entry.1 = value.into(),
            None => entries.push((name.into(), value.into())),
        }
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        if self.find(name).is_some() {
            Rc::make_mut(&mut self.0).retain(|entry| *entry.0 != *name);
        }
        self
    }

    pub fn entries(&self) -> &[(Rc<str>, Attribute)] {
        &self.0
    }

    pub fn find(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|entry| *entry.0 == *name).map(|entry| &entry.1)
    }

    pub fn optional<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Attribute) -> Result<T>,
    ) -> Result<Option<T>> {
        self.find(name).map(|attribute| read(attribute).map_err(|error| error.context(name))).transpose()
    }

    pub fn get<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attribute) -> Result<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| invalid!("the attribute {name} is missing"))
    }

    pub fn integer(&self, name: &str) -> Result<i64> {
        self.get(name, Attribute::integer)
    }

    /// One that is absent is false.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name, Attribute::integer)?.is_some_and(|value| value != 0))
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        self.get(name, |attribute| size(attribute.integer()?))
    }

    /// One that is absent is empty.
    pub fn array(&self, name: &str) -> Result<&[Attribute]> {
        Ok(self.optional(name, Attribute::array)?.unwrap_or_default())
    }

    /// A list of numbers that are small enough to add up. One that is absent is empty.
    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        let read = |attribute: &Attribute| {
            let (values, most) = (attribute.integers()?, MAX_ELEMENTS as u64);
            ensure!(values.iter().all(|value| value.unsigned_abs() <= most), "a number is beyond {most}");
            Ok(values)
        };
        Ok(self.optional(name, read)?.unwrap_or_default())
    }

    pub fn sizes(&self, name: &str) -> Result<Vec<usize>> {
        self.integers(name)?
            .into_iter()
            .map(|value| size(value).map_err(|error| error.context(name)))
            .collect()
    }
}

fn size(value: i64) -> Result<usize> {
    let size = usize::try_from(value).ok().filter(|&size| size <= MAX_ELEMENTS);
    size.ok_or_else(|| invalid!("{value} is not between 0 and {MAX_ELEMENTS}"))
}
