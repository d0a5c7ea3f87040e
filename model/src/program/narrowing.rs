//! Counters and sizes have no type of their own, and must fit where they are passed.

use super::{Body, Counter, Definition, KernelArg, Op, Value, values_of};
use crate::{Error, Result};

/// The largest number that a kernel's integer parameter surely holds. Compilers declare `int` and
/// `unsigned` alike, so the sign bit must stay clear.
pub(crate) fn largest_in(bytes: u32) -> u64 {
    i64::MAX as u64 >> (64 - 8 * bytes.clamp(1, 8))
}

/// The narrowest place that a loop passes its counter to.
pub(crate) struct CounterLimit {
    pub iterations: u64,
    place: String,
}

impl CounterLimit {
    /// A counter is only ever passed as 32 bits or more, so this many iterations always fit.
    pub const LEAST: u64 = 1 << 31;

    /// `None` if the counter is passed nowhere. `body` need not have been validated.
    pub fn of(definition: &Definition, counter: Counter, body: &Body) -> Option<Self> {
        let is_counter = |value: &Value| matches!(value, Value::Counter(it) if *it == counter);
        let of_step = |op: &Op| match op {
            Op::Launch(launch) => {
                let arguments = launch.args.iter().zip(&launch.kernel.entry().parameters).enumerate();
                let passed =
                    arguments.filter(|(_, (arg, _))| matches!(arg, KernelArg::Value(it) if is_counter(it)));
                let (position, (_, declared)) = passed.min_by_key(|(_, (_, declared))| declared.size)?;
                let place = format!("argument {position} of the kernel {}, {declared}", launch.kernel.name());
                Some(Self { iterations: largest_in(declared.size) + 1, place })
            }
            Op::Fill { array, value } if is_counter(value) => {
                let element_type = definition.array(*array).ok()?.shape.element_type();
                let iterations = u64::try_from(values_of(element_type).end() + 1).ok()?;
                Some(Self { iterations, place: format!("an array of {element_type}") })
            }
            _ => op
                .bodies()
                .iter()
                .filter_map(|body| Self::of(definition, counter, body))
                .min_by_key(|it| it.iterations),
        };
        body.steps.iter().filter_map(|step| of_step(&step.op)).min_by_key(|it| it.iterations)
    }

    pub fn check(&self, count: i128) -> Result<()> {
        let Self { iterations, place } = self;
        if count <= i128::from(*iterations) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a loop of {count} iterations passes its counter to {place}, which allows {iterations}: use 64 bits there"
        )))
    }
}
