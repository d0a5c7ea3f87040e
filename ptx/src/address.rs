//! The generic addresses that the interpreter keeps for itself. Every other belongs to the caller.
//!
//! | High word | What |
//! |---|---|
//! | `0x0080_0800` | Functions |
//! | `0x0080_0900` | The workspace of a cooperative launch |
//! | `0x0080_0a00` | The window onto 32-bit addresses: the shared arena, then local and parameter slots |
//! | From `0x0080_1000` | Constant variables, as their own module sees them |
//!
//! Local and constant variables lie far apart, so that an access past one is blamed on the right one.

use crate::limits;
use crate::syntax::Space;
use std::ops::Range;

/// Addresses that no allocation may have. They lie above any host's.
pub const RESERVED_ADDRESSES: Range<u64> = 0x0080_0000 << 32..0x0081_0000 << 32;

pub const WORKSPACE: u64 = 0x0080_0900 << 32;
pub const WORKSPACE_BYTES: usize = 256;
/// The high word of the generic address of a 32-bit one.
pub const WINDOW: u32 = 0x0080_0a00;

const FUNCTIONS: u64 = 0x0080_0800 << 32;
const FUNCTION_STRIDE: u64 = 16;
/// The high word of the first constant variable. Each has one to itself.
const CONSTANTS: u32 = 0x0080_1000;
const CONSTANT_START: u64 = 1 << 30;
const _: () = assert!((CONSTANTS as u64 + limits::MODULE_VARIABLES as u64) << 32 <= RESERVED_ADDRESSES.end);

/// As on a GPU, a shared address has its block's rank from this bit up.
pub const RANK_SHIFT: u32 = 24;

const SLOT_BITS: u32 = 20;
const SLOT_START: u32 = 1 << 18;
/// The bytes of a slot from the start of its variable.
pub const SLOT_ROOM: u64 = (1 << SLOT_BITS) - SLOT_START as u64;
/// What the top two bits of a 32-bit address mean. The last is for addresses just below the arena.
const WINDOW_SPACES: [Space; 4] = [Space::Shared, Space::Local, Space::Param, Space::Shared];

pub fn of_function(index: usize) -> u64 {
    FUNCTIONS + index as u64 * FUNCTION_STRIDE
}

pub fn function_at(address: u64) -> Option<usize> {
    let offset = address.checked_sub(FUNCTIONS).filter(|offset| offset % FUNCTION_STRIDE == 0)?;
    usize::try_from(offset / FUNCTION_STRIDE).ok()
}

pub fn of_constant(index: usize) -> u64 {
    ((u64::from(CONSTANTS) + index as u64) << 32) + CONSTANT_START
}

/// The index of the constant variable that would lie around `address`.
#[inline(always)]
pub fn constant_at(address: u64) -> Option<usize> {
    Some(((address >> 32) as u32).wrapping_sub(CONSTANTS) as usize)
        .filter(|&it| it < limits::MODULE_VARIABLES)
}

/// The 32-bit address of a kernel's local variable or parameter number `index`.
#[inline(always)]
pub fn of_slot(space: Space, index: usize) -> u32 {
    (1 + u32::from(space == Space::Param)) << 30 | (index as u32) << SLOT_BITS | SLOT_START
}

/// The space of a 32-bit address, and the slot around it if that space has slots.
#[inline(always)]
pub fn slot_at(address: u32) -> (Space, usize) {
    (WINDOW_SPACES[address as usize >> 30], (address << 2 >> 2 >> SLOT_BITS) as usize)
}

/// How far apart the copies of a local variable lie in its slot, one for each recursive call.
pub fn local_stride(size: u64, align: u64) -> u64 {
    (size + 64).next_multiple_of(align.max(16))
}

/// What `isspacep` answers.
pub fn is_in(space: Space, address: u64) -> bool {
    if (address >> 32) as u32 == WINDOW {
        let (found, _) = slot_at(address as u32);
        // A GPU keeps kernel parameters within its global window.
        return found == space || found == Space::Param && space == Space::Global;
    }
    space == if constant_at(address).is_some() { Space::Const } else { Space::Global }
}
