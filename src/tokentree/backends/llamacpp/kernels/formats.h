// How each type of GGUF weights is laid out for the products, in about as many bytes as it has in the file.
//
// A matrix is cut into *panels* of 16 outputs, and a panel into *blocks* of as many inputs as the file's blocks have.
// A vector holds 4 consecutive inputs for each of 8 outputs. So one broadcast of 4 activations feeds 8 outputs, and no
// sum ever crosses lanes. A *chunk* is 32 inputs, and a *half* is 8 of a panel's outputs.
#pragma once

#include "simd.h"

namespace tokentree {

constexpr int PANEL = 16;
constexpr int CHUNK = 32;
constexpr int QUADS = CHUNK / 4;

// The quantised weights of one chunk. Below 8 bits, the two halves share the first 8 planes as low and high nibbles,
// and any further bits fill the planes after those.
template <int BITS>
struct Codes {
    static constexpr int HIGH_BITS = BITS - 4;
    uint32_t planes[2 * BITS][LANES];

    // The planes must start as zeros.
    INLINE void set(int output, const uint8_t codes[CHUNK]) {
        const int half = output / LANES, lane = output % LANES;
        UNROLL for (int quad = 0; quad < QUADS; quad++) {
            uint32_t four;
            memcpy(&four, codes + 4 * quad, sizeof four);
            if constexpr (BITS == 8) {
                planes[2 * quad + half][lane] = four;
            } else {
                planes[quad][lane] |= (four & 0x0f0f0f0f) << 4 * half;
                if constexpr (HIGH_BITS > 0) {
                    const int bit = (2 * quad + half) * HIGH_BITS;
                    planes[QUADS + bit / 8][lane] |= (four & 0xf0f0f0f0) >> 4 << bit % 8;
                }
            }
        }
    }

    // Inputs 4 * quad and the next three, a byte each.
    INLINE Ints get(int quad, int half) const {
        if constexpr (BITS == 8) {
            return load_ints(planes[2 * quad + half]);
        } else {
            const Ints nibbles = load_ints(planes[quad]);
            const Ints low = (half ? _mm256_srli_epi16(nibbles, 4) : nibbles) & _mm256_set1_epi8(15);
            if constexpr (HIGH_BITS == 0) {
                return low;
            } else {
                const int bit = (2 * quad + half) * HIGH_BITS, left = 4 - bit % 8;
                const Ints plane = load_ints(planes[QUADS + bit / 8]);
                const Ints high = left >= 0 ? _mm256_slli_epi16(plane, left) : _mm256_srli_epi16(plane, -left);
                return low | (high & _mm256_set1_epi8(((1 << HIGH_BITS) - 1) << 4));
            }
        }
    }
};

// What a format tells the tiles of its arithmetic.
//
// With 8-bit activations the weights are unsigned codes, which stand for `code - CENTRE`, and a *group* of products is
// summed in two 16-bit lanes. GROUP / 2 * 127 times the largest weight must therefore stay under 2^15. Weights that
// need all 8 bits would overflow at once, so they and their activations are widened to 16 bits.
template <class Activation_, int INPUTS_, int GROUP_, int CENTRE_, bool INTEGER_SCALES_>
struct Arithmetic {
    using Activation = Activation_;
    static constexpr int INPUTS = INPUTS_;  // Of a block.
    static constexpr int GROUP = GROUP_;
    static constexpr int CENTRE = CENTRE_;
    // Whether groups have integer scales, so that a whole block is summed as integers and `finish` scales it once.
    static constexpr bool INTEGER_SCALES = INTEGER_SCALES_;
};

INLINE uint16_t read_16_bits(const uint8_t *from) { return from[0] | from[1] << 8; }

// The file's usual chunk of 4-bit codes: 16 low nibbles, then the 16 high ones.
INLINE void read_nibbles(const uint8_t *from, uint8_t codes[CHUNK]) {
    for (int at = 0; at < CHUNK / 2; at++) {
        codes[at] = from[at] & 15;
        codes[at + CHUNK / 2] = from[at] >> 4;
    }
}

INLINE Ints look_up(__m128i table, Ints codes) { return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), codes); }

