//! A [`Program`] as text, an instruction to a line.

use super::{Access, Inst, Op, Order, Preload, Program, Scope, Users};
use crate::lanes::Reg;
use std::fmt::{self, Debug, Display, Formatter};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernel {}: {} rows, entry {}", self.name(), self.rows, self.entry)?;
        for (slot, (start, _)) in self.slots.shared.iter().zip(&self.arena.variables) {
            let size = slot.size.map_or("dynamic".to_owned(), |size| format!("{size} bytes"));
            writeln!(f, "shared {} at {start}: {size}", slot.name)?;
        }
        self.code.iter().enumerate().try_for_each(|(pc, inst)| writeln!(f, "{pc:4}  {}", self.line(inst)))
    }
}

impl Program {
    fn line(&self, inst: &Inst) -> String {
        let rows = |rows: &[Reg]| rows.iter().map(|&row| self.row(row)).collect::<Vec<_>>().join(" ");
        let guard = inst
            .guard
            .map(|it| format!("@{}{}", if it.flip == 0 { "" } else { "!" }, self.row(it.predicate)));
        let results = (!inst.operands.dst.is_empty()).then(|| format!("{} =", rows(&inst.operands.dst)));
        let parts = guard.into_iter().chain(results).chain([inst.op.to_string(), rows(&inst.operands.src)]);
        parts.collect::<Vec<_>>().join(" ").trim_end().to_owned()
    }

    fn row(&self, row: Reg) -> String {
        match self.preloads.get(row as usize) {
            Some(Preload::Constant(value @ ..0x1_0000)) => value.to_string(),
            Some(Preload::Constant(value)) => format!("{value:#x}"),
            Some(preload) => format!("%{}", dotted(preload)),
            None => format!("r{}", row as usize - self.preloads.len()),
        }
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compute(operation) => f.write_str(&dotted(operation)),
            Self::Collective(collective) => f.write_str(&dotted(collective)),
            Self::Load(access) => write!(f, "load{access}"),
            Self::Use(access) => write!(f, "use{access}"),
            Self::Store(access) => write!(f, "store{access}"),
            Self::Atomic(access, update) => write!(f, "atomic.{}{access}", dotted(update)),
            Self::AsyncStore(access) => write!(f, "asyncstore{access}"),
            Self::AsyncHandOver(access) => write!(f, "asynchandover{access}"),
            Self::Mbarrier(access, action) => write!(f, "mbarrier.{}{access}", dotted(action)),
            Self::Bulk(access, bulk) => write!(f, "{}{access}", dotted(bulk)),
            Self::Wgmma(_, product) => f.write_str(&dotted(product)),
            Self::Control(control) => f.write_str(&dotted(control)),
            _ => f.write_str(&dotted(self)),
        }
    }
}

/// What it is, and then in brackets what the decoder has found out about it.
impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, ".{}.b{}", self.space.name(), 8 * self.width)?;
        if self.order != Order::Plain {
            write!(f, ".{}{}", dotted(&self.order), if self.scope == Scope::Block { ".cta" } else { "" })?;
        }
        if self.offset != 0 {
            write!(f, "{:+}", self.offset)?;
        }
        let flags = [
            (self.is_non_coherent, "nc"),
            (self.skips_nearest_cache, "cg"),
            (self.is_async, "async"),
            (self.polls, "polls"),
            (self.is_flag, "flag"),
            (self.is_update, "update"),
            (self.is_reduction, "reduction"),
            (self.feeds_warp, "feeds-warp"),
            (self.roles.fetches_data, "fetches-data"),
            (self.roles.raises_flag, "raises-flag"),
        ];
        let notes = flags.into_iter().filter(|it| it.0).map(|it| it.1.to_owned());
        let users = (self.users != Users::All).then(|| format!("users={}", dotted(&self.users)));
        let notes: Vec<_> =
            notes.chain(users).chain(self.variable.map(|it| format!("variable={it}"))).collect();
        if notes.is_empty() { Ok(()) } else { write!(f, " [{}]", notes.join(" ")) }
    }
}

/// A value in PTX's style: `Mad24 { half: Lo, sat: true, ty: S32 }` is `mad24.lo.sat.s32`.
fn dotted(value: &impl Debug) -> String {
    let text = format!("{value:?}").to_lowercase();
    let words =
        text.split_inclusive(['(', ')', '{', '}', '[', ']', ',']).enumerate().filter_map(|(nth, part)| {
            let word = part.trim_matches(|it: char| !it.is_alphanumeric());
            match word.split_once(": ") {
                _ if word.is_empty() || nth > 0 && part.ends_with('{') => None,
                Some((_, "false" | "none" | "some")) => None,
                Some((name, "true")) => Some(name.to_owned()),
                Some((name, number)) if number.parse::<i64>().is_ok() => Some(format!("{name}={number}")),
                Some((_, value)) => Some(value.to_owned()),
                None => Some(word.to_owned()),
            }
        });
    words.collect::<Vec<_>>().join(".")
}
