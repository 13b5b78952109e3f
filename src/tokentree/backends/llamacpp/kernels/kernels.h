// The kernels, as the plug-in sees them.
#pragma once

#include "abi.h"

namespace tokentree {

// MUL_MAT and MUL_MAT_ID for one type of weights, which it keeps in a layout of its own.
struct Product : abi::Kernel {
    virtual size_t panel_bytes(const ggml_tensor *weights) const = 0;
    // Lays out up to a panel's worth of the file's rows.
    virtual void pack_panel(const ggml_tensor *weights, const uint8_t *rows, int count, void *panel) const = 0;
};

// Each of these is null where we have no kernel.
Product *product_for(ggml_type type);
abi::Kernel *float_product_for(const ggml_tensor *op);
abi::Kernel *attention_for(const ggml_tensor *op);
abi::Kernel *convolution_for(const ggml_tensor *op);
abi::Kernel *delta_rule_for(const ggml_tensor *op);

}  // namespace tokentree
