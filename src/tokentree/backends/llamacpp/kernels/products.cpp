// Products of weights and activations, dense and for experts: which tokens meet which matrix, and on which thread.
#include <vector>

#include "kernels.h"
#include "tiles.h"
#include "work.h"

namespace tokentree {
namespace {

// The most tokens that go through the weights together. Reading these again costs little beside so many
// multiplications, and the tokens' activations still fit in the caches.
constexpr int MOST_TOKENS = 96;

struct Row {
    const float *input;
    float *output;
};

// Rows that one matrix multiplies together.
struct Batch {
    int matrix, first, count;
};

// Calls `visit(matrix, row)` for each row of the result. An expert of -1 means none.
template <class Visit>
void each_row(const ggml_tensor *op, Visit visit) {
    const ggml_tensor *weights = op->src[0], *inputs = op->src[1];
    const ggml_tensor *experts = op->op == GGML_OP_MUL_MAT_ID ? op->src[2] : nullptr;
    for (int64_t i3 = 0; i3 < op->ne[3]; i3++) {
        for (int64_t i2 = 0; i2 < op->ne[2]; i2++) {
            for (int64_t i1 = 0; i1 < op->ne[1]; i1++) {
                const int matrix = experts ? *reinterpret_cast<int32_t *>(element<char>(experts, i2) + i1 * experts->nb[0])
                                           : i2 / (op->ne[2] / weights->ne[2]);
                visit(matrix, Row{element<float>(inputs, i1 % inputs->ne[1], i2, i3), element<float>(op, i1, i2, i3)});
            }
        }
    }
}

// The rows sorted by matrix and cut into batches. Each thread works that out, which is quicker than waiting for one.
struct Plan {
    std::vector<Row> rows;
    std::vector<Batch> batches;

    Plan(const abi::Worker &worker, const ggml_tensor *op) {
        std::vector<int> counts(op->src[0]->ne[2]), next(counts.size());
        each_row(op, [&](int matrix, Row row) {
            if (matrix >= 0) counts[matrix]++;
            else if (worker.index == 0) std::fill_n(row.output, op->ne[0], 0.0f);
        });
        int total = 0;
        for (int matrix = 0; matrix < int(counts.size()); matrix++) {
            next[matrix] = total;
            for (int left = counts[matrix]; left > 0;) {
                const int count = divide_up(left, divide_up(left, MOST_TOKENS));
                batches.push_back({matrix, total, count});
                total += count;
                left -= count;
            }
        }
        rows.resize(total);
        each_row(op, [&](int matrix, Row row) {
            if (matrix >= 0) rows[next[matrix]++] = row;
        });
    }
};

template <class Format>
class PackedProduct : public Product {
    struct Memory {
        Queue *queue;
        Activations<Format> *activations;  // By batch, then by stretch, then by token.

        Memory(Scratch &scratch, const ggml_tensor *op)
            : queue(scratch.take<Queue>(1)),
              activations(scratch.take<Activations<Format>>(ggml_nrows(op) * divide_up(op->src[0]->ne[0], STRETCH))) {}
    };

    size_t panel_bytes(const ggml_tensor *weights) const override {
        return weights->ne[0] / Format::INPUTS * sizeof(Format);
    }

    void pack_panel(const ggml_tensor *weights, const uint8_t *rows, int count, void *panel) const override {
        memset(panel, 0, panel_bytes(weights));
        for (int64_t block = 0; block < weights->ne[0] / Format::INPUTS; block++) {
            for (int row = 0; row < count; row++) {
                static_cast<Format *>(panel)[block].pack(row, rows + row * weights->nb[1] + block * weights->nb[0]);
            }
        }
    }

    bool scratch_size(int, const ggml_tensor *op, size_t &bytes) override {
        Scratch scratch;
        Memory memory(scratch, op);
        bytes = scratch.bytes_needed();
        return true;
    }

