//! Tables of pointers, which a kernel of ours writes before the launch that reads one.

use super::Lowerer;
use super::launch::Arguments;
use crate::Result;
use crate::backend::Access;
use crate::plan::builtin::{BUILTINS, TABLE_ENTRIES};
use crate::plan::number::Location;
use crate::program::Grid;

impl Lowerer<'_> {
    /// Scratch memory with the address of each location, none of which floats.
    pub(super) fn table(&mut self, members: &[Location]) -> Result<Location> {
        let table = self.scratch(members.len() * 8);
        for (index, members) in members.chunks(TABLE_ENTRIES).enumerate() {
            let mut arguments = Arguments::new(&BUILTINS.write_table, Grid::new(1, members.len()));
            let part = table.part(index * TABLE_ENTRIES * 8, members.len() * 8);
            arguments.pointer(0, part.used(Access::Write, 0));
            (1..).zip(members).for_each(|(word, member)| arguments.value(word * 8, 8, member.start.clone()));
            self.launch_builtin(arguments)?;
        }
        Ok(table)
    }
}
