//! PTX's fundamental types and state spaces.

/// The type of a variable or an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Ty {
    Pred,
    B1, B8, B16, B32, B64, B128,
    U4, U8, U16, U32, U64, U16x2,
    S4, S8, S16, S32, S64, S16x2,
    F16, F16x2, Bf16, Bf16x2, Tf32, F32, F64,
    E4m3, E4m3x2, E5m2, E5m2x2,
}

impl Ty {
    #[rustfmt::skip]
    pub fn parse(name: &str) -> Option<Self> {
        use Ty::*;
        Some(match name {
            "pred" => Pred,
            "b1" => B1, "b8" => B8, "b16" => B16, "b32" => B32, "b64" => B64, "b128" => B128,
            "u4" => U4, "u8" => U8, "u16" => U16, "u32" => U32, "u64" => U64, "u16x2" => U16x2,
            "s4" => S4, "s8" => S8, "s16" => S16, "s32" => S32, "s64" => S64, "s16x2" => S16x2,
            "f16" => F16, "f16x2" => F16x2, "bf16" => Bf16, "bf16x2" => Bf16x2,
            "tf32" => Tf32, "f32" => F32, "f64" => F64,
            "e4m3" => E4m3, "e4m3x2" => E4m3x2, "e5m2" => E5m2, "e5m2x2" => E5m2x2,
            _ => return None,
        })
    }

    #[inline]
    pub fn bits(self) -> u32 {
        use Ty::*;
        match self {
            Pred | B1 => 1,
            U4 | S4 => 4,
            B8 | U8 | S8 | E4m3 | E5m2 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
            B128 => 128,
        }
    }

    #[inline]
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S4 | Self::S8 | Self::S16 | Self::S32 | Self::S64 | Self::S16x2)
    }

    #[inline]
    pub fn is_float(self) -> bool {
        use Ty::*;
        matches!(self.element(), F16 | Bf16 | Tf32 | F32 | F64 | E4m3 | E5m2)
    }

    /// Whether this is one integer of 8 to 64 bits.
    #[inline]
    pub fn is_integer(self) -> bool {
        !self.is_float() && !self.is_pair() && (8..=64).contains(&self.bits())
    }

    #[inline]
    pub fn is_pair(self) -> bool {
        self.element() != self
    }

    /// The type of each half of a pair, or else the type itself.
    #[inline]
    pub fn element(self) -> Self {
        match self {
            Self::U16x2 => Self::U16,
            Self::S16x2 => Self::S16,
            Self::F16x2 => Self::F16,
            Self::Bf16x2 => Self::Bf16,
            Self::E4m3x2 => Self::E4m3,
            Self::E5m2x2 => Self::E5m2,
            other => other,
        }
    }

    /// Ones in the bits of the type, up to 64 of them.
    #[inline]
    pub fn mask(self) -> u64 {
        !0 >> 64u32.saturating_sub(self.bits())
    }

    /// The integer that the low bits of `raw` stand for.
    #[inline]
    pub fn value(self, raw: u64) -> i128 {
        let unused = 64u32.saturating_sub(self.bits());
        if self.is_signed() {
            i128::from((raw << unused) as i64 >> unused)
        } else {
            i128::from(raw & self.mask())
        }
    }

    /// The nearest integer to `value` that the type holds.
    #[inline]
    pub fn saturate(self, value: i128) -> i128 {
        let max = i128::from(self.mask() >> u32::from(self.is_signed()));
        value.clamp(if self.is_signed() { -max - 1 } else { 0 }, max)
    }
}

/// Where a variable lives, or which memory an instruction addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    Param,
    Reg,
}

impl Space {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "global" => Self::Global,
            "const" => Self::Const,
            "shared" | "shared::cta" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            "reg" => Self::Reg,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Generic => "generic",
            Self::Global => "global",
            Self::Const => "constant",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Param => "parameter",
            Self::Reg => "register",
        }
    }

    /// Whether addresses in this space have 32 bits, and so differ from generic ones.
    #[inline]
    pub fn is_windowed(self) -> bool {
        matches!(self, Self::Shared | Self::Local | Self::Param)
    }
}
