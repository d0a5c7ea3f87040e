//! The tree of operations. Values get numbers that are unique in the file, and each use comes
//! after its definition.

use greenroom_model::Result;

use super::cursor::{Cursor, corrupt, entry};
use super::{AttributeId, File, TypeId};
use crate::limits::{MAX_NESTING, MAX_OPERATIONS};

pub(super) type ValueId = usize;

pub(super) struct Operation<'a> {
    pub dialect: &'a str,
    /// With its version, as in `add_v1`.
    pub name: &'a str,
    pub location: AttributeId,
    pub dictionary: Option<AttributeId>,
    pub properties: Option<usize>,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub regions: Vec<Region<'a>>,
}

impl Operation<'_> {
    /// The name without its version.
    pub fn kind(&self) -> &str {
        self.name.rsplit_once("_v").filter(|_| self.dialect == "vhlo").map_or(self.name, |(kind, _)| kind)
    }
}

/// A region of at most one block.
#[derive(Default)]
pub(super) struct Region<'a> {
    pub arguments: Vec<ValueId>,
    pub argument_locations: Vec<Option<AttributeId>>,
    pub operations: Vec<Operation<'a>>,
}

mod has {
    pub const DICTIONARY: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

/// The values of an open region. The file numbers them from `first`, after all those of the regions
/// around it, defined yet or not.
#[derive(Default)]
struct Frame {
    first: usize,
    end: usize,
    defined: Vec<ValueId>,
}

struct Reader<'f, 'a> {
    file: &'f mut File<'a>,
    /// Back to the nearest operation that is isolated from those around it.
    frames: Vec<Frame>,
    size: usize,
}

pub(super) fn read_module<'a>(file: &mut File<'a>, mut cursor: Cursor<'a>) -> Result<Operation<'a>> {
    let mut top = Reader { file, frames: Vec::new(), size: 0 }.block(&mut cursor, 0, 0)?.operations;
    let module = top.pop().filter(|op| (op.dialect, op.name, op.regions.len()) == ("builtin", "module", 1));
    module.filter(|_| top.is_empty()).ok_or_else(|| invalid!("the bytecode does not hold one module"))
}

impl<'a> Reader<'_, 'a> {
    fn region(&mut self, cursor: &mut Cursor<'a>, depth: usize) -> Result<Region<'a>> {
        ensure!(depth <= MAX_NESTING, "regions nest at most {MAX_NESTING} deep");
        self.count(1)?;
        match cursor.index()? {
            0 => Ok(Region::default()),
            1 => {
                let values = cursor.index()?;
                self.block(cursor, values, depth)
            }
            blocks => Err(unsupported!("a region has {blocks} blocks, and StableHLO's have one")),
        }
    }

    fn block(&mut self, cursor: &mut Cursor<'a>, values: usize, depth: usize) -> Result<Region<'a>> {
        let first = self.frames.last().map_or(0, |frame| frame.end);
        self.frames.push(Frame { first, end: first.saturating_add(values), defined: Vec::new() });
        let (count, has_arguments) = cursor.flagged()?;
        let mut region = Region::default();
        if has_arguments {
            for _ in 0..cursor.index()? {
                let (type_id, has_location) = cursor.flagged()?;
                region.argument_locations.push(has_location.then(|| cursor.index()).transpose()?);
                region.arguments.push(self.define(type_id)?);
            }
            if cursor.byte()? != 0 {
                skip_use_orders(cursor, region.arguments.len())?;
            }
        }
        region.operations = cursor.items(count, |cursor| self.operation(cursor, depth))?;
        self.frames.pop();
        Ok(region)
    }

    fn operation(&mut self, cursor: &mut Cursor<'a>, depth: usize) -> Result<Operation<'a>> {
        self.count(1)?;
        let &(dialect, name) = entry(&self.file.names, cursor.index()?, "operation name")?;
        let (mask, location) = (cursor.byte()?, cursor.index()?);
        let has = |part: u8| mask & part != 0;
        let dictionary = has(has::DICTIONARY).then(|| cursor.index()).transpose()?;
        let properties = has(has::PROPERTIES).then(|| cursor.index()).transpose()?;
        let mut list = |part| if has(part) { cursor.list(Cursor::index) } else { Ok(Vec::new()) };
        let (types, operands, _) = (list(has::RESULTS)?, list(has::OPERANDS)?, list(has::SUCCESSORS)?);
        let operands = operands.into_iter().map(|number| self.look_up(number)).collect::<Result<_>>()?;
        if has(has::USE_ORDERS) {
            skip_use_orders(cursor, types.len())?;
        }
        let regions = match if has(has::REGIONS) { cursor.flagged()? } else { (0, false) } {
            (count, false) => cursor.items(count, |cursor| self.region(cursor, depth + 1))?,
            (count, true) => {
                let outer = std::mem::take(&mut self.frames);
                let regions = cursor.section()?.1.items(count, |cursor| self.region(cursor, depth + 1))?;
                self.frames = outer;
                regions
            }
        };
        let results = types.into_iter().map(|type_id| self.define(type_id)).collect::<Result<_>>()?;
        Ok(Operation { dialect, name, location, dictionary, properties, operands, results, regions })
    }

    fn count(&mut self, more: usize) -> Result<()> {
        self.size += more;
        ensure!(self.size <= MAX_OPERATIONS, "a module has at most {MAX_OPERATIONS} operations and values");
        Ok(())
    }

    fn define(&mut self, type_id: TypeId) -> Result<ValueId> {
        self.count(1)?;
        let frame = self.frames.last_mut().filter(|frame| frame.defined.len() < frame.end - frame.first);
        let frame = frame.ok_or_else(|| corrupt("a region defines more values than it declares"))?;
        frame.defined.push(self.file.value_types.len());
        self.file.value_types.push(type_id);
        Ok(self.file.value_types.len() - 1)
    }

    fn look_up(&mut self, number: usize) -> Result<ValueId> {
        self.count(1)?;
        let frame = self.frames.iter().rfind(|frame| frame.first <= number);
        let value = frame.and_then(|frame| frame.defined.get(number - frame.first));
        let &value = value.ok_or_else(|| corrupt("a value is used before it is defined"))?;
        Ok(value)
    }
}

/// The order of each value's uses, which changes no result.
fn skip_use_orders(cursor: &mut Cursor<'_>, values: usize) -> Result<()> {
    let count = if values > 1 { cursor.index()? } else { 1 };
    for _ in 0..count {
        if values > 1 {
            cursor.index()?;
        }
        let (length, _) = cursor.flagged()?;
        cursor.items(length, |cursor| cursor.index().map(drop))?;
    }
    Ok(())
}
