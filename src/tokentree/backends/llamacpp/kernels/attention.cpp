// Attention over llama.cpp's float16 cache, whose result does not depend on the order of the cells.
//
// A token's cells lie wherever the cache had room, so no sum over them may depend on their order:
//   1. Each score is a dot product of its own, and their maximum is exact.
//   2. The softmax's denominator is summed in integers.
//   3. The weighted values are summed in fixed point, yet by ordinary fused multiply-adds. The weights are scaled so
//      that any partial sum stays within (-1, 1), and the sum starts at 3. All floats from 2 to 4 are 2^-22 apart, so
//      each term is rounded to that grid whatever came before it. Only a tie would be rounded by the sum so far. But
//      each weight's last bit is set, which leaves a term under 1 with a bit below 2^-23: it is never a tie.
#include <cmath>

#include "kernels.h"
#include "work.h"

namespace tokentree {
namespace {

constexpr int RUN = 32;  // Cells that are converted to float32, and skipped if masked, together.
constexpr int CHANNELS = 16;   // A head's size is a multiple of this.
constexpr int QUAD = 4;        // Queries that the inner loops take together.
constexpr int MOST_ROWS = 64;  // Queries that share one reading of the cells.
constexpr int AHEAD = 16;      // Cells, for prefetching.
constexpr float ORIGIN = 3, LARGEST_SUM = 0.9f;
constexpr float UNIT = 1 << 30;  // A weight of 1, in the denominator's integers.

// e^x for x <= 0, to about 3e-6 of itself. Below -30, which is far under the grid of the sums, it is 0.
INLINE Floats exponential(Floats x) {
    const Floats power = x * float(M_LOG2E);
    const Ints whole = SIMD(cvtps_epi32)(power);
    const Floats rest = SIMD(fnmadd_ps)(to_floats(whole), splat(float(M_LN2)), x);  // Within ln(2) / 2 of 0.
    Floats series = splat(1.0f / 120);
    UNROLL for (const float factor : {1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) series = SIMD(fmadd_ps)(series, rest, splat(factor));
    const Floats two_to_whole = with_bits(SIMD(slli_epi32)(SIMD(add_epi32)(whole, SIMD(set1_epi32)(127)), 23));
    return x < -30.0f ? Floats{} : series * two_to_whole;
}

INLINE Floats hyperbolic_tangent(Floats x) {
    const Ints sign = bits_of(x) & bits_of(splat(-0.0f));
    const Floats decay = exponential(with_bits(bits_of(x) ^ sign) * -2.0f);
    return with_bits(bits_of((1.0f - decay) / (1.0f + decay)) | sign);
}

// The scores of a quad of queries against a run of keys.
void score_run(const float *queries, const float *keys, int size, float (*scores)[RUN]) {
    constexpr int KEYS = LANES / QUAD;
    for (int cell = 0; cell < RUN; cell += KEYS, keys += KEYS * size) {
        Floats sums[LANES];
        UNROLL for (Floats &sum : sums) sum = Floats{};
        for (int at = 0; at < size; at += LANES) {
            Floats own[KEYS];
            UNROLL for (int key = 0; key < KEYS; key++) own[key] = SIMD(load_ps)(keys + key * size + at);
            UNROLL for (int row = 0; row < QUAD; row++) {
                Floats query = SIMD(load_ps)(queries + at * QUAD + row * LANES);
                settle(query);
                UNROLL for (int key = 0; key < KEYS; key++) sums[KEYS * row + key] = SIMD(fmadd_ps)(query, own[key], sums[KEYS * row + key]);
            }
        }
        alignas(Floats) float totals[QUAD][KEYS];
        SIMD(store_ps)(totals[0], add_lanes(sums));
        UNROLL for (int row = 0; row < QUAD; row++) memcpy(scores[row] + cell, totals[row], sizeof totals[row]);
    }
}

// Adds a run of weighted values to VECTORS * LANES channels of a quad's sums.
template <int VECTORS>
INLINE void weigh_channels(const float (*weights)[RUN], const float *values, int size, float *sums) {
    Floats own[QUAD][VECTORS];
    UNROLL for (int row = 0; row < QUAD; row++) {
        UNROLL for (int at = 0; at < VECTORS; at++) own[row][at] = SIMD(load_ps)(sums + row * size + at * LANES);
    }
    for (int cell = 0; cell < RUN; cell++, values += size) {
        Floats value[VECTORS];
        UNROLL for (int at = 0; at < VECTORS; at++) value[at] = SIMD(load_ps)(values + at * LANES);
        UNROLL for (int row = 0; row < QUAD; row++) {
            const Floats weight = splat(weights[row][cell]);
            UNROLL for (int at = 0; at < VECTORS; at++) own[row][at] = SIMD(fmadd_ps)(weight, value[at], own[row][at]);
        }
    }
    UNROLL for (int row = 0; row < QUAD; row++) {
        UNROLL for (int at = 0; at < VECTORS; at++) SIMD(store_ps)(sums + row * size + at * LANES, own[row][at]);
    }
}

void weigh_run(const float (*weights)[RUN], const float *values, int size, float *sums) {
    constexpr int MOST = VNNI ? 4 : 3, STEP = MOST * LANES;  // What the registers hold.
    int at = 0;
    for (; size - at > STEP + LANES || size - at == STEP; at += STEP) weigh_channels<MOST>(weights, values + at, size, sums + at);
    for (; size - at > LANES; at += 2 * LANES) weigh_channels<2>(weights, values + at, size, sums + at);
    if (at < size) weigh_channels<1>(weights, values + at, size, sums + at);
}

// One FLASH_ATTN_EXT. A *slice* of its tokens has a list of cells, and the mask has a column for each in the list.
struct Operation {
    const ggml_tensor *result, *queries, *keys, *values, *mask, *sinks, *cell_lists;
    int key_size, value_size, runs;
    int sharing;  // How many heads of queries share a head of keys.
    float scale, alibi, cap;

    explicit Operation(const ggml_tensor *op)
        : result(op), queries(op->src[0]), keys(op->src[1]), values(op->src[2]), mask(op->src[3]), sinks(op->src[4]),
          cell_lists(op->src[5]), key_size(keys->ne[0]), value_size(values->ne[0]), runs(mask->ne[0] / RUN),
          sharing(queries->ne[2] / keys->ne[2]) {
        float settings[3];
        memcpy(settings, op->op_params, sizeof settings);
        scale = settings[0], alibi = settings[1], cap = settings[2];
    }

    // What a head multiplies the mask by. Under ALiBi the mask holds distances, and the slopes are a geometric series
    // for the first 2^n heads, with the other heads' between its terms.
    float slope(int head) const {
        if (alibi <= 0) return 1;
        const int first = 1 << std::ilogb(double(queries->ne[2]));
        return std::exp2(-alibi / first * (head < first ? head + 1 : head - first + 0.5f));
    }
};

// One query of one head.
struct Row {
    Floats top;            // The largest score so far, in each lane.
    Floats largest_value;  // The same for the magnitudes of the values that it sees.
    const uint16_t *mask;
    int token, head;
    float slope, factor, divisor;
};

// Attention for up to MOST_ROWS queries that share a head of keys, in one thread's memory.
class Group {
public:
    Group(Scratch &scratch, const Operation &op, int most_rows)
        : op(op), rows(scratch.take<Row>(most_rows)), queries(scratch.take<float>(most_rows * op.key_size)),
          sums(scratch.take<float>(most_rows * op.value_size)),
          converted(scratch.take<float>(RUN * std::max(op.key_size, op.value_size))),
          scores(scratch.take<float[RUN]>(size_t(op.runs) * most_rows)), seen(scratch.take<uint16_t>(op.runs)),
          magnitudes(scratch.take<float[RUN]>(op.runs)) {}

    // The slice's rows are numbered by token, and within a token by head.
    void attend(int slice, int key_head, int first_row, int count) {
        this->slice = slice, this->key_head = key_head;
        padded = divide_up(count, QUAD) * QUAD;
        // A quad is filled up with copies of the last row.
        for (int row = 0; row < padded; row++) begin_row(row, first_row + std::min(row, count - 1));
        for (int run = 0; run < op.runs; run++) seen[run] = quads_that_see(run);
        for (int run = 0; run < op.runs; run++) {
            if (seen[run]) score(run);
        }
        for (int row = 0; row < padded; row++) soften(row);
        for (int run = 0; run < op.runs; run++) {
            if (seen[run]) weigh(run);
        }
        for (int row = 0; row < count; row++) {
            float *result = element<float>(op.result, rows[row].head, rows[row].token, slice);
            for (int at = 0; at < op.value_size; at += LANES) {
                SIMD(storeu_ps)(result + at, (SIMD(load_ps)(sums + row * op.value_size + at) - ORIGIN) * rows[row].divisor);
            }
        }
    }

private:
    const Operation &op;
    Row *rows;
    float *queries;  // By quad, then by a vector of channels, then by row.
    float *sums, *converted;
    float (*scores)[RUN];  // By run, then by row. They become the weights.
    uint16_t *seen;        // For each run, a bit for each quad that sees any of its cells.
    float (*magnitudes)[RUN];  // Of each cell's largest value.
    int slice, key_head, padded;
    static_assert(MOST_ROWS / QUAD <= 16);

    void begin_row(int row, int number) {
        const int token = number / op.sharing, head = key_head * op.sharing + number % op.sharing;
        const uint16_t *mask = element<uint16_t>(op.mask, token, 0, slice % op.mask->ne[3]);
        rows[row] = {splat(-INFINITY), Floats{}, mask, token, head, op.slope(head), 0, 0};
        const float *query = element<float>(op.queries, token, head, slice);
        float *own = queries + row / QUAD * QUAD * op.key_size + row % QUAD * LANES;
        const float scale = op.cap ? op.scale / op.cap : op.scale;
        for (int at = 0; at < op.key_size; at += LANES) SIMD(store_ps)(own + at * QUAD, SIMD(loadu_ps)(query + at) * scale);
        std::fill_n(sums + row * op.value_size, op.value_size, ORIGIN);
    }

    uint16_t quads_that_see(int run) const {
        const __m256i hidden = _mm256_set1_epi16(int16_t(0xfc00));  // Minus infinity
        uint16_t quads = 0;
        for (int row = 0; row < padded; row++) {
            const uint16_t *mask = rows[row].mask + run * RUN;
            const __m256i open = (load_32_bytes(mask) ^ hidden) | (load_32_bytes(mask + RUN / 2) ^ hidden);
            quads |= !_mm256_testz_si256(open, open) << row / QUAD;
        }
        return quads;
    }

    // A column's keys or values, or null for padding.
    const uint16_t *cell(const ggml_tensor *cache, int column) const {
        if (column >= op.runs * RUN) return nullptr;
        const int index = op.cell_lists ? element<int32_t>(op.cell_lists, slice)[column] : column;
        return index < 0 ? nullptr : element<uint16_t>(cache, index, key_head, cache->ne[3] > 1 ? slice : 0);
    }

    // A head's cells lie too far apart for the processor to fetch the next by itself.
    // If this were not inlined, the compiler would find that it has no effect, and drop it.
    INLINE void prefetch_cell(const ggml_tensor *cache, int column) const {
        if (const uint16_t *halves = cell(cache, column)) prefetch(halves, cache->ne[0] * sizeof *halves);
    }

    static void convert(const uint16_t *halves, int size, float *floats) {
        if (!halves) return void(std::fill_n(floats, size, 0.0f));
        for (int at = 0; at < size; at += CHANNELS) {
            UNROLL for (int lane = 0; lane < CHANNELS; lane += LANES) SIMD(store_ps)(floats + at + lane, load_halves(halves + at + lane));
        }
    }

    static float magnitude(const uint16_t *halves, int size) {
        __m256i top = {};
        for (int at = 0; halves && at < size; at += CHANNELS) top = _mm256_max_epi16(top, load_32_bytes(halves + at) & _mm256_set1_epi16(0x7fff));
        const __m128i eight = _mm_max_epi16(_mm256_castsi256_si128(top), _mm256_extracti128_si256(top, 1));
        const int bits = ~_mm_cvtsi128_si32(_mm_minpos_epu16(~eight)) & 0x7fff;
        return _cvtsh_ss(std::min(bits, 0x7c00));  // A NaN counts as infinity.
    }

    void score(int run) {
        for (int at = 0, column = run * RUN; at < RUN; at++, column++) {
            prefetch_cell(op.keys, column + AHEAD);
            prefetch_cell(op.values, column + AHEAD);
            convert(cell(op.keys, column), op.key_size, converted + at * op.key_size);
            magnitudes[run][at] = magnitude(cell(op.values, column), op.value_size);
        }
        for (int first = 0; first < padded; first += QUAD) {
            if (!(seen[run] >> first / QUAD & 1)) continue;
            score_run(queries + first * op.key_size, converted, op.key_size, scores + run * padded + first);
            for (int row = first; row < first + QUAD; row++) apply_mask(rows[row], run, scores[run * padded + row]);
        }
    }

    INLINE void apply_mask(Row &row, int run, float *own) const {
        Floats top = row.top, largest_value = row.largest_value;
        UNROLL for (int at = 0; at < RUN; at += LANES) {
            const Floats mask = load_halves(row.mask + run * RUN + at);
            const auto hidden = mask == -INFINITY;
            Floats score = SIMD(load_ps)(own + at);
            if (op.cap) score = hyperbolic_tangent(score) * op.cap;
            // A hidden cell may hold anything, so its score is dropped and not added to.
            score = SIMD(fmadd_ps)(mask, splat(row.slope), hidden ? Floats{} : score);
            SIMD(store_ps)(own + at, score);
            top = SIMD(max_ps)(top, score);
            largest_value = SIMD(max_ps)(largest_value, hidden ? Floats{} : SIMD(load_ps)(magnitudes[run] + at));
        }
        row.top = top, row.largest_value = largest_value;
    }

    // Turns a row's scores into weights, of which the largest is 1, and finds what to scale them and their sums by.
    void soften(int index) {
        Row &row = rows[index];
        const float top = std::max(largest(row.top), std::numeric_limits<float>::lowest());
        Ints integers = Ints{};
        for (int run = 0; run < op.runs; run++) {
            if (!(seen[run] >> index / QUAD & 1)) continue;
            float *own = scores[run * padded + index];
            UNROLL for (int at = 0; at < RUN; at += 2 * LANES) {
                const Floats two[2] = {exponential(SIMD(load_ps)(own + at) - top), exponential(SIMD(load_ps)(own + at + LANES) - top)};
                SIMD(store_ps)(own + at, two[0]);
                SIMD(store_ps)(own + at + LANES, two[1]);
                const Ints both = SIMD(add_epi32)(SIMD(cvtps_epi32)(two[0] * UNIT), SIMD(cvtps_epi32)(two[1] * UNIT));
                integers += SIMD(srli_epi64)(both, 32) + (both & 0xffffffffLL);  // In 64-bit lanes
            }
        }
        int64_t units = 0;
        UNROLL for (int lane = 0; lane < LANES / 2; lane++) units += integers[lane];
        const float total = std::max(units / UNIT, 1.0f);
        // A sink is a score with no value.
        const float sink = op.sinks ? std::exp(static_cast<const float *>(op.sinks->data)[row.head] - top) : 0;
        row.factor = LARGEST_SUM / (total * std::max(largest(row.largest_value), 1e-7f));
        row.divisor = 1 / (row.factor * (total + sink));
    }

    void weigh(int run) {
        for (int at = 0, column = run * RUN; at < RUN; at++, column++) {
            prefetch_cell(op.values, column + AHEAD);
            // Even at a weight of 0, an infinite value would spoil the rows that do not see it. Those that do are lost anyway.
            const uint16_t *halves = std::isinf(magnitudes[run][at]) ? nullptr : cell(op.values, column);
            convert(halves, op.value_size, converted + at * op.value_size);
        }
        for (int first = 0; first < padded; first += QUAD) {
            if (!(seen[run] >> first / QUAD & 1)) continue;
            float(*weights)[RUN] = scores + run * padded + first;
            UNROLL for (int row = 0; row < QUAD; row++) {
                UNROLL for (int at = 0; at < RUN; at += LANES) {
                    const Ints bits = bits_of(SIMD(load_ps)(weights[row] + at) * rows[first + row].factor);
                    SIMD(store_ps)(weights[row] + at, with_bits(bits | SIMD(min_epu32)(bits, SIMD(set1_epi32)(1))));  // 0 stays 0.
                }
            }
            weigh_run(weights, converted, op.value_size, sums + first * op.value_size);
        }
    }
};

class Attention : public abi::Kernel {
    // As many rows as may share the cells, unless that leaves threads idle.
    static int group_rows(const Operation &op, int threads) {
        const int64_t rows = op.queries->ne[1] * op.sharing, heads = op.keys->ne[2] * op.queries->ne[3];
        const int64_t groups = std::max(divide_up(rows, MOST_ROWS), divide_up(threads, heads));
        return divide_up(divide_up(rows, groups), QUAD) * QUAD;
    }

    static size_t group_bytes(const Operation &op, int rows) {
        Scratch scratch;
        Group group(scratch, op, rows);
        return scratch.bytes_needed();
    }

    bool scratch_size(int threads, const ggml_tensor *tensor, size_t &bytes) override {
        const Operation op(tensor);
        // The pass may get fewer threads than were planned, and then its groups are larger.
        bytes = 3 * CACHE_LINE + threads * group_bytes(op, group_rows(op, 1));
        return true;
    }

    bool compute(abi::Worker *worker, ggml_tensor *tensor) override {
        const Operation op(tensor);
        const int size = group_rows(op, worker->count), rows = op.queries->ne[1] * op.sharing;
        const int groups = divide_up(rows, size), key_heads = op.keys->ne[2];
        Scratch shared(worker->scratch);
        Queue *queue = shared.take<Queue>(1);
        Scratch own(shared.take<char>(0) + worker->index * group_bytes(op, size));
        Group group(own, op, size);
        queue->open(*worker);
        queue->drain(*worker, op.queries->ne[3] * key_heads * groups, [&](int64_t item) {
            const int first = item % groups * size;
            group.attend(item / groups / key_heads, item / groups % key_heads, first, std::min(size, rows - first));
        });
        return true;
    }
};

}  // namespace

abi::Kernel *attention_for(const ggml_tensor *op) {
    static abi::Kernel *const attention = new Attention;
    const ggml_tensor *queries = op->src[0], *keys = op->src[1], *values = op->src[2], *mask = op->src[3];
    const auto is_cache = [&](const ggml_tensor *cache) {
        const bool by_slice = cache->ne[3] == 1 || cache->ne[3] == queries->ne[3];
        return cache->type == GGML_TYPE_F16 && cache->ne[0] % CHANNELS == 0 && cache->ne[2] == keys->ne[2] && by_slice;
    };
    const bool one_mask = mask && mask->type == GGML_TYPE_F16 && mask->ne[0] % RUN == 0 && mask->ne[2] == 1;
    return queries->type == GGML_TYPE_F32 && is_cache(keys) && is_cache(values) && one_mask ? attention : nullptr;
}

}  // namespace tokentree
