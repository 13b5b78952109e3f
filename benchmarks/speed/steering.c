// Steers llama-server to a given output, as a logits processor steers tokentree. Loaded with LD_PRELOAD.
// The file that STEERING_SCRIPT names holds the prompt and the output, as 32-bit tokens. Drafters never see it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_BATCH = 1 << 16 };
static const float WINNING_LOGIT = 1000;
static int32_t positions[MAX_BATCH];  // Of each token in the last batch

static bool (*real_set_pos)(void *, int32_t, const int32_t *);
static float *(*real_get_logits)(void *, int32_t);
static int script;

__attribute__((constructor)) static void start(void) {
    real_set_pos = dlsym(RTLD_NEXT, "llama_batch_ext_set_pos");
    real_get_logits = dlsym(RTLD_NEXT, "llama_get_logits_ith");
    script = open(getenv("STEERING_SCRIPT"), O_RDONLY);
}

bool llama_batch_ext_set_pos(void *batch, int32_t index, const int32_t *position) {
    if (index >= 0 && index < MAX_BATCH) positions[index] = *position;
    return real_set_pos(batch, index, position);
}

float *llama_get_logits_ith(void *context, int32_t index) {
    float *logits = real_get_logits(context, index);
    int32_t next;
    if (logits && index >= 0 && index < MAX_BATCH &&
        pread(script, &next, sizeof next, (positions[index] + 1) * sizeof next) == sizeof next) {
        logits[next] = WINNING_LOGIT;
    }
    return logits;
}
