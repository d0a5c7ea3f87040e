// The 64-bit types are `long long`, as libcu++ has them under NVRTC.
#ifndef GREENROOM_INTEGERS_H
#define GREENROOM_INTEGERS_H
#define GREENROOM_TYPE(type, name) typedef type name; namespace std { using ::name; }
#define GREENROOM_WIDTH(type, bits) \
    GREENROOM_TYPE(signed type, int##bits##_t) GREENROOM_TYPE(unsigned type, uint##bits##_t)
GREENROOM_WIDTH(char, 8) GREENROOM_WIDTH(short, 16) GREENROOM_WIDTH(int, 32) GREENROOM_WIDTH(long long, 64)
GREENROOM_WIDTH(long long, ptr) GREENROOM_WIDTH(long long, max)
namespace std { using ::size_t; using ::ptrdiff_t; }

#ifndef INT32_MAX
#define INT8_MAX 127
#define INT16_MAX 32767
#define INT32_MAX 2147483647
#define INT64_MAX 9223372036854775807LL
#define INT8_MIN (-INT8_MAX - 1)
#define INT16_MIN (-INT16_MAX - 1)
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define UINT32_MAX 4294967295U
#define UINT64_MAX 18446744073709551615ULL
#define SIZE_MAX UINT64_MAX
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL
#endif

#ifndef INT_MAX
#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SHRT_MAX 32767
#define INT_MAX 2147483647
#define LONG_MAX 9223372036854775807L
#define LLONG_MAX 9223372036854775807LL
#define SCHAR_MIN (-SCHAR_MAX - 1)
#define SHRT_MIN (-SHRT_MAX - 1)
#define INT_MIN (-INT_MAX - 1)
#define LONG_MIN (-LONG_MAX - 1)
#define LLONG_MIN (-LLONG_MAX - 1)
#define UCHAR_MAX 255
#define USHRT_MAX 65535
#define UINT_MAX 4294967295U
#define ULONG_MAX 18446744073709551615UL
#define ULLONG_MAX 18446744073709551615ULL
#endif
#endif
