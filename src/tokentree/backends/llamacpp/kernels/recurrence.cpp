// The steps of a hybrid model's recurrent layers that are no products: the short convolution and the gated delta rule.
// Each token's arithmetic is the same in any pass, so neither changes a bit with the width or the threads.
#include <cmath>

#include "kernels.h"
#include "work.h"

namespace tokentree {
namespace {

// Channels are taken LANES at a time. Whether a kernel applies should not depend on the processor, so this is the widest.
constexpr int CHANNELS = 16;

// A kernel whose work falls into equal, independent items, with some floats of scratch memory for each thread.
class Divided : public abi::Kernel {
    virtual int64_t items(const ggml_tensor *op) const = 0;
    virtual int64_t vectors_needed(const ggml_tensor *op) const = 0;
    virtual void run(const ggml_tensor *op, int64_t item, Floats *memory) const = 0;

    bool scratch_size(int threads, const ggml_tensor *op, size_t &bytes) override {
        Scratch scratch;
        scratch.take<Queue>(1);
        for (int thread = 0; thread < threads; thread++) scratch.take<Floats>(vectors_needed(op));
        bytes = scratch.bytes_needed();
        return true;
    }

    bool compute(abi::Worker *worker, ggml_tensor *op) override {
        Scratch scratch(worker->scratch);
        Queue *queue = scratch.take<Queue>(1);
        Floats *own = nullptr;
        for (int thread = 0; thread <= worker->index; thread++) own = scratch.take<Floats>(vectors_needed(op));
        queue->open(*worker);
        queue->drain(*worker, items(op), [&](int64_t item) { run(op, item, own); });
        return true;
    }
};

// SSM_CONV: each channel's output is its last few inputs times its own taps. An item is LANES channels of one sequence.
class Convolution : public Divided {
    int64_t items(const ggml_tensor *op) const override { return op->ne[0] / LANES * op->ne[2]; }
    int64_t vectors_needed(const ggml_tensor *op) const override { return op->src[0]->ne[0] + op->src[1]->ne[0]; }

    // The operands have a row for each channel. This gives a vector for each column.
    static void transpose(const ggml_tensor *tensor, int64_t channel, int64_t sequence, Floats *columns) {
        for (int lane = 0; lane < LANES; lane++) {
            const float *row = element<float>(tensor, channel + lane, sequence);
            for (int64_t at = 0; at < tensor->ne[0]; at++) columns[at][lane] = row[at];
        }
    }

    void run(const ggml_tensor *op, int64_t item, Floats *inputs) const override {
        const int64_t channel = item * LANES % op->ne[0], sequence = item * LANES / op->ne[0];
        Floats *taps = inputs + op->src[0]->ne[0];
        transpose(op->src[0], channel, sequence, inputs);
        transpose(op->src[1], channel, 0, taps);
        for (int64_t token = 0; token < op->ne[1]; token++) {
            Floats sum{};
            for (int64_t tap = 0; tap < op->src[1]->ne[0]; tap++) sum = SIMD(fmadd_ps)(inputs[token + tap], taps[tap], sum);
            SIMD(storeu_ps)(element<float>(op, token, sequence) + channel, sum);
        }
    }
};

// GATED_DELTA_NET. A head's state S has a row for each channel of the values, and each token does this:
//   S = e^gate * S;   S += beta * (value - S key) key^T;   output = S query / sqrt(size)
// Rows never mix, so a few of them go through all the tokens while they stay in the first-level cache.
// An item is one head of one sequence. The result holds all outputs, and then all states.
class DeltaRule : public Divided {
    int64_t items(const ggml_tensor *op) const override { return op->src[2]->ne[1] * op->src[2]->ne[3]; }
    int64_t vectors_needed(const ggml_tensor *op) const override { return divide_up(op->src[2]->ne[2], LANES); }

