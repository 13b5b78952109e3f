// Plugs the kernels into ggml's CPU back end, for our models only. Others in the process keep ggml's own.
//
// Weights get there through an extra buffer type, which llama.cpp is offered only while we load a model. Operations
// get there through the callback that a context calls with each node of a pass, where `tokentree_route` marks them.
#include "plugin.h"

#include <sys/mman.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#include "formats.h"
#include "kernels.h"
#include "work.h"

namespace tokentree {
namespace {

abi::BufferType packed_type;
abi::Registry stock_registry;
thread_local int loading_threads = 0;  // Not 0 while this thread loads one of our models.

ggml_backend_buffer_type_t opaque(abi::BufferType *type) { return reinterpret_cast<ggml_backend_buffer_type_t>(type); }

bool is_packed(const ggml_tensor *tensor) {
    return tensor && tensor->buffer && ggml_backend_buffer_get_type(tensor->buffer) == opaque(&packed_type);
}

bool is_product(const ggml_tensor *op) { return op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID; }

Product *packed_product_for(const ggml_tensor *op) {
    const ggml_tensor *weights = op->src[0], *inputs = op->src[1];
    if (!is_product(op) || !is_packed(weights) || weights->view_src || weights->ne[3] != 1) return nullptr;
    return inputs->type == GGML_TYPE_F32 && inputs->nb[0] == sizeof(float) ? product_for(weights->type) : nullptr;
}

// Gives the kernel advice about the whole pages in a range.
void advise(const void *start, size_t bytes, int advice) {
    const uintptr_t page = sysconf(_SC_PAGESIZE), address = reinterpret_cast<uintptr_t>(start);
    const uintptr_t first = divide_up(address, page) * page, end = (address + bytes) / page * page;
    if (first < end) madvise(reinterpret_cast<void *>(first), end - first, advice);
}

size_t packed_bytes(abi::BufferType *, const ggml_tensor *weights) {
    const Product *product = product_for(weights->type);
    if (!product) return ggml_nbytes(weights);
    return weights->ne[2] * divide_up(weights->ne[1], PANEL) * product->panel_bytes(weights);
}

// `data` is a part of the mapped file, or of a buffer that llama.cpp will not read again. Its pages are given back as
// they are packed, so that the process never holds the weights twice.
void write_packed(abi::Buffer *, ggml_tensor *weights, const void *data, size_t offset, size_t bytes) {
    GGML_ASSERT(offset == 0 && bytes == ggml_nbytes(weights));
    const Product *product = product_for(weights->type);
    const int64_t panels = divide_up(weights->ne[1], PANEL), count = weights->ne[2] * panels;
    const int64_t share = divide_up(2 << 20, product->panel_bytes(weights));  // About a huge page at a time.
    const auto rows_of = [&](int64_t panel) {
        return static_cast<const uint8_t *>(data) + panel / panels * weights->nb[2] + panel % panels * PANEL * weights->nb[1];
    };
    std::atomic<int64_t> taken{0};
    const auto pack = [&] {
        for (int64_t first; (first = taken.fetch_add(share)) < count;) {
            const int64_t end = std::min(first + share, count);
            for (int64_t panel = first; panel < end; panel++) {
                const int rows = std::min<int64_t>(PANEL, weights->ne[1] - panel % panels * PANEL);
                product->pack_panel(weights, rows_of(panel), rows, element<char>(weights, 0) + panel * product->panel_bytes(weights));
            }
            advise(rows_of(first), rows_of(end) - rows_of(first), MADV_DONTNEED);
        }
    };
    std::vector<std::thread> helpers;
    try {
        while (int64_t(helpers.size()) + 1 < std::min<int64_t>(loading_threads, divide_up(count, share))) helpers.emplace_back(pack);
    } catch (const std::system_error &) {  // At the process's limit of threads, those that there are do the work.
    }
    pack();
    for (std::thread &helper : helpers) helper.join();
}

// An ordinary buffer of ggml's, and so freed with the model, into which tensors are written packed.
ggml_backend_buffer_t allocate_packed(abi::BufferType *type, size_t bytes) {
    ggml_backend_buffer_t memory = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
    if (!memory) return nullptr;
    advise(ggml_backend_buffer_get_base(memory), bytes, MADV_HUGEPAGE);
    abi::Buffer *buffer = reinterpret_cast<abi::Buffer *>(memory);
    buffer->type = type;
    buffer->write = write_packed;
    buffer->read = buffer->copy = nullptr;
    return memory;
}

abi::Kernel *our_kernel_for(const ggml_tensor *op) {
    if (op->op == GGML_OP_FLASH_ATTN_EXT) return attention_for(op);
    if (op->op == GGML_OP_SSM_CONV) return convolution_for(op);
    if (op->op == GGML_OP_GATED_DELTA_NET) return delta_rule_for(op);
    if (!is_product(op)) return nullptr;
    return is_packed(op->src[0]) ? packed_product_for(op) : float_product_for(op);
}

struct Hook : abi::Extra {
    // While loading, llama.cpp asks about the use that it expects of each tensor. If a graph then makes another use of
    // packed weights, a refusal would abort the process, so `tokentree_route` reports that instead.
    bool supports(ggml_backend_dev_t, const ggml_tensor *op) override { return !loading_threads || packed_product_for(op); }

    abi::Kernel *kernel_for(const ggml_tensor *op) override { return op->extra == this ? our_kernel_for(op) : nullptr; }
};

// The buffer types that llama.cpp tries for a model's weights, in order. Ours goes before ggml's own.
ggml_backend_buffer_type_t *extra_types(ggml_backend_dev_t) {
    static std::vector<ggml_backend_buffer_type_t> types = [] {
        std::vector<ggml_backend_buffer_type_t> all = ggml_backend_cpu_get_extra_buffer_types();
        all.push_back(nullptr);
        return all;
    }();
    return types.data();
}

void *find_function(abi::Registry *registry, const char *name) {
    if (loading_threads && !strcmp(name, "ggml_backend_dev_get_extra_bufts")) return reinterpret_cast<void *>(extra_types);
    return stock_registry.find_function(registry, name);
}

}  // namespace

void tokentree_plug_in() {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    packed_type.name = [](abi::BufferType *) { return "TOKENTREE"; };
    packed_type.allocate = allocate_packed;
    packed_type.alignment = [](abi::BufferType *) -> size_t { return CACHE_LINE; };
    packed_type.tensor_bytes = packed_bytes;
    packed_type.device = ggml_backend_reg_dev_get(cpu, 0);
    packed_type.extra = new Hook;

    // ggml makes its list for other models at the first request, which must come before ours is added.
    void *stock_types = ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(stock_types)(packed_type.device);
    std::vector<ggml_backend_buffer_type_t> &types = ggml_backend_cpu_get_extra_buffer_types();
    types.insert(types.begin(), opaque(&packed_type));

    abi::Registry *registry = reinterpret_cast<abi::Registry *>(cpu);
    stock_registry = *registry;
    registry->find_function = find_function;
}

ggml_backend_buffer_type_t tokentree_packed_type() { return opaque(&packed_type); }

void tokentree_set_loading(int threads) { loading_threads = threads; }

bool tokentree_route(ggml_tensor *op, bool, Routing *routing) {
    if (our_kernel_for(op) && (is_packed(op->src[0]) || !routing->float32_file)) {
        op->extra = packed_type.extra;
        return false;
    }
    routing->stock_sums |= is_product(op) || op->op == GGML_OP_FLASH_ATTN_EXT;
    for (const ggml_tensor *source : op->src) routing->misread_weights |= is_packed(source);
    return false;
}

}  // namespace tokentree
