// A token's activations as integers. They depend on that token alone.
#pragma once

#include <limits>

#include "formats.h"

namespace tokentree {

// The products work through a row a *stretch* at a time. The last one may have fewer chunks.
constexpr int STRETCH = 256;
constexpr int CHUNKS = STRETCH / CHUNK;

// One stretch, with the sums that `Format` needs of it.
template <class Format>
struct Activations {
    using Value = typename Format::Activation;
    static constexpr int GROUPS = CHUNK / Format::GROUP;  // In a chunk.
    // Integer scales add up a whole block before anything is a float, so all of its activations share a step.
    static constexpr int CHUNKS_A_STEP = Format::INTEGER_SCALES ? CHUNKS : 1;

    Value values[CHUNKS][CHUNK];  // At 16 bits, each four are in the order 0, 2, 1, 3, as the weights widen.
    float steps[CHUNKS / CHUNKS_A_STEP];
    union {
        int16_t chunk_sums[CHUNKS];  // For the weights' minimums.
        // What a group's sum starts from, as a lane of `dot_bytes`: -CENTRE times the activations that go into it.
        int32_t starts[Format::CENTRE ? CHUNKS : 1][GROUPS];
    };

    void quantise(const float *floats, int chunks) {
        constexpr float MOST = std::numeric_limits<Value>::max();
        for (int first = 0; first < chunks; first += CHUNKS_A_STEP) {
            __m256i top = _mm256_setzero_si256();  // Compared as integers, a NaN is largest, and so reaches the result.
            for (int at = 0; at < CHUNKS_A_STEP * CHUNK; at += 8) {
                top = _mm256_max_epi32(top, load_32_bytes(floats + first * CHUNK + at) & _mm256_set1_epi32(0x7fffffff));
            }
            const float step = steps[first / CHUNKS_A_STEP] = largest_bits(top) / MOST;
            const float inverse = step >= std::numeric_limits<float>::min() ? 1 / step : 0;
            for (int chunk = first; chunk < first + CHUNKS_A_STEP; chunk++) round(chunk, floats + chunk * CHUNK, inverse);
        }
    }

private:
    static INLINE float largest_bits(__m256i bits) {
        __m128i top = _mm_max_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
        top = _mm_max_epi32(top, _mm_srli_si128(top, 8));
        return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(top, _mm_srli_si128(top, 4))));
    }

    INLINE void round(int chunk, const float *floats, float inverse) {
        __m256i words[2];
        UNROLL for (int at = 0; at < 2; at++) {
            const __m256 low = _mm256_loadu_ps(floats + 16 * at), high = _mm256_loadu_ps(floats + 16 * at + 8);
            words[at] = _mm256_packs_epi32(_mm256_cvtps_epi32(low * inverse), _mm256_cvtps_epi32(high * inverse));
        }
        // Packing works within each 128 bits, and the permutations put that right.
        if constexpr (sizeof(Value) == 2) {
            UNROLL for (int at = 0; at < 2; at++) {
                const __m256i ordered = _mm256_permute4x64_epi64(words[at], 0xd8);
                store_32_bytes(values[chunk] + 16 * at, _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(ordered, 0xd8), 0xd8));
            }
        } else {
            const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(words[0], words[1]), order);
            store_32_bytes(values[chunk], bytes);
            add_up(chunk, bytes);
        }
    }

    INLINE void add_up(int chunk, __m256i bytes) {
        // As a tile would sum them against weights of 1: two sums for the first 16 inputs, and two for the last.
        __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
        sums = _mm256_add_epi16(sums, _mm256_bsrli_epi128(sums, 8));
        sums = _mm256_add_epi16(sums, _mm256_bsrli_epi128(sums, 4));
        __m128i groups[2] = {_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)};
        if (!Format::CENTRE || GROUPS == 1) groups[0] = _mm_add_epi16(groups[0], groups[1]);
        if constexpr (Format::CENTRE == 0) {
            chunk_sums[chunk] = _mm_extract_epi16(groups[0], 0) + _mm_extract_epi16(groups[0], 1);
        } else {
            UNROLL for (int group = 0; group < GROUPS; group++) {
                const __m128i two = groups[group], factor = _mm_set1_epi16(-Format::CENTRE);
                starts[chunk][group] = _mm_cvtsi128_si32(VNNI ? _mm_madd_epi16(two, factor) : _mm_mullo_epi16(two, factor));
            }
        }
    }
};

}  // namespace tokentree