    // Lane i is row i times the vector.
    static INLINE Floats multiply(const float *rows, const float *vector, int size) {
        Floats sums[LANES] = {};
        for (int at = 0; at < size; at += LANES) {
            const Floats part = SIMD(loadu_ps)(vector + at);
            UNROLL for (int row = 0; row < LANES; row++) sums[row] = SIMD(fmadd_ps)(SIMD(loadu_ps)(rows + row * size + at), part, sums[row]);
        }
        return add_lanes(sums);
    }

    static INLINE void update(const float *from, float *to, float decay, Floats errors, const float *key, int size) {
        for (int at = 0; at < size; at += LANES) {
            const Floats part = SIMD(loadu_ps)(key + at);
            UNROLL for (int row = 0; row < LANES; row++) {
                const Floats decayed = SIMD(loadu_ps)(from + row * size + at) * decay;
                SIMD(storeu_ps)(to + row * size + at, SIMD(fmadd_ps)(splat(errors[row]), part, decayed));
            }
        }
    }

    void run(const ggml_tensor *op, int64_t item, Floats *memory) const override {
        const ggml_tensor *queries = op->src[0], *keys = op->src[1], *values = op->src[2];
        const ggml_tensor *gates = op->src[3], *betas = op->src[4], *states = op->src[5];
        const int size = values->ne[0], heads = values->ne[1], tokens = values->ne[2], sequences = values->ne[3];
        const int head = item % heads, sequence = item / heads;
        // Queries and keys may have fewer heads than the values, and then repeat.
        const auto own = [&](const ggml_tensor *tensor, int token) { return element<float>(tensor, head % tensor->ne[1], token, sequence); };
        float *decays = reinterpret_cast<float *>(memory);
        for (int token = 0; token < tokens; token++) decays[token] = std::exp(*own(gates, token));

        float *outputs = element<float>(op, 0) + (int64_t(sequence) * tokens * heads + head) * size;
        float *state = element<float>(op, 0) + (int64_t(sequences) * tokens * heads + item * size) * size;
        const float scale = 1 / std::sqrt(float(size));
        for (int first = 0; first < size; first += LANES) {
            const float *before = element<float>(states, first, head, sequence);
            float *rows = state + first * size;
            for (int token = 0; token < tokens; token++, before = rows) {
                const Floats recalled = multiply(before, own(keys, token), size) * decays[token];
                const Floats errors = (SIMD(loadu_ps)(own(values, token) + first) - recalled) * *own(betas, token);
                update(before, rows, decays[token], errors, own(keys, token), size);
                SIMD(storeu_ps)(outputs + int64_t(token) * heads * size + first, multiply(rows, own(queries, token), size) * scale);
            }
        }
    }
};

bool has_rows_of_floats(const ggml_tensor *op) {
    return std::all_of(std::begin(op->src), std::end(op->src), [](const ggml_tensor *source) {
        return !source || (source->type == GGML_TYPE_F32 && source->nb[0] == sizeof(float));
    });
}

}  // namespace

abi::Kernel *convolution_for(const ggml_tensor *op) {
    static abi::Kernel *const convolution = new Convolution;
    return has_rows_of_floats(op) && op->ne[0] % CHANNELS == 0 ? convolution : nullptr;
}

abi::Kernel *delta_rule_for(const ggml_tensor *op) {
    static abi::Kernel *const rule = new DeltaRule;
    const ggml_tensor *values = op->src[2];
    const bool one_gate_a_head = op->src[3]->ne[0] == 1, last_state_only = op->op_params[0] == 1;
    const bool by_sequence = op->src[0]->ne[3] == values->ne[3] && op->src[1]->ne[3] == values->ne[3];
    const bool fits = values->ne[0] % CHANNELS == 0 && ggml_is_contiguous(op->src[5]);
    return has_rows_of_floats(op) && one_gate_a_head && last_state_only && by_sequence && fits ? rule : nullptr;
}

}  // namespace tokentree
