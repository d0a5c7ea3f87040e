//! The extension for layouts, from which JAX takes the formats of arrays and executables.

use greenroom::{Result, Shape};

use crate::abi::{Address, Given, Handle, Pair};
use crate::buffer::Buffer;
use crate::client::Client;
use crate::shape::{Layout, shape_of};
use crate::topology::Topology;

/// `PJRT_Layouts_MemoryLayout`, in XLA's notation: `{1,0}` is row-major.
pub(crate) struct LayoutText(String);

impl Handle for LayoutText {
    const NAME: &str = "layout";
}

impl LayoutText {
    fn of(shape: &Shape) -> Self {
        let order = Vec::from_iter(shape.layout().iter().map(usize::to_string)).join(",");
        let element = shape.element_type();
        let packing = if element.is_packed() { format!(":E({})", element.bits()) } else { String::new() };
        Self(format!("{{{order}{packing}}}"))
    }
}

/// Layouts that an executable owns.
pub(crate) struct Layouts {
    addresses: Vec<Address<LayoutText>>,
    _owned: Vec<LayoutText>,
}

impl<'a> FromIterator<&'a Shape> for Layouts {
    fn from_iter<I: IntoIterator<Item = &'a Shape>>(shapes: I) -> Self {
        let owned = Vec::from_iter(shapes.into_iter().map(LayoutText::of));
        Self { addresses: owned.iter().map(|layout| Address::of(layout)).collect(), _owned: owned }
    }
}

/// A count, and then an array.
pub(crate) type LayoutList = Pair<usize, *const Address<LayoutText>>;

impl Layouts {
    pub fn list(&self) -> LayoutList {
        Pair(self.addresses.len(), self.addresses.as_ptr())
    }
}

pub(crate) fn serialize(LayoutText(text): &LayoutText) -> Result<Given<u8>> {
    Ok(Given(text.clone().into()))
}

pub(crate) fn of_buffer(buffer: &Buffer) -> Result<Box<LayoutText>> {
    Ok(Box::new(LayoutText::of(buffer.buffer.shape())))
}

pub(crate) fn client_default(_: &Client, element_type: i32, dims: &[i64]) -> Result<Box<LayoutText>> {
    row_major(element_type, dims)
}

pub(crate) fn topology_default(_: &Topology, element_type: i32, dims: &[i64]) -> Result<Box<LayoutText>> {
    row_major(element_type, dims)
}

fn row_major(element_type: i32, dims: &[i64]) -> Result<Box<LayoutText>> {
    Ok(Box::new(LayoutText::of(&shape_of(element_type, dims, Layout::default())?)))
}
