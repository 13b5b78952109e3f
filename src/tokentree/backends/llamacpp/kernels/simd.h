// The AVX2 vocabulary of the kernels. Arithmetic on floats and bitwise operations use the compiler's operators.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
// A loop that indexes an array of registers must be unrolled, or the array goes to memory.
#define UNROLL _Pragma("GCC unroll 16")
#define NO_UNROLL _Pragma("GCC unroll 1")

namespace tokentree {

using Ints = __m256i;
using Floats = __m256;
constexpr int LANES = 8;
constexpr int CACHE_LINE = 64;

INLINE Ints load_ints(const void *from) { return _mm256_loadu_si256(static_cast<const Ints *>(from)); }
INLINE void store_ints(void *to, Ints value) { _mm256_storeu_si256(static_cast<Ints *>(to), value); }
INLINE __m128i load_16_bytes(const void *from) { return _mm_loadu_si128(static_cast<const __m128i *>(from)); }
INLINE __m128i load_8_bytes(const void *from) { return _mm_loadl_epi64(static_cast<const __m128i *>(from)); }
INLINE Floats load_halves(const void *from) { return _mm256_cvtph_ps(load_16_bytes(from)); }
INLINE Floats splat(float value) { return _mm256_set1_ps(value); }
INLINE Floats to_floats(Ints value) { return _mm256_cvtepi32_ps(value); }
INLINE Floats absolute(Floats value) { return _mm256_andnot_ps(splat(-0.0f), value); }

// The same four bytes in every lane.
INLINE Ints splat_4_bytes(const void *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return _mm256_set1_epi32(bytes);
}

INLINE float largest(Floats value) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

// Makes the compiler have a value in a register here. It would otherwise load it anew for each use, or regroup a chain
// of integer additions into a tree whose terms do not fit in the registers.
template <class Vector>
INLINE void settle(Vector &value) {
    asm("" : "+x"(value));
}

INLINE void prefetch(const void *from, int bytes) {
    UNROLL for (int at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(static_cast<const char *>(from) + at);
}

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace tokentree
