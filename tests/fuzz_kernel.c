/* Gives any bytes to the kernel of fast-cpu as a JPEG. test_fast_kernel.py builds it with sanitizers.

With -DLIBFUZZER it is a target for libFuzzer. Otherwise it reads files from standard input, each
after its length in four bytes, and prints how many were decoded. */

#include <assert.h>
#include <stdio.h>
#include <unistd.h>

#include "jpeg.h"

Workspace *new_workspace(void);
void free_workspace(Workspace *work);
void load_samples(Workspace *work, const Recipe *recipe, IndexFile *file, Sample *samples, int count);

enum { SIZE = 12 };
static uint64_t seed;
static int decoded;

static double uniform(void) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 11) / 9007199254740992.0;
}

static void draw_crop(Sample *sample) {
    double width = 1 + uniform() * (sample->width - 1), height = 1 + uniform() * (sample->height - 1);
    sample->crop[0] = uniform() * (sample->width - width);
    sample->crop[1] = uniform() * (sample->height - height);
    sample->crop[2] = width;
    sample->crop[3] = height;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Jpeg jpeg;
    static FILE *temporary;
    if (!temporary) temporary = tmpfile();
    Workspace *work = new_workspace();
    /* The loader too reads the size first. It refuses a huge one, at a higher limit. */
    if (parse_jpeg(work, &jpeg, data, size) && (int64_t)jpeg.width * jpeg.height < 1 << 22) {
        seed = size;
        for (size_t n = 0; n < size; n++) seed = 31 * seed + data[n];
        double blocks[3] = {uniform() < 0.5, uniform() < 0.5, 360 * uniform()};
        int repeats = uniform() < 0.3;
        Recipe recipe = {SIZE, 3, repeats, uniform() < 0.7, repeats, 1, {0}, {0}};
        uint8_t plain[SIZE * SIZE * 3], indexed[SIZE * SIZE * 3];
        IndexFile file = {fileno(temporary), 0};
        Sample sample = {.data = data, .size = size, .width = jpeg.width, .height = jpeg.height,
                         .blocks = blocks, .index_at = -1};
        for (int epoch = 0; epoch < 3; epoch++) {
            draw_crop(&sample);
            Sample whole = sample;
            whole.output = plain;
            sample.output = indexed;
            load_samples(work, &recipe, NULL, &whole, 1);
            load_samples(work, &recipe, &file, &sample, 1);
            assert((whole.outcome == REFUSED) == (sample.outcome == REFUSED));
            assert(whole.outcome == REFUSED || !memcmp(plain, indexed, sizeof plain));
        }
        decoded += sample.outcome != REFUSED;
        /* A damaged index may give wrong pixels, but must not lead outside the buffers. */
        for (int n = 0; n < 8 && file.end; n++) {
            uint8_t byte = 256 * uniform();
            assert(pwrite(file.descriptor, &byte, 1, 8 + uniform() * (file.end - 8)) == 1);
        }
        load_samples(work, &recipe, &file, &sample, 1);
        assert(!ftruncate(file.descriptor, 0));
    }
    free_workspace(work);
    return 0;
}

#ifndef LIBFUZZER
int main(void) {
    for (uint32_t size; fread(&size, sizeof size, 1, stdin);) {
        uint8_t *data = malloc(size);
        assert(fread(data, 1, size, stdin) == size);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    printf("%d\n", decoded);
    return 0;
}
#endif