// Each of a half's 8 scales, in both 16-bit lanes of its output. `byte` is 0 for their low bytes, or 1 for the high.
INLINE Ints spread_scales(const void *scales, int half, int byte) {
    const Ints outputs = _mm256_setr_epi32(0, 0x10001, 0x20002, 0x30003, 0x40004, 0x50005, 0x60006, 0x70007);
    const Ints indices = _mm256_add_epi16(outputs, _mm256_set1_epi16(half * LANES));
    const Ints cleared = _mm256_set1_epi16(byte ? 0x00ff : -0x100);
    return look_up(load_16_bytes(scales), (byte ? _mm256_slli_epi16(indices, 8) : indices) | cleared);
}

// Each format below has `pack`, which takes one output's block from the file, `weights` and `scale`.

// Q4_K and Q5_K: weight = step * scale * code - minimum_step * minimum, with a 6-bit scale and minimum for each chunk.
template <int BITS>
struct WithMinimums : Arithmetic<int8_t, 256, BITS == 4 ? 32 : 16, 0, true> {
    Codes<BITS> codes[8];
    uint8_t scales[8][PANEL];
    uint8_t minimums[4][PANEL][2];  // Those of two chunks lie side by side, for one multiply-add.
    uint16_t steps[PANEL], minimum_steps[PANEL];

    void pack(int output, const uint8_t *file) {
        const uint8_t *sixes = file + 4, *fifth_bits = file + 16, *nibbles = file + (BITS == 5 ? 48 : 16);
        steps[output] = read_16_bits(file);
        minimum_steps[output] = read_16_bits(file + 2);
        for (int chunk = 0; chunk < 4; chunk++) {
            // The last four chunks keep their top two bits above the first four's six.
            const int scale = sixes[chunk], minimum = sixes[4 + chunk], later = sixes[8 + chunk];
            scales[chunk][output] = scale & 63;
            scales[4 + chunk][output] = (later & 15) | scale >> 6 << 4;
            minimums[chunk / 2][output][chunk % 2] = minimum & 63;
            minimums[2 + chunk / 2][output][chunk % 2] = later >> 4 | minimum >> 6 << 4;
        }
        UNROLL for (int chunk = 0; chunk < 8; chunk++) {
            uint8_t row[CHUNK];
            for (int at = 0; at < CHUNK; at++) {
                row[at] = nibbles[chunk / 2 * CHUNK + at] >> chunk % 2 * 4 & 15;
                if (BITS == 5) row[at] |= (fifth_bits[at] >> chunk & 1) << 4;
            }
            codes[chunk].set(output, row);
        }
    }
    INLINE Ints weights(int chunk, int quad, int half) const { return codes[chunk].get(quad, half); }
    INLINE Ints scale(int chunk, int, int half) const { return spread_scales(scales[chunk], half, 0); }
    INLINE Floats finish(Ints sum, const int16_t chunk_sums[8], int half) const {
        Ints offset = _mm256_setzero_si256();
        UNROLL for (int pair = 0; pair < 4; pair++) {
            const Ints two = _mm256_cvtepu8_epi16(load_16_bytes(minimums[pair][half * LANES]));
            offset = _mm256_add_epi32(offset, _mm256_madd_epi16(two, splat_4_bytes(chunk_sums + 2 * pair)));
        }
        const Floats scaled = load_halves(steps + half * LANES) * to_floats(sum);
        return _mm256_fnmadd_ps(load_halves(minimum_steps + half * LANES), to_floats(offset), scaled);
    }
};
using Q4_K = WithMinimums<4>;
using Q5_K = WithMinimums<5>;

// weight = step * scale * (code - 32), with a signed 8-bit scale for every 16 inputs.
struct Q6_K : Arithmetic<int8_t, 256, 16, 32, true> {
    Codes<6> codes[8];
    int8_t scales[16][PANEL];
    uint16_t steps[PANEL];

