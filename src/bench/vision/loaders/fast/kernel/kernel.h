/* What the decoder, the warp and the entry points share. */

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel needs a little-endian processor."
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
#define INLINE static inline __attribute__((always_inline))

/* The compiler turns these into AVX2 on x86-64, and into NEON on ARM. */
typedef int32_t Int32x8 __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint16_t Uint16x16 __attribute__((vector_size(32), aligned(1), may_alias));
#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Int32x8){__VA_ARGS__})
#endif

/* Memory that a thread keeps from image to image, since new memory costs a fault for each page. */
typedef struct {
    void *memory;
    size_t size;
} Buffer;

/* NULL if there is no memory. The last vector of a loop may reach past `size`. */
INLINE void *reserve(Buffer *buffer, size_t size) {
    size += 128;
#ifdef EXACT_BUFFERS /* so that a sanitizer sees every overrun */
    if (buffer->size != size) {
#else
    if (buffer->size < size) {
#endif
        free(buffer->memory);
        buffer->memory = calloc(size, 1);
        buffer->size = buffer->memory ? size : 0;
    }
    return buffer->memory;
}

typedef struct {
    Buffer jpeg, scan, index, planes, strips, rows, region, blurred, weights, sides;
} Workspace;

/* A rectangle of an image that has been made `times` smaller. */
typedef struct {
    int left, top, width, height, times;
    /* Red, green, blue and a spare byte. The rows follow each other without a gap. */
    uint32_t *pixels;
} Region;

/* The file that holds the indexes of all images, one after another. */
typedef struct {
    int32_t descriptor;
    int64_t end;
} IndexFile;

/* What became of a sample. binding.py has the same numbers. */
enum { REFUSED, DECODED, INDEXED, FROM_INDEX, NO_MEMORY };

/* The settings that all samples share. binding.py has the same structure. */
typedef struct {
    int32_t size, channels, repeats, training, has_border, as_bytes;
    float scale[3], offset[3];
} Recipe;

/* binding.py has the same structure. */
typedef struct {
    /* A JPEG file, or decoded pixels if `channels` is not 0. */
    const uint8_t *data;
    int64_t size;
    int32_t width, height;
    /* Of decoded pixels, which may be `times` smaller than the image and lack its last rows. */
    int32_t channels, columns, rows, times;
    /* Left, top, width and height. A negative width mirrors the crop. */
    double crop[4];
    /* Three for each of the recipe's repeats: flip horizontally, flip vertically, and degrees. */
    const double *blocks;
    void *output;
    /* Where its index is in the IndexFile, or negative. It is set when an index is written. */
    int64_t index_at;
    /* Whether to make the index again instead of using it. */
    int32_t as_if_new;
    int32_t outcome;
    /* The thread's CPU time. */
    double seconds;
} Sample;

/* Fill the region, if the file is a sound baseline JPEG of the sample's size. Returns the outcome.
   Without a `file`, no index is kept. */
int decode_jpeg(Workspace *work, Sample *sample, const Region *region, IndexFile *file);

/* A straight line through the output: its value at a column and a row. */
typedef struct {
    double start, per_column, per_row;
} Linear;

typedef struct {
    /* Where an output pixel lies in the image. */
    Linear x, y;
    /* The image's pixels for one of the output. */
    double step_x, step_y;
    /* An output pixel is black where any of these is over 1. */
    Linear *sides;
    int side_count;
} Warp;

/* These two return 0 if there is no memory. The first also chooses the region that is needed. */
int plan_warp(Workspace *work, const Recipe *recipe, const Sample *sample, Warp *warp,
              Region *region);
int apply_warp(Workspace *work, const Recipe *recipe, const Warp *warp, const Region *region,
               void *output);
