// The check at load: one small product against ggml's own reading of the same weights.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "ggml-alloc.h"
#include "ggml-cpu.h"
#include "plugin.h"

namespace tokentree {

bool tokentree_check() {
    constexpr int INPUTS = 256, OUTPUTS = 20, TOKENS = 3;
    std::vector<float> floats(OUTPUTS * INPUTS);
    for (size_t at = 0; at < floats.size(); at++) floats[at] = std::sin(0.01f * at * at);
    std::vector<uint8_t> file(OUTPUTS * ggml_row_size(GGML_TYPE_Q4_K, INPUTS));
    ggml_quantize_chunk(GGML_TYPE_Q4_K, floats.data(), file.data(), 0, OUTPUTS, INPUTS, nullptr);
    ggml_get_type_traits(GGML_TYPE_Q4_K)->to_float(file.data(), floats.data(), floats.size());

    ggml_context *model = ggml_init({ggml_tensor_overhead(), nullptr, true}), *pass = ggml_init({1 << 20, nullptr, false});
    ggml_tensor *weights = ggml_new_tensor_2d(model, GGML_TYPE_Q4_K, INPUTS, OUTPUTS);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(model, tokentree_packed_type());
    ggml_backend_tensor_set(weights, file.data(), 0, file.size());

    // The tokens are the first rows of the weights.
    ggml_tensor *tokens = ggml_new_tensor_2d(pass, GGML_TYPE_F32, INPUTS, TOKENS), *product = ggml_mul_mat(pass, weights, tokens);
    std::copy_n(floats.data(), TOKENS * INPUTS, ggml_get_data_f32(tokens));
    ggml_cgraph *graph = ggml_new_graph(pass);
    ggml_build_forward_expand(graph, product);
    Routing routing{};
    tokentree_route(product, true, &routing);
    bool right = !routing.misread_weights && ggml_graph_compute_with_ctx(pass, graph, 1) == GGML_STATUS_SUCCESS;

    for (int at = 0; at < TOKENS * OUTPUTS; at++) {
        const float *token = &floats[at / OUTPUTS * INPUTS], *row = &floats[at % OUTPUTS * INPUTS];
        // Each activation is rounded by at most 1 / 254, and the weights are about 1 at most.
        right &= std::abs(ggml_get_data_f32(product)[at] - std::inner_product(row, row + INPUTS, token, 0.0f)) < INPUTS / 254.0f;
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(model);
    ggml_free(pass);
    return right;
}

}  // namespace tokentree
