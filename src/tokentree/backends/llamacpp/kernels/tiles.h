// The inner loops of a product: one panel of weights times some tokens.
//
// Within a chunk or a block the sums are integers, and so exact. The floats that they become are added in the order of
// the inputs. So an output's bits do not depend on how the tokens are cut into tiles.
#pragma once

#include <algorithm>

#include "activations.h"

namespace tokentree {

constexpr int TILE = 6;          // Tokens. Their 12 sums, 2 vectors of weights and 2 temporaries fill AVX2's registers.
constexpr int UNPACK_FROM = 13;  // Tokens. Unpacking into memory pays once three tiles share it.

template <class Format>
constexpr bool WIDENED = sizeof(typename Format::Activation) == 2;
// A *term* is one multiply-add for each output, on 4 bytes of a token's activations.
template <class Format>
constexpr int TERMS = WIDENED<Format> ? 2 * QUADS : QUADS;  // In a chunk.

// A stretch of a panel, read where it lies.
template <class Format>
struct Packed {
    static constexpr int CHUNKS_A_BLOCK = Format::INPUTS / CHUNK;
    const Format *blocks;

    INLINE Ints weights(unsigned chunk, int term, int half) const {
        const Format &block = blocks[CHUNKS_A_BLOCK == CHUNKS ? 0 : chunk];
        if constexpr (!WIDENED<Format>) return block.weights(chunk, term, half);
        const Ints bytes = block.weights(chunk, term / 2, half);  // The even bytes make one term, and the odd the next.
        return SIMD(srai_epi16)(term % 2 ? bytes : SIMD(slli_epi16)(bytes, 8), 8);
    }
    INLINE auto scale(unsigned chunk, int group, int half) const {
        return blocks[CHUNKS_A_BLOCK == CHUNKS ? 0 : chunk].scale(chunk, group, half);
    }
};

// The same stretch, unpacked once for many tiles. It takes 5 to 33 KB, and stays in the first-level cache.
template <class Format>
struct Unpacked {
    using Scale = decltype(Packed<Format>().scale(0, 0, 0));
    const Format *blocks;
    Ints terms[CHUNKS][TERMS<Format>][2];
    Scale scales[CHUNKS][Activations<Format>::GROUPS][2];

