//! The generic address space.
//!
//! Variables lie far apart, so that an access past one is caught and blamed on the right one.
//!
//! | From | What |
//! |---|---|
//! | `0x0800_0000_0000` | Functions |
//! | `0x0900_0000_0000` | The workspace of a cooperative launch |
//! | `0x0a00_0000_0000` | The window onto 32-bit addresses: shared, local and parameter slots |
//! | `0x1000_0000_0000` | Global and constant variables |
//! | `0x7000_0000_0000` | Left to the caller's memories |

use crate::limits;
use crate::syntax::{Ast, Space, Symbol};

pub const WORKSPACE: u64 = 0x0900_0000_0000;
pub const WORKSPACE_BYTES: usize = 256;
/// The high word of the generic address of a 32-bit one.
pub const WINDOW: u32 = 0x0a00;

pub const DEVICE_START: u64 = 0x7000_0000_0000;

const FUNCTIONS: u64 = 0x0800_0000_0000;
const FUNCTION_STRIDE: u64 = 16;
/// The high word of the first module variable. Each has one to itself.
const VARIABLES: u32 = 0x1000;
const VARIABLE_START: u64 = 1 << 30;
const _: () = assert!((VARIABLES as u64 + 2 * limits::MODULE_VARIABLES as u64) << 32 <= DEVICE_START);

const SLOT_BITS: u32 = 20;
const SLOT_START: u32 = 1 << 18;
/// The bytes of a slot from the start of its variable.
pub const SLOT_ROOM: u64 = (1 << SLOT_BITS) - SLOT_START as u64;
/// What the top two bits of a 32-bit address mean. Slot 0 stays empty, for null.
const SLOT_SPACES: [Space; 3] = [Space::Shared, Space::Local, Space::Param];

pub fn of_symbol(ast: &Ast, symbol: Symbol) -> Option<u64> {
    match symbol {
        Symbol::Function(index) => Some(FUNCTIONS + index as u64 * FUNCTION_STRIDE),
        Symbol::Global(index) => {
            let is_const = ast.globals[index].space == Space::Const;
            let high = VARIABLES as usize + index + usize::from(is_const) * limits::MODULE_VARIABLES;
            Some(((high as u64) << 32) + VARIABLE_START)
        }
        Symbol::Scratch(_) => None,
    }
}

pub fn function_at(address: u64) -> Option<usize> {
    let offset = address.checked_sub(FUNCTIONS).filter(|offset| offset % FUNCTION_STRIDE == 0)?;
    usize::try_from(offset / FUNCTION_STRIDE).ok()
}

/// The space and index of the module variable that would lie around `address`.
#[inline(always)]
pub fn variable_at(address: u64) -> Option<(Space, usize)> {
    let number = ((address >> 32) as u32).wrapping_sub(VARIABLES) as usize;
    let space = [Space::Global, Space::Const].get(number / limits::MODULE_VARIABLES)?;
    Some((*space, number % limits::MODULE_VARIABLES))
}

/// The 32-bit address of a kernel's variable number `index` in `space`.
#[inline(always)]
pub fn of_slot(space: Space, index: usize) -> u32 {
    let space = SLOT_SPACES.iter().position(|&other| other == space).unwrap_or(SLOT_SPACES.len());
    (space as u32) << 30 | (index as u32 + 1) << SLOT_BITS | SLOT_START
}

/// The space and index of the slot around a 32-bit address.
#[inline(always)]
pub fn slot_at(address: u32) -> Option<(Space, usize)> {
    let index = ((address << 2 >> 2 >> SLOT_BITS) as usize).checked_sub(1)?;
    Some((*SLOT_SPACES.get(address as usize >> 30)?, index))
}

/// How far apart the copies of a local variable lie in its slot, one for each recursive call.
pub fn local_stride(size: u64, align: u64) -> u64 {
    (size + 64).next_multiple_of(align.max(16))
}

/// What `isspacep` answers.
pub fn is_in(space: Space, address: u64) -> bool {
    if (address >> 32) as u32 == WINDOW {
        let found = slot_at(address as u32).map(|(found, _)| found);
        // A GPU keeps kernel parameters within its global window.
        return found == Some(space) || found == Some(Space::Param) && space == Space::Global;
    }
    space == variable_at(address).map_or(Space::Global, |(found, _)| found)
}
