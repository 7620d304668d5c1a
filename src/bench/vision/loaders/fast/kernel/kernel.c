/* The functions that binding.py calls. */

#include "kernel.h"

#include <time.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT int suits_this_processor(void) {
#ifdef __AVX2__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
           __builtin_cpu_supports("fma");
#else
    return 1;
#endif
}

EXPORT Workspace *new_workspace(void) { return calloc(1, sizeof(Workspace)); }

EXPORT void free_workspace(Workspace *work) {
    Buffer *buffers = (Buffer *)work;
    for (size_t n = 0; n < sizeof *work / sizeof *buffers; n++) free(buffers[n].memory);
    free(work);
}

static void copy_region(const Sample *sample, const Region *region) {
    size_t channels = sample->channels, width = region->width;
    for (size_t row = 0; row < (size_t)region->height; row++) {
        const uint8_t *restrict in =
            sample->data + ((region->top + row) * sample->columns + region->left) * channels;
        uint32_t *restrict out = region->pixels + row * width;
        if (channels == 1) {
            for (size_t x = 0; x < width; x++) out[x] = in[x];
        } else {
            for (size_t x = 0; x < width; x++)
                out[x] = in[3 * x] | in[3 * x + 1] << 8 | in[3 * x + 2] << 16;
        }
    }
}

static int load_sample(Workspace *work, const Recipe *recipe, IndexFile *file, Sample *sample) {
    Warp warp;
    Region region;
    if (!plan_warp(work, recipe, sample, &warp, &region)) return NO_MEMORY;
    int outcome = DECODED;
    if (sample->channels) {
        copy_region(sample, &region);
    } else {
        outcome = decode_jpeg(work, sample, &region, file);
        if (outcome == REFUSED || outcome == NO_MEMORY) return outcome;
    }
    return apply_warp(work, recipe, &warp, &region, sample->output) ? outcome : NO_MEMORY;
}

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

EXPORT void load_samples(Workspace *work, const Recipe *recipe, IndexFile *file, Sample *samples,
                         int count) {
    double before = thread_seconds();
    for (int n = 0; n < count; n++) {
        samples[n].outcome = load_sample(work, recipe, file, &samples[n]);
        samples[n].seconds = thread_seconds() - before;
        before += samples[n].seconds;
    }
}
