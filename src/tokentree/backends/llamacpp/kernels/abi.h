// The parts of ggml's binary interface that its installed headers leave out, as far as we use them.
// They hold for the one release of llama-cpp-python that `__init__.py` accepts.
#pragma once

#include <vector>

#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml.h"

namespace tokentree::abi {

// What each compute thread is given with an operation.
struct Worker {
    int index, count;
    size_t scratch_bytes;
    void *scratch;  // Shared by all of them.
    ggml_threadpool *pool;
};

// ggml calls these two through their virtual tables, so the order of the methods matters and their names do not.
struct Kernel {
    virtual ~Kernel() = default;
    virtual bool scratch_size(int threads, const ggml_tensor *op, size_t &bytes) = 0;
    virtual bool compute(Worker *worker, ggml_tensor *op) = 0;
};

// ggml's CPU back end asks each of its *extra buffer types* for a kernel before it runs an operation itself.
struct Extra {
    virtual ~Extra() = default;
    virtual bool supports(ggml_backend_dev_t device, const ggml_tensor *op) = 0;
    virtual Kernel *kernel_for(const ggml_tensor *op) = 0;
};

struct BufferType {
    const char *(*name)(BufferType *);
    ggml_backend_buffer_t (*allocate)(BufferType *, size_t bytes);
    void *unused_1;
    size_t (*alignment)(BufferType *);
    void *unused_2;
    size_t (*tensor_bytes)(BufferType *, const ggml_tensor *);
    void *unused_3[2];
    ggml_backend_dev_t device;
    Extra *extra;
};

struct Buffer {
    void *unused_1[4];
    void (*write)(Buffer *, ggml_tensor *, const void *data, size_t offset, size_t bytes);
    void *read;
    void *unused_2[2];
    void *copy;
    void *unused_3[5];
    BufferType *type;
};

struct Registry {
    int version;
    void *unused[3];
    void *(*find_function)(Registry *, const char *name);
};

}  // namespace tokentree::abi

std::vector<ggml_backend_buffer_type_t> &ggml_backend_cpu_get_extra_buffer_types();
extern "C" void ggml_barrier(ggml_threadpool *pool);