    Unpacked(Packed<Format> packed, int chunks) : blocks(packed.blocks) {
        NO_UNROLL for (int chunk = 0; chunk < chunks; chunk++) {
            UNROLL for (int term = 0; term < TERMS<Format>; term++) {
                UNROLL for (int half = 0; half < 2; half++) terms[chunk][term][half] = packed.weights(chunk, term, half);
            }
            UNROLL for (int group = 0; group < Activations<Format>::GROUPS; group++) {
                UNROLL for (int half = 0; half < 2; half++) scales[chunk][group][half] = packed.scale(chunk, group, half);
            }
        }
    }
    INLINE Ints weights(int chunk, int term, int half) const { return terms[chunk][term][half]; }
    INLINE Scale scale(int chunk, int group, int half) const { return scales[chunk][group][half]; }
};

// The integer sums of one group.
template <int TOKENS, class Format, class Stretch>
INLINE void sum_group(const Stretch &stretch, const Activations<Format> *tokens, int chunk, int group,
                      Ints sums[TOKENS][2]) {
    constexpr int COUNT = TERMS<Format> / Activations<Format>::GROUPS;
    UNROLL for (int token = 0; token < TOKENS; token++) {
        const Ints start = Format::CENTRE ? splat_4_bytes(&tokens[token].starts[chunk][group]) : Ints{};
        sums[token][0] = sums[token][1] = start;
    }
    UNROLL for (int term = group * COUNT; term < (group + 1) * COUNT; term++) {
        const Ints weights[2] = {stretch.weights(chunk, term, 0), stretch.weights(chunk, term, 1)};
        UNROLL for (int token = 0; token < TOKENS; token++) {
            const Ints values = splat_4_bytes(reinterpret_cast<const char *>(tokens[token].values[chunk]) + 4 * term);
            UNROLL for (int half = 0; half < 2; half++) {
                Ints &sum = sums[token][half];
                sum = WIDENED<Format> ? dot_words(sum, weights[half], values) : dot_bytes(sum, weights[half], values);
                settle(sum);
            }
        }
    }
}

// Adds a stretch's share to the outputs of TOKENS tokens, and prefetches a stretch's bytes from `ahead` on.
template <int TOKENS, class Format, class Stretch>
__attribute__((noinline)) void tile(const Stretch &stretch, int chunks, const Activations<Format> *tokens,
                                    Floats (*__restrict outputs)[2], const char *ahead) {
    constexpr int CHUNK_BYTES = sizeof(Format) * CHUNK / Format::INPUTS;
    Ints block_sums[TOKENS][2];
    UNROLL for (int token = 0; token < TOKENS; token++) block_sums[token][0] = block_sums[token][1] = Ints{};
    NO_UNROLL for (int chunk = 0; chunk < chunks; chunk++) {
        if (ahead) prefetch(ahead + chunk * CHUNK_BYTES, CHUNK_BYTES);
        UNROLL for (int group = 0; group < Activations<Format>::GROUPS; group++) {
            Ints sums[TOKENS][2];
            sum_group<TOKENS>(stretch, tokens, chunk, group, sums);
            UNROLL for (int half = 0; half < 2; half++) {
                const auto scale = stretch.scale(chunk, group, half);
                UNROLL for (int token = 0; token < TOKENS; token++) {
                    Ints sum = sums[token][half];
                    if constexpr (Format::INTEGER_SCALES) {
                        block_sums[token][half] = SIMD(add_epi32)(block_sums[token][half], byte_total_times(sum, scale));
                    } else {
                        if (!WIDENED<Format>) sum = byte_total(sum);
                        const Floats step = scale * tokens[token].steps[chunk];
                        outputs[token][half] = SIMD(fmadd_ps)(to_floats(sum), step, outputs[token][half]);
                    }
                }
            }
        }
    }
    if constexpr (Format::INTEGER_SCALES) {
        UNROLL for (int half = 0; half < 2; half++) {
            UNROLL for (int token = 0; token < TOKENS; token++) {
                const Floats sum = stretch.blocks->finish(block_sums[token][half], tokens[token].chunk_sums, half);
                outputs[token][half] = SIMD(fmadd_ps)(sum, splat(tokens[token].steps[0]), outputs[token][half]);
            }
        }
    }
}

// Covers `count` tokens with tiles of TOKENS, and then of one fewer, so that no tile is much narrower than the rest.
template <int TOKENS, int FEWEST, class Format, class Stretch>
INLINE void cover(const Stretch &stretch, int chunks, const Activations<Format> *tokens, int count, int tiles,
                  Floats (*outputs)[2], const char *ahead) {
    for (; tiles && count > tiles * (TOKENS - 1); count -= TOKENS, tiles--) {
        tile<TOKENS>(stretch, chunks, tokens, outputs, ahead);
        tokens += TOKENS;
        outputs += TOKENS;
        ahead = nullptr;
    }
    if constexpr (TOKENS > FEWEST) cover<TOKENS - 1, FEWEST>(stretch, chunks, tokens, count, tiles, outputs, ahead);
}

// `tokens` has the first stretch of all `count` tokens, then the second, and so on. `outputs` must start as zeros.
template <class Format>
void multiply_panel(const Format *panel, int inputs, const Activations<Format> *tokens, int count, Floats (*outputs)[2]) {
    const int tiles = divide_up(count, TILE);
    for (int start = 0; start < inputs; start += STRETCH, tokens += count) {
        const Packed<Format> packed{panel + start / Format::INPUTS};
        const int chunks = std::min(inputs - start, STRETCH) / CHUNK;
        const char *ahead = reinterpret_cast<const char *>(packed.blocks + STRETCH / Format::INPUTS);
        if (count < UNPACK_FROM) {
            cover<TILE, 1>(packed, chunks, tokens, count, tiles, outputs, ahead);
        } else {
            constexpr int FEWEST = UNPACK_FROM / divide_up(UNPACK_FROM, TILE);
            cover<TILE, FEWEST>(Unpacked<Format>(packed, chunks), chunks, tokens, count, tiles, outputs, ahead);
        }
    }
}

}  // namespace tokentree
