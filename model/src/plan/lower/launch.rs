//! Kernel launches, the user's and the built-in ones.

use std::sync::Arc;

use super::Lowerer;
use super::opaque::Operands;
use crate::backend::{self, Access, Action, Image, KernelId, Offset, Window};
use crate::error::ensure;
use crate::plan::bind::Field;
use crate::plan::number::{Base, DeviceTerm, Location, Number, Use};
use crate::plan::rewrite::{Shift, term_words};
use crate::program::kernel::Declared;
use crate::program::narrowing::largest_in;
use crate::program::validate::struct_layout;
use crate::program::{self, Extent, Grid, Kernel, KernelArg, Launch, Strategy};
use crate::{Error, ErrorKind, Result};

/// Where a launch's [`Operands`] go among its parameters.
struct Layout<'a> {
    kernel: &'a Kernel,
    grid: Grid,
    /// With nothing but raw struct bytes filled in.
    parameters: Vec<u8>,
    /// The offset of each pointer.
    pointers: Vec<u32>,
    /// The offset and width of each value.
    values: Vec<(u32, u8)>,
}

struct Arguments<'a> {
    layout: Layout<'a>,
    operands: Operands,
}

impl<'a> Arguments<'a> {
    fn new(kernel: &'a Kernel, grid: Grid) -> Self {
        let parameters = vec![0; kernel.entry().parameters.last().map_or(0, Declared::end) as usize];
        let layout = Layout { kernel, grid, parameters, pointers: Vec::new(), values: Vec::new() };
        // Exact, because shrinking it later would leave a small hole in the heap for each step.
        let uses = Vec::with_capacity(kernel.params().iter().filter_map(|param| param.access()).count());
        Self { layout, operands: Operands { uses, values: Vec::new() } }
    }

    fn pointer(&mut self, offset: u32, used: Use) {
        self.layout.pointers.push(offset);
        self.operands.uses.push(used);
    }

    fn value(&mut self, offset: u32, width: usize, value: Number) {
        self.layout.values.push((offset, width as u8));
        self.operands.values.push(value);
    }
}

impl Layout<'_> {
    /// The offset and width of each of [`Operands::numbers`].
    fn places(&self) -> impl Iterator<Item = (u32, u8)> {
        self.pointers.iter().map(|&offset| (offset, 8)).chain(self.values.iter().copied())
    }
}

/// The uses that float. A launch reads their terms, in order, through the operands that follow `uses`.
fn windows(uses: &[Use]) -> Option<Arc<[Window]>> {
    let mut term_operands = uses.len()..;
    let window = |(operand, used): (usize, &Use)| {
        let offset =
            |(&DeviceTerm { element_type, ramp, .. }, operand)| Offset { operand, element_type, ramp };
        let offsets = used.at.start.device.iter().zip(&mut term_operands).map(offset).collect();
        Window { operand, len: used.at.len, offsets }
    };
    let windows = Vec::from_iter(uses.iter().enumerate().filter(|(_, used)| used.at.floats()).map(window));
    (!windows.is_empty()).then(|| windows.into())
}

