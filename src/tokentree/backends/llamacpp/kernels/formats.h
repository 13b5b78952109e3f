// How each type of GGUF weights is laid out for the products, in about as many bytes as it has in the file.
//
// A matrix is cut into *panels* of 2 * LANES outputs, and a panel into *blocks* of as many inputs as the file's blocks have.
// A vector holds 4 consecutive inputs for each lane's output. So one broadcast of 4 activations feeds all lanes, and no
// sum ever crosses lanes. A *chunk* is 32 inputs, and a *half* is one vector of a panel's outputs.
#pragma once

#include "simd.h"

namespace tokentree {

constexpr int PANEL = 2 * LANES;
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
            const Ints low = (half ? SIMD(srli_epi16)(nibbles, 4) : nibbles) & SIMD(set1_epi8)(15);
            if constexpr (HIGH_BITS == 0) {
                return low;
            } else {
                const int bit = (2 * quad + half) * HIGH_BITS, left = 4 - bit % 8;
                const Ints plane = load_ints(planes[QUADS + bit / 8]);
                const Ints high = left >= 0 ? SIMD(slli_epi16)(plane, left) : SIMD(srli_epi16)(plane, -left);
                return low | (high & SIMD(set1_epi8)(((1 << HIGH_BITS) - 1) << 4));
            }
        }
    }
};

// What a format tells the tiles of its arithmetic.
//
// With 8-bit activations the weights are unsigned codes, which stand for `code - CENTRE`, and a *group* of products is
// summed by `dot_bytes`. Without VNNI, GROUP / 2 * 127 times the largest weight must therefore stay under 2^15. Weights
// that need all 8 bits would overflow at once, so they and their activations are widened to 16 bits.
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

// Each format below has `pack`, which takes one output's block from the file, `weights` and `scale`.

// Q4_K and Q5_K: weight = step * scale * code - minimum_step * minimum, with a 6-bit scale and minimum for each chunk.
template <int BITS>
struct WithMinimums : Arithmetic<int8_t, 256, BITS == 4 || VNNI ? 32 : 16, 0, true> {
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
    INLINE Ints scale(int chunk, int, int half) const { return load_scales(scales[chunk], half); }
    INLINE Floats finish(Ints sum, const int16_t chunk_sums[8], int half) const {
        Ints offset = Ints{};
        UNROLL for (int pair = 0; pair < 4; pair++) {
            const Ints two = SIMD(cvtepu8_epi16)(load_word_a_lane(minimums[pair][half * LANES]));
            offset = dot_words(offset, two, splat_4_bytes(chunk_sums + 2 * pair));
        }
        const Floats scaled = load_halves(steps + half * LANES) * to_floats(sum);
        return SIMD(fnmadd_ps)(load_halves(minimum_steps + half * LANES), to_floats(offset), scaled);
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
    INLINE Ints scale(int chunk, int group, int half) const { return load_scales(scales[2 * chunk + group], half); }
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
        const Ints integers = SIMD(cvtepi8_epi32)(load_byte_a_lane(scales[chunk] + half * LANES));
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
        const Ints biased = SIMD(cvtepu8_epi32)(load_byte_a_lane(exponents + half * LANES));
        return with_bits(SIMD(slli_epi32)(biased, 23)) * splat(0.5f);
    }
};

}  // namespace tokentree
