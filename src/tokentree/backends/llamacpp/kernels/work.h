// How the compute threads share an operation's scratch memory and its work.
#pragma once

#include <algorithm>
#include <atomic>
#include <new>

#include "abi.h"
#include "simd.h"

namespace tokentree {

// Hands out consecutive arrays, each on cache lines of its own. Without memory it only adds up their sizes.
class Scratch {
public:
    explicit Scratch(void *memory = nullptr) : start(reinterpret_cast<uintptr_t>(memory)), next(start) {}

    template <class Item>
    Item *take(size_t count) {
        const uintptr_t first = divide_up(next, CACHE_LINE) * CACHE_LINE;
        next = first + count * sizeof(Item);
        return reinterpret_cast<Item *>(first);
    }
    size_t bytes_needed() const { return next - start + CACHE_LINE; }  // The memory may begin anywhere in a line.

private:
    uintptr_t start, next;
};

// Threads take runs of items that shrink towards the end. Long runs keep the prefetching ahead, and short last ones
// let fast and slow cores finish together.
struct Queue {
    std::atomic<int64_t> taken;

    // Waits for all threads, so what each wrote before is there for all of them after.
    void open(const abi::Worker &worker) {
        if (worker.index == 0) new (this) Queue{{0}};
        ggml_barrier(worker.pool);
    }

    template <class Action>
    void drain(const abi::Worker &worker, int64_t items, Action action) {
        for (int64_t first = taken.load(std::memory_order_relaxed); first < items;) {
            const int64_t end = first + divide_up(items - first, 3 * worker.count);
            if (!taken.compare_exchange_weak(first, end, std::memory_order_relaxed)) continue;
            while (first < end) action(first++);
        }
    }
};

template <class Item>
Item *element(const ggml_tensor *tensor, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
    char *data = static_cast<char *>(tensor->data);
    return reinterpret_cast<Item *>(data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3]);
}

}  // namespace tokentree
