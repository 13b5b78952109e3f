// The vocabulary of the kernels, for AVX2 and for AVX-512 with VNNI. All that differs between the two is here.
// Arithmetic on floats and bitwise operations use the compiler's operators.
#pragma once

// GCC 12 warns of the registers that its own AVX-512 header leaves undefined on purpose.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
// A loop that indexes an array of registers must be unrolled, or the array goes to memory.
#define UNROLL _Pragma("GCC unroll 16")
#define NO_UNROLL _Pragma("GCC unroll 1")

namespace tokentree {

constexpr int CACHE_LINE = 64;

INLINE __m128i load_16_bytes(const void *from) { return _mm_loadu_si128(static_cast<const __m128i *>(from)); }
INLINE __m256i load_32_bytes(const void *from) { return _mm256_loadu_si256(static_cast<const __m256i *>(from)); }
INLINE void store_32_bytes(void *to, __m256i value) { _mm256_storeu_si256(static_cast<__m256i *>(to), value); }

// Lanes are 32 bits wide. The `dot` functions add to each the products of its 4 bytes, or of its 2 words.
#ifdef __AVX512VNNI__

#define SIMD(name) _mm512_##name
using Ints = __m512i;
using Floats = __m512;
constexpr bool VNNI = true;

INLINE Ints dot_bytes(Ints sum, Ints unsigned_bytes, Ints bytes) { return _mm512_dpbusd_epi32(sum, unsigned_bytes, bytes); }
INLINE Ints dot_words(Ints sum, Ints a, Ints b) { return _mm512_dpwssd_epi32(sum, a, b); }
INLINE Ints byte_total(Ints sum) { return sum; }
INLINE Ints byte_total_times(Ints sum, Ints scales) { return _mm512_mullo_epi32(sum, scales); }
INLINE Ints look_up(__m128i table, Ints codes) { return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(table), codes); }
INLINE __m128i load_byte_a_lane(const void *from) { return load_16_bytes(from); }
INLINE __m256i load_word_a_lane(const void *from) { return load_32_bytes(from); }
INLINE float largest(Floats value) { return _mm512_reduce_max_ps(value); }

// The scales of one half of a row of 2 * LANES, for `byte_total_times`.
INLINE Ints load_scales(const uint8_t *row, int half) { return _mm512_cvtepu8_epi32(load_16_bytes(row + 16 * half)); }
INLINE Ints load_scales(const int8_t *row, int half) { return _mm512_cvtepi8_epi32(load_16_bytes(row + 16 * half)); }

// The second step of `add_lanes`: lane i of each 128 bits of `fours[k]` is a share of sum 4 * k + i.
INLINE Floats add_fours(const Floats fours[4]) {
    const auto pairs = [](Floats a, Floats b) { return _mm512_shuffle_f32x4(a, b, 0x88) + _mm512_shuffle_f32x4(a, b, 0xdd); };
    return pairs(pairs(fours[0], fours[1]), pairs(fours[2], fours[3]));
}

#else

#define SIMD(name) _mm256_##name
using Ints = __m256i;
using Floats = __m256;
constexpr bool VNNI = false;

// Without VNNI a lane keeps two sums of 16 bits, which the `byte_total` functions add up.
INLINE Ints dot_bytes(Ints sum, Ints unsigned_bytes, Ints bytes) { return _mm256_add_epi16(sum, _mm256_maddubs_epi16(unsigned_bytes, bytes)); }
INLINE Ints dot_words(Ints sum, Ints a, Ints b) { return _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)); }
INLINE Ints byte_total(Ints sum) { return _mm256_madd_epi16(sum, _mm256_set1_epi16(1)); }
INLINE Ints byte_total_times(Ints sum, Ints scales) { return _mm256_madd_epi16(sum, scales); }
INLINE Ints look_up(__m128i table, Ints codes) { return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), codes); }
INLINE __m128i load_byte_a_lane(const void *from) { return _mm_loadl_epi64(static_cast<const __m128i *>(from)); }
INLINE __m128i load_word_a_lane(const void *from) { return load_16_bytes(from); }

INLINE float largest(Floats value) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

// Each of a half's 8 scales, in both words of its lane. `byte` is 0 for their low bytes, or 1 for the high.
INLINE Ints spread_scales(const void *row, int half, int byte) {
    const Ints outputs = _mm256_setr_epi32(0, 0x10001, 0x20002, 0x30003, 0x40004, 0x50005, 0x60006, 0x70007);
    const Ints indices = _mm256_add_epi16(outputs, _mm256_set1_epi16(half * 8));
    const Ints cleared = _mm256_set1_epi16(byte ? 0x00ff : -0x100);
    return look_up(load_16_bytes(row), (byte ? _mm256_slli_epi16(indices, 8) : indices) | cleared);
}
INLINE Ints load_scales(const uint8_t *row, int half) { return spread_scales(row, half, 0); }
INLINE Ints load_scales(const int8_t *row, int half) { return _mm256_srai_epi16(spread_scales(row, half, 1), 8); }

INLINE Floats add_fours(const Floats fours[2]) {
    return _mm256_blend_ps(fours[0], fours[1], 0xf0) + _mm256_permute2f128_ps(fours[0], fours[1], 0x21);
}

#endif

constexpr int LANES = sizeof(Floats) / sizeof(float);

INLINE Ints load_ints(const void *from) {
    Ints value;
    memcpy(&value, from, sizeof value);
    return value;
}
INLINE Floats load_halves(const void *from) { return SIMD(cvtph_ps)(load_word_a_lane(from)); }
INLINE Floats splat(float value) { return SIMD(set1_ps)(value); }
INLINE Floats to_floats(Ints value) { return SIMD(cvtepi32_ps)(value); }
INLINE Ints bits_of(Floats value) { return reinterpret_cast<Ints>(value); }
INLINE Floats with_bits(Ints value) { return reinterpret_cast<Floats>(value); }

// The same four bytes in every lane.
INLINE Ints splat_4_bytes(const void *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return SIMD(set1_epi32)(bytes);
}

// Lane i is the sum of the lanes of `parts[i]`. Each is added up in the same order.
INLINE Floats add_lanes(const Floats parts[LANES]) {
    const auto pairs = [](Floats a, Floats b) { return SIMD(shuffle_ps)(a, b, 0x88) + SIMD(shuffle_ps)(a, b, 0xdd); };
    Floats fours[LANES / 4];
    UNROLL for (int at = 0; at < LANES; at += 4) {
        fours[at / 4] = pairs(pairs(parts[at], parts[at + 1]), pairs(parts[at + 2], parts[at + 3]));
    }
    return add_fours(fours);
}

// Makes the compiler have a value in a register here. It would otherwise load it anew for each use, or regroup a chain
// of integer additions into a tree whose terms do not fit in the registers.
template <class Vector>
INLINE void settle(Vector &value) {
    asm("" : "+v"(value));
}

INLINE void prefetch(const void *from, int bytes) {
    UNROLL for (int at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(static_cast<const char *>(from) + at);
}

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace tokentree