impl Lowerer<'_> {
    pub(super) fn launch(&mut self, launch: &Launch) -> Result<()> {
        let kernel = &launch.kernel;
        if matches!(kernel.module().image(), Image::Cubin(_)) && !self.target.device.capabilities.cubins {
            return Err(Error::new(
                ErrorKind::Unimplemented,
                "this backend cannot run a cubin: give it the PTX",
            ));
        }
        let own @ (major, minor) = self.target.device.compute_capability;
        if let Some(needed) = kernel.module().oldest_device().filter(|&needed| needed > own) {
            let message = format!(
                "its PTX needs compute capability {}.{}, and the device has {major}.{minor}",
                needed.0, needed.1
            );
            return Err(Error::new(ErrorKind::Unimplemented, message));
        }
        let mut arguments = Arguments::new(kernel, launch.grid);
        for (position, (arg, declared)) in launch.args.iter().zip(&kernel.entry().parameters).enumerate() {
            match (arg, kernel.params()[position].access()) {
                (KernelArg::Array(array), Some(access)) => {
                    arguments.pointer(declared.offset, self.locate(*array)?.used(access, position));
                }
                (&KernelArg::Value(program::Value::Size(size)), _)
                    if size > largest_in(declared.size) && declared.size < 8 =>
                {
                    return Err(Error::invalid(format!(
                        "argument {position}: the kernel takes {declared}, where the size {size} is negative if \
                         that is signed: if it is not, pass an unsigned number of that width"
                    )));
                }
                (KernelArg::Value(value), _) => {
                    arguments.value(declared.offset, declared.size as usize, self.value(value))
                }
                (KernelArg::Struct(members), _) => {
                    for (bytes, field) in struct_layout(self.program, members) {
                        let offset = declared.offset + bytes.start as u32;
                        match field {
                            program::Field::Pointer(array, access) => {
                                arguments.pointer(offset, self.locate(*array)?.used(*access, position));
                            }
                            program::Field::Value(value) => {
                                arguments.value(offset, bytes.len(), self.value(value))
                            }
                            program::Field::Bytes(raw) => {
                                arguments.layout.parameters[offset as usize..][..raw.len()]
                                    .copy_from_slice(raw);
                            }
                        }
                    }
                }
                _ => {}
            }
        }
        self.dispatch(&arguments.layout, arguments.operands)
    }

    pub(super) fn builtin(
        &mut self,
        kernel: &Kernel,
        grid: Grid,
        pointers: impl IntoIterator<Item = Location>,
        values: impl IntoIterator<Item = Number>,
    ) -> Result<()> {
        let mut arguments = Arguments::new(kernel, grid);
        let accesses = kernel.params().iter().filter_map(|param| param.access());
        for (position, (pointer, access)) in pointers.into_iter().zip(accesses).enumerate() {
            arguments.pointer(position as u32 * 8, pointer.used(access, position));
        }
        for (position, value) in (arguments.operands.uses.len() as u32..).zip(values) {
            arguments.value(position * 8, 8, value);
        }
        let sent = self.try_launch(&arguments.layout, &mut arguments.operands)?;
        ensure!(sent, "its windows depend on more device values than a kernel's parameters can describe");
        Ok(())
    }

    fn dispatch(&mut self, layout: &Layout<'_>, mut operands: Operands) -> Result<()> {
        let shifted = operands.numbers().any(|number| !number.device.is_empty());
        if !self.try_launch(layout, &mut operands)? {
            return self.opaque(operands, &mut |lowerer, mut operands| {
                lowerer.try_launch(layout, &mut operands).map(drop)
            });
        }
        if shifted {
            self.decide(Strategy::OffsetInKernel);
        }
        Ok(())
    }

    /// Writes the launch and takes `operands`, unless the kernel cannot be made to read its device terms.
    fn try_launch(&mut self, layout: &Layout<'_>, operands: &mut Operands) -> Result<bool> {
        let mut shifts = Vec::new();
        for (number, (offset, width)) in operands.numbers().zip(layout.places()) {
            shifts.extend(number.device.iter().map(|term| Shift {
                offset,
                width,
                element_type: term.element_type,
            }));
        }
        let most_bytes = self.target.device.limits.parameter_bytes as usize;
        let bytes = layout.parameters.len();
        ensure!(
            bytes <= most_bytes,
            "the parameters take {bytes} bytes, and the device's limit is {most_bytes}"
        );
        let gated = self
            .gate
            .as_ref()
            .and_then(|_| self.code.variant(layout.kernel, shifts.clone(), true, self.target.device));
        self.gate.take_if(|_| gated.is_none());
        // A gated copy may return without waiting, and so end before the kernels that it follows.
        let starts_early =
            layout.grid.starts_early && self.target.device.capabilities.early_starts && gated.is_none();
        let Some(variant) =
            gated.or_else(|| self.code.variant(layout.kernel, shifts, false, self.target.device))
        else {
            return Ok(false);
        };

        let mut launch = backend::Launch {
            kernel: KernelId(0),
            grid: [0; 3],
            block: self.block(&layout.grid)?,
            shared_bytes: layout.grid.shared_bytes,
            cooperative: layout.grid.cooperative,
            starts_early,
            parameters: layout.parameters.clone(),
            parameter_offsets: variant.parameter_offsets.clone(),
            windows: self.target.device.capabilities.checks.then(|| windows(&operands.uses)).flatten(),
        };
        launch.parameters.resize(variant.parameter_bytes, 0);
        let mut fields = Vec::with_capacity(operands.uses.len());
        let largest_grid = self.blocks(&layout.grid, &mut launch.grid, &mut fields)?;
        launch.kernel = self.code.kernel(&variant, &launch, largest_grid);
        if largest_grid.contains(&0) {
            return Ok(true);
        }

        let mut set = |offset: u32, width: u8, number: Number| match number.as_constant() {
            Some(bits) => launch.parameters[offset as usize..][..width.into()]
                .copy_from_slice(&bits.to_le_bytes()[..width.into()]),
            None => fields.push((Field::Parameter { offset, width }, number)),
        };
        let mut term_offsets = variant.parameter_offsets.iter().skip(layout.kernel.params().len());
        let mut term_reads = Vec::new();
        for (number, (offset, width)) in operands.numbers().zip(layout.places()) {
            for (term, &at) in number.device.iter().zip(&mut term_offsets) {
                set(at, 8, term.at.start.clone());
                (1..)
                    .zip(term_words(term))
                    .for_each(|(index, word)| set(at + index * 8, 8, Number::constant(word)));
                term_reads.push(
                    term.at.clone().used(Access::Read, layout.kernel.params().len() + term_reads.len()),
                );
            }
            set(offset, width, Number { device: Default::default(), host: number.host.clone(), ..*number });
        }
        if let (Some(gate), Some(&at)) = (&self.gate, term_offsets.next()) {
            set(at, 8, gate.start.clone());
            term_reads.push(gate.clone().used(Access::Read, layout.kernel.params().len() + term_reads.len()));
        }
        let anchored =
            std::mem::take(&mut operands.uses).into_iter().map(|used| Use { at: used.at.anchored(), ..used });
        let mut uses: Vec<_> = anchored.collect();
        let entry_reads = term_reads.len() as u32;
        uses.append(&mut term_reads);
        uses.shrink_to_fit();
        fields.shrink_to_fit();
        self.command(Action::Launch(launch), fields, uses, &layout.kernel.entry().name);
        if let Some(item) = self.tape.present().last_mut() {
            item.entry_reads = entry_reads;
        }
        Ok(true)
    }

    fn block(&self, grid: &Grid) -> Result<[u32; 3]> {
        let limits = &self.target.device.limits;
        let block = grid
            .threads
            .0
            .map(|threads| if let Extent::Fixed(threads) = threads { threads as u32 } else { 1 });
        ensure!(
            block.iter().zip(limits.block).all(|(&threads, most)| threads <= most)
                && block.iter().map(|&threads| u128::from(threads)).product::<u128>()
                    <= limits.threads_per_block.into(),
            "a block of {block:?} threads is beyond the device's limit of {} in all, and {:?} along the axes",
            limits.threads_per_block,
            limits.block
        );
        let (shared, most) = (grid.shared_bytes, limits.shared_bytes_per_block);
        ensure!(shared <= most, "{shared} bytes of shared memory are beyond the device's limit of {most}");
        Ok(block)
    }

    /// Sets the axes that are fixed and adds fields for the rest. It returns the largest grid.
    fn blocks(
        &mut self,
        grid: &Grid,
        fixed: &mut [u32; 3],
        fields: &mut Vec<(Field, Number)>,
    ) -> Result<[u32; 3]> {
        let mut largest = [0; 3];
        for (axis, name) in "xyz".chars().enumerate() {
            let most = self.target.device.limits.grid[axis];
            match grid.blocks.0[axis] {
                Extent::Fixed(blocks) => {
                    ensure!(
                        blocks <= most.into(),
                        "a grid of {blocks} blocks along {name} is beyond the device's limit of {most}"
                    );
                    (fixed[axis], largest[axis]) = (blocks as u32, blocks as u32);
                }
                Extent::Scalar { scalar, divisor } => {
                    let slot = self.scalar_slots[scalar.index];
                    let limit = i128::from(most) * i128::from(divisor);
                    let rule = self.scalar_rules[slot].as_mut().expect("every scalar has a rule");
                    rule.grid_limit = Some(rule.grid_limit.map_or(limit, |known| known.min(limit)));
                    let highest = rule.range.as_ref().map_or(limit, |range| (*range.end()).clamp(0, limit));
                    largest[axis] = (highest as u128).div_ceil(divisor.into()) as u32;
                    fields.push((Field::Grid { axis: axis as u8, divisor }, Number::of(Base::Slot(slot))));
                }
            }
        }
        Ok(largest)
    }
}
