//! `shard_map`, which Shardy writes in HLO as a call between two custom calls.
//!
//! `GlobalToLocalShape` gives the call's operands, and `LocalToGlobalShape` takes its results. Either
//! is absent if it would have nothing to take.

use std::rc::Rc;

use greenroom_model::Result;

use super::proto::Instruction;
use super::read::{Callee, Reader};
use crate::ops::{Attribute, Attributes, Axis, Sharding, Type, Value};

const ENTER: &str = "xla.sdy.GlobalToLocalShape";
const LEAVE: &str = "xla.sdy.LocalToGlobalShape";
const BODY: &str = "xla.sdy.manual_computation_body";

/// A manual computation, as far as it has been read.
#[derive(Clone, Default)]
struct Draft {
    operands: Vec<Value>,
    in_shardings: Vec<Sharding>,
    manual_axes: Option<Vec<Axis>>,
    body: Option<Rc<Callee>>,
}

/// The local operands of a computation, or its local results once it has a body; or one part of those.
#[derive(Clone)]
pub(super) struct Local {
    draft: Rc<Draft>,
    part: Option<i64>,
}

impl Reader {
    pub(super) fn is_manual(&self, it: &Instruction) -> bool {
        match &*it.opcode {
            "custom-call" => [ENTER, LEAVE].contains(&&*it.custom_call_target),
            "call" => {
                it.called_ids.iter().any(|id| self.callees.get(id).is_some_and(|it| it.name.contains(BODY)))
            }
            "get-tuple-element" => it.operand_ids.iter().any(|id| self.locals.contains_key(id)),
            _ => false,
        }
    }

    pub(super) fn manual(&mut self, it: &Instruction, of: Type) -> Result<Option<Value>> {
        let listed = |name| it.frontend(name).ok_or_else(|| invalid!("it lacks {name}"));
        let local = match (&*it.opcode, &*it.custom_call_target) {
            ("get-tuple-element", _) => Local { draft: self.draft(it)?, part: Some(it.tuple_index) },
            ("call", _) => {
                let draft =
                    Draft { body: Some(self.callee(it.called_ids[0])?), ..Draft::clone(&*self.draft(it)?) };
                if matches!(&of, Type::Tuple(parts) if parts.is_empty()) {
                    return self.finish(&draft, Vec::new(), of).map(Some);
                }
                Local { draft: draft.into(), part: None }
            }
            (_, ENTER) => {
                let shardings = listed("xla.sdy.in_shardings")?;
                let manual_axes = self.manual_axes(listed("xla.sdy.manual_axes")?, shardings)?;
                let (operands, in_shardings) = (self.operands(it)?, self.shardings(shardings)?);
                Local { draft: Draft { operands, in_shardings, manual_axes, body: None }.into(), part: None }
            }
            _ => {
                let shardings = listed("xla.sdy.out_shardings")?;
                let mut draft = Draft::clone(&*self.draft(it)?);
                self.spend(draft.operands.len())?;
                draft.manual_axes =
                    self.manual_axes(listed("xla.sdy.manual_axes")?, shardings)?.or(draft.manual_axes);
                let out_shardings = self.shardings(shardings)?;
                return self.finish(&draft, out_shardings, of).map(Some);
            }
        };
        self.spend(local.draft.operands.len() * usize::from(local.part.is_none()))?;
        self.locals.insert(it.id, local);
        Ok(None)
    }

    /// The computation whose local values are an instruction's operands, in order.
    fn draft(&self, it: &Instruction) -> Result<Rc<Draft>> {
        let locals: Option<Vec<_>> = it.operand_ids.iter().map(|id| self.locals.get(id)).collect();
        let is_in_order = |locals: &Vec<&Local>| {
            let is_due = |(position, local): (i64, &&Local)| {
                Rc::ptr_eq(&local.draft, &locals[0].draft) && local.part.unwrap_or(0) == position
            };
            (0..).zip(locals).all(is_due)
        };
        let locals = locals.filter(is_in_order);
        let locals =
            locals.ok_or_else(|| unsupported!("its operands must be those of one manual computation"))?;
        Ok(locals.first().map(|local| local.draft.clone()).unwrap_or_default())
    }

    fn finish(&mut self, draft: &Draft, out_shardings: Vec<Sharding>, of: Type) -> Result<Value> {
        let body =
            self.region(draft.body.as_ref().ok_or_else(|| invalid!("a manual computation has no body"))?)?;
        let all = Some(Axis { stride: 1, size: self.partitions }).filter(|axis| axis.size > 1);
        let manual_axes = draft.manual_axes.clone().unwrap_or_else(|| all.into_iter().collect());
        let attributes = Attributes::default()
            .with("in_shardings", draft.in_shardings.clone())
            .with("manual_axes", Attribute::Axes(manual_axes.into()))
            .with("out_shardings", out_shardings);
        self.emit("sdy.manual_computation", &draft.operands, attributes, vec![body], of)
    }
}
