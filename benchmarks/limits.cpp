// What this machine's cores can do at best, for benchmarks/kernels.py.
#include <immintrin.h>

#include <cstdint>

// Reads `count` aligned vectors, in four streams.
extern "C" int read_memory(const __m256i *data, int64_t count) {
    __m256i sum = _mm256_setzero_si256();
    const int64_t quarter = count / 4;
    for (int64_t at = 0; at < quarter; at++)
        for (int stream = 0; stream < 4; stream++) sum = _mm256_add_epi32(sum, data[stream * quarter + at]);
    return _mm256_extract_epi32(sum, 0);
}

// Multiplies and adds 8 times 32 pairs of bytes in each round, within the registers.
extern "C" int multiply(int64_t rounds) {
    __m256i sums[8] = {}, weights = _mm256_set1_epi8(3);
    for (int64_t round = 0; round < rounds; round++) {
#pragma GCC unroll 8
        for (__m256i &sum : sums) {
            asm volatile("" : "+x"(weights));  // Or the compiler would multiply once.
            sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, weights));
        }
    }
    for (const __m256i &sum : sums) weights = _mm256_add_epi16(weights, sum);
    return _mm256_extract_epi32(weights, 0);
}