    bool compute(abi::Worker *worker, ggml_tensor *op) override {
        const ggml_tensor *weights = op->src[0];
        const int inputs = weights->ne[0], stretches = divide_up(inputs, STRETCH);
        const int64_t outputs = weights->ne[1], panels = divide_up(outputs, PANEL);
        Scratch scratch(worker->scratch);
        const Memory memory(scratch, op);
        const Plan plan(*worker, op);

        for (const Batch &batch : plan.batches) {
            Activations<Format> *activations = memory.activations + int64_t(batch.first) * stretches;
            const int items = batch.count * stretches;
            for (int at = items * worker->index / worker->count; at < items * (worker->index + 1) / worker->count; at++) {
                const int token = at / stretches, start = at % stretches * STRETCH;
                const int chunks = std::min(inputs - start, STRETCH) / CHUNK;
                activations[at % stretches * batch.count + token].quantise(plan.rows[batch.first + token].input + start, chunks);
            }
        }

        memory.queue->open(*worker);
        memory.queue->drain(*worker, plan.batches.size() * panels, [&](int64_t item) {
            const Batch &batch = plan.batches[item / panels];
            const int64_t panel = item % panels, first = panel * PANEL;
            const Format *blocks = static_cast<const Format *>(weights->data);
            blocks += (batch.matrix * panels + panel) * (inputs / Format::INPUTS);
            Floats sums[MOST_TOKENS][2];
            for (int token = 0; token < batch.count; token++) {
                sums[token][0] = sums[token][1] = Floats{};
                __builtin_prefetch(plan.rows[batch.first + token].output + first);
            }
            multiply_panel(blocks, inputs, memory.activations + int64_t(batch.first) * stretches, batch.count, sums);
            for (int token = 0; token < batch.count; token++) {
                float *output = plan.rows[batch.first + token].output + first;
                if (first + PANEL <= outputs) memcpy(output, sums[token], sizeof sums[token]);
                else memcpy(output, sums[token], (outputs - first) * sizeof(float));
            }
        });
        return true;
    }
};

// A quantised file keeps a few small matrices in float32, such as the experts' routers. ggml sums those in one order
// for a single token and in another for several. This takes the single token's order for all.
class FloatProduct : public abi::Kernel {
    bool scratch_size(int, const ggml_tensor *, size_t &bytes) override {
        bytes = 0;
        return true;
    }

    bool compute(abi::Worker *worker, ggml_tensor *op) override {
        const ggml_tensor *weights = op->src[0];
        const ggml_vec_dot_t dot = ggml_get_type_traits_cpu(GGML_TYPE_F32)->vec_dot;
        const int64_t first = op->ne[0] * worker->index / worker->count, end = op->ne[0] * (worker->index + 1) / worker->count;
        each_row(op, [&](int matrix, Row row) {
            for (int64_t output = first; output < end; output++) {
                dot(weights->ne[0], row.output + output, 0, element<float>(weights, output, matrix), 0, row.input, 0, 1);
            }
        });
        return true;
    }
};

template <class Format>
Product *instance() {
    static Product *const product = new PackedProduct<Format>;  // Never freed, since a pass may outlive `main`.
    return product;
}

}  // namespace

Product *product_for(ggml_type type) {
    switch (type) {
        case GGML_TYPE_Q4_K: return instance<Q4_K>();
        case GGML_TYPE_Q5_K: return instance<Q5_K>();
        case GGML_TYPE_Q6_K: return instance<Q6_K>();
        case GGML_TYPE_Q4_0: return instance<Q4_0>();
        case GGML_TYPE_Q5_0: return instance<Q5_0>();
        case GGML_TYPE_Q8_0: return instance<Q8_0>();
        case GGML_TYPE_IQ4_NL: return instance<IQ4_NL>();
        case GGML_TYPE_IQ4_XS: return instance<IQ4_XS>();
        case GGML_TYPE_MXFP4: return instance<MXFP4>();
        default: return nullptr;
    }
}

abi::Kernel *float_product_for(const ggml_tensor *op) {
    static abi::Kernel *const product = new FloatProduct;
    const ggml_tensor *weights = op->src[0], *inputs = op->src[1];
    const bool of_weights = weights->buffer && ggml_backend_buffer_get_usage(weights->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    const bool floats = weights->type == GGML_TYPE_F32 && inputs->type == GGML_TYPE_F32;
    const bool rows = weights->nb[0] == sizeof(float) && inputs->nb[0] == sizeof(float) && weights->ne[3] == 1;
    return op->op == GGML_OP_MUL_MAT && of_weights && floats && rows ? product : nullptr;
}

}  // namespace tokentree
