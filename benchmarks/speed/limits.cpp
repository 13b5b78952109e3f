// What this machine's cores can do at best, for kernels.py.
#include "simd.h"

using namespace tokentree;

// Reads `bytes` bytes, in four streams.
extern "C" int64_t read_memory(const char *data, int64_t bytes) {
    Ints sum = {};
    for (int64_t at = 0; at < bytes / 4; at += sizeof sum) {
        UNROLL for (int stream = 0; stream < 4; stream++) sum += load_ints(data + stream * (bytes / 4) + at);
    }
    return sum[0];
}

// Multiplies and adds at least `pairs` pairs of bytes, within the registers.
extern "C" int64_t multiply(int64_t pairs) {
    Ints sums[12] = {}, weights = SIMD(set1_epi8)(3);
    for (int64_t done = 0; done < pairs; done += sizeof sums) {
        UNROLL for (Ints &sum : sums) {
            asm volatile("" : "+v"(weights));  // Or the compiler would multiply once.
            sum = dot_bytes(sum, weights, weights);
        }
    }
    UNROLL for (const Ints &sum : sums) weights += sum;
    return weights[0];
}