    void pack(int output, const uint8_t *file) {
        for (int group = 0; group < 16; group++) scales[group][output] = file[192 + group];
        steps[output] = read_16_bits(file + 208);
        UNROLL for (int chunk = 0; chunk < 8; chunk++) {
            const int quarter = chunk % 4;
            const uint8_t *nibbles = file + chunk / 4 * 64 + quarter % 2 * CHUNK, *tops = file + 128 + chunk / 4 * CHUNK;
            uint8_t row[CHUNK];
            for (int at = 0; at < CHUNK; at++) {
                row[at] = (nibbles[at] >> quarter / 2 * 4 & 15) | (tops[at] >> 2 * quarter & 3) << 4;
            }
            codes[chunk].set(output, row);
        }
    }
    INLINE Ints weights(int chunk, int quad, int half) const { return codes[chunk].get(quad, half); }
    INLINE Ints scale(int chunk, int group, int half) const {
        return _mm256_srai_epi16(spread_scales(scales[2 * chunk + group], half, 1), 8);
    }
    INLINE Floats finish(Ints sum, const int16_t *, int half) const {
        return load_halves(steps + half * LANES) * to_floats(sum);
    }
};

// A block of one chunk with a float16 step. weight = step * (code - CENTRE).
template <int BITS, class Activation, int CENTRE>
struct WithStep : Arithmetic<Activation, 32, 32, CENTRE, false> {
    Codes<BITS> codes;
    uint16_t steps[PANEL];

    void pack(int output, const uint8_t *file) {
        steps[output] = read_16_bits(file);
        if constexpr (BITS == 8) return codes.set(output, file + 2);
        uint8_t row[CHUNK];
        read_nibbles(file + (BITS == 5 ? 6 : 2), row);
        for (int at = 0; BITS == 5 && at < CHUNK; at++) row[at] |= (file[2 + at / 8] >> at % 8 & 1) << 4;
        codes.set(output, row);
    }
    INLINE Ints weights(int, int quad, int half) const { return codes.get(quad, half); }
    INLINE Floats scale(int, int, int half) const { return load_halves(steps + half * LANES); }
};
using Q4_0 = WithStep<4, int8_t, 8>;
using Q5_0 = WithStep<5, int8_t, 16>;  // What a Q4_K_M file has in rows that are no multiple of 256.
using Q8_0 = WithStep<8, int16_t, 0>;

// The 16 unevenly spaced levels that the codes of IQ4_NL and IQ4_XS stand for.
INLINE Ints uneven_levels(Ints codes) {
    return look_up(_mm_setr_epi8(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113), codes);
}

struct IQ4_NL : WithStep<4, int16_t, 0> {
    INLINE Ints weights(int, int quad, int half) const { return uneven_levels(codes.get(quad, half)); }
};

// weight = step * scale * level, with a signed 6-bit scale for each chunk.
struct IQ4_XS : Arithmetic<int16_t, 256, 32, 0, false> {
    Codes<4> codes[8];
    int8_t scales[8][PANEL];
    uint16_t steps[PANEL];

    void pack(int output, const uint8_t *file) {
        steps[output] = read_16_bits(file);
        for (int chunk = 0; chunk < 8; chunk++) {
            const int low = file[4 + chunk / 2] >> chunk % 2 * 4 & 15, high = read_16_bits(file + 2) >> 2 * chunk & 3;
            scales[chunk][output] = (high << 4 | low) - 32;
            uint8_t row[CHUNK];
            read_nibbles(file + 8 + chunk * CHUNK / 2, row);
            codes[chunk].set(output, row);
        }
    }
    INLINE Ints weights(int chunk, int quad, int half) const { return uneven_levels(codes[chunk].get(quad, half)); }
    INLINE Floats scale(int chunk, int, int half) const {
        const Ints integers = _mm256_cvtepi8_epi32(load_8_bytes(scales[chunk] + half * LANES));
        return load_halves(steps + half * LANES) * to_floats(integers);
    }
};

// weight = 2^(exponent - 127) * a 4-bit float. Twice that float is an integer from -12 to 12.
struct MXFP4 : Arithmetic<int8_t, 32, 32, 12, false> {
    Codes<4> codes;
    uint8_t exponents[PANEL];

    void pack(int output, const uint8_t *file) {
        exponents[output] = file[0];
        uint8_t row[CHUNK];
        read_nibbles(file + 1, row);
        codes.set(output, row);
    }
    INLINE Ints weights(int, int quad, int half) const {
        return look_up(_mm_setr_epi8(12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0), codes.get(quad, half));
    }
    INLINE Floats scale(int, int, int half) const {
        const Ints biased = _mm256_cvtepu8_epi32(load_8_bytes(exponents + half * LANES));
        return _mm256_castsi256_ps(_mm256_slli_epi32(biased, 23)) * splat(0.5f);
    }
};

}  // namespace tokentree
