
// Floats of at most 8 bits, which are held as their bits, and integers of fewer, which are held as
// their values. Each takes a byte.
enum Specials { INFINITY_AND_NAN, NAN_AT_THE_TOP, NAN_FOR_MINUS_ZERO, NO_SPECIALS };

template <int EXPONENT, int FRACTION, int BIAS, Specials SPECIALS> struct NarrowFloat {
    static constexpr u32 SIGN = 1 << (EXPONENT + FRACTION), DROPPED = 23 - FRACTION;
    static constexpr u32 LARGEST =
        SIGN - 1 - (SPECIALS == INFINITY_AND_NAN ? 1 << FRACTION : SPECIALS == NAN_AT_THE_TOP);
    // The bits of an f32 that is the least normal number, and of one that is the least subnormal.
    static constexpr u32 NORMAL = (128 - BIAS) << 23, STEP = (128 - BIAS - FRACTION) << 23;

    INLINE f32 widen(u32 x) {
        if (SPECIALS == NAN_FOR_MINUS_ZERO && x == SIGN) return __uint_as_float(0xffc00000);
        const u32 size = x & (SIGN - 1);
        u32 bits = (size << DROPPED) + ((127 - BIAS) << 23);
        if (size < 1 << FRACTION) bits = __float_as_uint(size * __uint_as_float(STEP));
        if (size > LARGEST) bits = SPECIALS == INFINITY_AND_NAN && size == LARGEST + 1 ? 0x7f800000 : 0x7fc00000;
        return __uint_as_float(bits | (x & SIGN ? 0x80000000 : 0));
    }

    // To the nearest, ties to even. What is too large becomes infinite, or else NaN, or else the largest.
    INLINE u8 round(f32 x) {
        const u32 bits = __float_as_uint(x) & 0x7fffffff, sign = __float_as_uint(x) >> 31 ? SIGN : 0;
        u32 size = (bits - ((127 - BIAS) << 23) + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
        if (bits < NORMAL) size = __float2uint_rn(fabsf(x) * __uint_as_float((254u << 23) - STEP));
        if (SPECIALS == NAN_FOR_MINUS_ZERO) return size > LARGEST ? SIGN : size == 0 ? 0 : sign | size;
        if (SPECIALS == NO_SPECIALS) return x != x ? SIGN : sign | min(size, LARGEST);
        if (SPECIALS == INFINITY_AND_NAN && x != x) return sign | (LARGEST + 1) | 1 << (FRACTION - 1);
        return sign | min(size, LARGEST + 1);
    }
};

// A power of two, with no sign and no zero.
struct PowerOfTwo {
    INLINE f32 widen(u32 x) { return __uint_as_float(x == 0xff ? 0x7fc00000 : x == 0 ? 0x400000 : x << 23); }
    INLINE u8 round(f32 x) {
        const u32 bits = __float_as_uint(x);
        return bits == 0 || bits >= 0x7f800000 ? 0xff : bits <= 0x400000 ? 0 : (bits + 0x400000) >> 23;
    }
};

// An inexact result gets an odd last bit, so that rounding it again is like rounding once.
INLINE f32 round_to_odd(f64 x) {
    const f32 y = __double2float_rz(x);
    return y == x || x != x ? y : __uint_as_float(__float_as_uint(y) | 1);
}

#define NARROW_FLOAT(name, ...) \
    typedef u8 name; \
    INLINE f32 from_##name(u8 x) { return __VA_ARGS__::widen(x); } \
    INLINE u8 to_##name(f32 x) { return __VA_ARGS__::round(x); }
NARROW_FLOAT(f4e2m1, NarrowFloat<2, 1, 1, NO_SPECIALS>)
NARROW_FLOAT(f8e3m4, NarrowFloat<3, 4, 3, INFINITY_AND_NAN>)
NARROW_FLOAT(f8e4m3, NarrowFloat<4, 3, 7, NAN_AT_THE_TOP>)
NARROW_FLOAT(f8e4m3ieee, NarrowFloat<4, 3, 7, INFINITY_AND_NAN>)
NARROW_FLOAT(f8e4m3fnuz, NarrowFloat<4, 3, 8, NAN_FOR_MINUS_ZERO>)
NARROW_FLOAT(f8e4m3b11fnuz, NarrowFloat<4, 3, 11, NAN_FOR_MINUS_ZERO>)
NARROW_FLOAT(f8e5m2, NarrowFloat<5, 2, 15, INFINITY_AND_NAN>)
NARROW_FLOAT(f8e5m2fnuz, NarrowFloat<5, 2, 16, NAN_FOR_MINUS_ZERO>)
NARROW_FLOAT(f8e8m0, PowerOfTwo)

#define NARROW_INTEGER(bits) \
    typedef i8 i##bits; \
    typedef u8 u##bits; \
    INLINE i8 to_i##bits(u32 x) { return (i32)(x << (32 - bits)) >> (32 - bits); } \
    INLINE u8 to_u##bits(u32 x) { return x & ((1 << bits) - 1); }
NARROW_INTEGER(2)
NARROW_INTEGER(4)
