// What Python calls.
#pragma once

#include "ggml-backend.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace tokentree {

// A context's one setting, and what its passes have held so far. `Routing` in `__init__.py` is the same structure.
struct Routing {
    bool float32_file;     // Then all of its products are large and in float32, where ggml's kernels are faster.
    bool stock_sums;       // A product or attention that ggml ran, whose rounding depends on the pass.
    bool misread_weights;  // Packed weights that went to one of ggml's kernels, so the result is wrong.
};

// Call it once, before the others.
EXPORT void tokentree_plug_in();
// Whether a small product, which takes the way of a model's, comes out right.
EXPORT bool tokentree_check();
// Until it is called with 0, a model that this thread loads is packed, on that many threads.
EXPORT void tokentree_set_loading(int threads);
EXPORT ggml_backend_buffer_type_t tokentree_packed_type();
// A `ggml_backend_sched_eval_callback`. It never asks to see a result, so the pass still runs in one piece.
EXPORT bool tokentree_route(ggml_tensor *op, bool asking, Routing *routing);

}  // namespace tokentree
