/* What warp.py does with OpenCV: a blur as wide as an antialiased resize, one bilinear warp for all
   flips, rotations and the crop, and the black border. Each row is normalised into the batch. */

#include <math.h>

#include "kernel.h"

/* The output's rows are made this many pixels at a time. */
enum { PIECE = 256 };

/* A line through the output for `across` × x + `down` × y of the last canvas, from its middle. */
static Linear through_crop(const Recipe *recipe, const Sample *sample, double across, double down) {
    double step_x = sample->crop[2] / recipe->size, step_y = sample->crop[3] / recipe->size;
    double x = sample->crop[0] - sample->width / 2.0 + step_x / 2;
    double y = sample->crop[1] - sample->height / 2.0 + step_y / 2;
    return (Linear){across * x + down * y, across * step_x, down * step_y};
}

static Linear scaled(Linear line, double factor) {
    return (Linear){line.start * factor, line.per_column * factor, line.per_row * factor};
}

/* Its greatest value anywhere in the output, whose edges lie half a pixel beyond its pixels. */
static double greatest(Linear line, int size) {
    double middle = line.start + (line.per_column + line.per_row) * (size - 1) / 2;
    return middle + (fabs(line.per_column) + fabs(line.per_row)) * size / 2;
}

/* Keep those sides of a canvas that the crop crosses. */
static void add_sides(Warp *warp, const Sample *sample, int size) {
    for (int sign = -1; sign <= 1; sign += 2) {
        Linear sides[2] = {scaled(warp->x, 2.0 * sign / sample->width),
                           scaled(warp->y, 2.0 * sign / sample->height)};
        for (int n = 0; n < 2; n++)
            if (greatest(sides[n], size) > 1 + 1e-9) warp->sides[warp->side_count++] = sides[n];
    }
}

static void span(Linear line, int size, double reach, int times, int length, int *start,
                 int *count) {
    double low = (-greatest(scaled(line, -1), size) - reach) / times;
    double high = ceil((greatest(line, size) + reach) / times);
    *start = (int)CLAMP(low, 0, length - 1);
    *count = (int)CLAMP(high, *start + 1, length) - *start;
}

int plan_warp(Workspace *work, const Recipe *recipe, const Sample *sample, Warp *warp,
              Region *region) {
    int size = recipe->size;
    *warp = (Warp){
        .x = through_crop(recipe, sample, 1, 0),
        .y = through_crop(recipe, sample, 0, 1),
        .step_x = fabs(sample->crop[2]) / size,
        .step_y = sample->crop[3] / size,
        .sides = reserve(&work->sides, 4 * sizeof(Linear) * (recipe->repeats + (size_t)1)),
    };
    if (!warp->sides) return 0;
    /* From the last canvas back to the image itself. */
    if (recipe->has_border) add_sides(warp, sample, size);
    double a = 1, b = 0, c = 0, d = 1;
    for (int n = recipe->repeats - 1; n >= 0; n--) {
        const double *block = sample->blocks + 3 * n;
        double x = block[0] ? -1 : 1, y = block[1] ? -1 : 1;
        double cosine = cos(block[2] * M_PI / 180), sine = sin(block[2] * M_PI / 180);
        double next_a = x * (cosine * a - sine * c), next_b = x * (cosine * b - sine * d);
        c = y * (sine * a + cosine * c);
        d = y * (sine * b + cosine * d);
        a = next_a;
        b = next_b;
        warp->x = through_crop(recipe, sample, a, b);
        warp->y = through_crop(recipe, sample, c, d);
        add_sides(warp, sample, size);
    }
    warp->x.start += sample->width / 2.0;
    warp->y.start += sample->height / 2.0;

    int times = sample->times, columns = sample->columns, rows = sample->rows;
    if (!sample->channels) {
        /* The decoder's boxes alias a little, so for evaluation the blur is left more to do. */
        double shrink = MIN(warp->step_x, warp->step_y) / (recipe->training ? 1 : 4);
        for (times = 1; times < 8 && 2 * times <= shrink;) times *= 2;
        columns = DIVIDE_UP(sample->width, times);
        rows = DIVIDE_UP(sample->height, times);
    }
    double reach = 2 + MAX(warp->step_x, warp->step_y);
    region->times = times;
    span(warp->x, size, reach, times, columns, &region->left, &region->width);
    span(warp->y, size, reach, times, rows, &region->top, &region->height);
    /* The warp reads the next row too, even where it gives that no weight. */
    region->pixels = reserve(&work->region, 4 * (size_t)region->width * (region->height + 1));
    return region->pixels != NULL;
}

static double blur_variance(double step) { return MAX(1e-4, (step * step - 1) / 6); }

static int blur_radius(double step) {
    return step > 2 ? (int)ceil(2 * sqrt(blur_variance(step))) : 1;
}

/* A Gaussian in 256ths, which add up to exactly 256. */
static void blur_weights(double step, uint16_t *weights) {
    int radius = blur_radius(step), given = 0;
    double variance = blur_variance(step), total = 0, sum = 0;
    /* With three taps, it is the Gaussian whose taps have that variance. */
    double falloff = step > 2 ? -0.5 / variance : log(variance / 2 / (1 - variance));
    for (int n = -radius; n <= radius; n++) total += exp(falloff * n * n);
    for (int n = -radius; n <= radius; n++) {
        sum += exp(falloff * n * n);
        weights[n + radius] = (int)(256 * sum / total + 0.5) - given;
        given += weights[n + radius];
    }
}

/* The weighted sum of rows of pixels. The odd and the even bytes each get 16 bits. */
INLINE void mix_rows(const uint32_t **rows, const uint16_t *weights, int taps, uint32_t *out,
                     size_t width) {
    for (size_t x = 0; x < width; x += 8) {
        Uint16x16 even = (Uint16x16){0} + 128, odd = even;
        for (int n = 0; n < taps; n++) {
            Uint16x16 bytes = *(const Uint16x16 *)(rows[n] + x);
            even += (bytes & 255) * weights[n];
            odd += (bytes >> 8) * weights[n];
        }
        *(Uint16x16 *)(out + x) = even >> 8 | (odd & 0xFF00);
    }
}

static void mix(const uint32_t **rows, const uint16_t *weights, int taps, uint32_t *out,
                size_t width) {
    if (taps == 3) { /* the usual case, with copies that can stay in registers */
        const uint32_t *three[3] = {rows[0], rows[1], rows[2]};
        uint16_t own_weights[3] = {weights[0], weights[1], weights[2]};
        mix_rows(three, own_weights, 3, out, width);
    } else {
        mix_rows(rows, weights, taps, out, width);
    }
}

static const uint32_t *blurred(Workspace *work, const Region *region, double step_x,
                               double step_y) {
    if (MAX(step_x, step_y) <= 1.02) return region->pixels;
    int radius_x = blur_radius(step_x), radius_y = blur_radius(step_y);
    int taps_x = 2 * radius_x + 1, taps_y = 2 * radius_y + 1;
    size_t width = region->width, taps = taps_x + taps_y;
    uint32_t *out = reserve(&work->blurred, 4 * width * (region->height + 1));
    uint32_t *line = reserve(&work->rows, 4 * (width + taps_x));
    const uint32_t **columns = reserve(&work->weights, taps * (sizeof(void *) + 2));
    if (!out || !line || !columns) return NULL;
    const uint32_t **rows = columns + taps_x;
    uint16_t *weights_x = (uint16_t *)(columns + taps), *weights_y = weights_x + taps_x;
    blur_weights(step_x, weights_x);
    blur_weights(step_y, weights_y);
    for (int n = 0; n < taps_x; n++) columns[n] = line + n;
    for (int y = 0; y < region->height; y++) {
        for (int n = 0; n < taps_y; n++)
            rows[n] = region->pixels + CLAMP(y + n - radius_y, 0, region->height - 1) * width;
        mix(rows, weights_y, taps_y, line + radius_x, width);
        for (int n = 0; n < radius_x; n++) {
            line[n] = line[radius_x];
            line[radius_x + width + n] = line[radius_x + width - 1];
        }
        mix(columns, weights_x, taps_x, out + y * width, width);
    }
    return out;
}

/* Each byte moves from `from` towards `to` by its pixel's share, in 256ths. */
INLINE void blend(Int32x8 *out, const Int32x8 *from, const Int32x8 *to, const Int32x8 *shares) {
    Uint16x16 a = (Uint16x16)*from, b = (Uint16x16)*to;
    Uint16x16 of_b = (Uint16x16)(*shares | *shares << 16), of_a = 256 - of_b;
    Uint16x16 even = (a & 255) * of_a + (b & 255) * of_b + 128;
    Uint16x16 odd = (a >> 8) * of_a + (b >> 8) * of_b + 128;
    *out = (Int32x8)(even >> 8 | (odd & 0xFF00));
}

/* Sample along a line through the region. `count` is rounded up to 8. */
static void sample_line(const uint32_t *pixels, const Region *region, float x, float y,
                        float step_x, float step_y, int count, uint32_t *out) {
    int32_t offsets[PIECE], shares_x[PIECE], shares_y[PIECE];
    uint64_t upper[PIECE], lower[PIECE];
    int width = region->width;
    float right = width - 1, bottom = region->height - 1;
    count = DIVIDE_UP(count, 8) * 8;
    for (int n = 0; n < count; n++) {
        float at_x = x + step_x * n, at_y = y + step_y * n;
        at_x = MAX(at_x, 0), at_y = MAX(at_y, 0);
        at_x = MIN(at_x, right), at_y = MIN(at_y, bottom);
        int column = (int)at_x, row = (int)at_y;
        offsets[n] = row * width + column;
        shares_x[n] = (int)((at_x - column) * 256 + 0.5f);
        shares_y[n] = (int)((at_y - row) * 256 + 0.5f);
    }
    for (int n = 0; n < count; n++) {
        memcpy(&upper[n], pixels + offsets[n], 8);
        memcpy(&lower[n], pixels + offsets[n] + width, 8);
    }
    for (int n = 0; n < count; n += 8) {
        Int32x8 lines[2];
        for (int line = 0; line < 2; line++) {
            const Int32x8 *pairs = (const Int32x8 *)((line ? lower : upper) + n);
            Int32x8 left = SHUFFLE(pairs[0], pairs[1], 0, 2, 4, 6, 8, 10, 12, 14);
            Int32x8 next = SHUFFLE(pairs[0], pairs[1], 1, 3, 5, 7, 9, 11, 13, 15);
            blend(&lines[line], &left, &next, (const Int32x8 *)(shares_x + n));
        }
        blend((Int32x8 *)(out + n), &lines[0], &lines[1], (const Int32x8 *)(shares_y + n));
    }
}

/* A row keeps the stretch between the sides that it crosses. */
static void kept_columns(const Warp *warp, int row, int size, int *first, int *end) {
    double low = 0, high = size - 1;
    for (int n = 0; n < warp->side_count; n++) {
        Linear side = warp->sides[n];
        double slope = side.per_column ? side.per_column : 1e-12;
        double limit = (1 - side.start - side.per_row * row) / slope;
        if (slope < 0) low = MAX(low, limit);
        else high = MIN(high, limit);
    }
    *first = (int)ceil(MIN(low, size));
    *end = (int)floor(MAX(high, -1)) + 1;
}

static void write_pixels(const Recipe *recipe, const uint32_t *restrict pixels, size_t count,
                         void *output, size_t place) {
    uint8_t *restrict bytes = (uint8_t *)output + place * recipe->channels;
    if (recipe->as_bytes && recipe->channels == 1) {
        for (size_t x = 0; x < count; x++) bytes[x] = pixels[x];
        return;
    }
    if (recipe->as_bytes) {
        for (size_t x = 0; x < count; x++)
            for (int n = 0; n < 3; n++) bytes[3 * x + n] = pixels[x] >> 8 * n;
        return;
    }
    float *restrict floats = (float *)output + place * recipe->channels, scale[3], offset[3];
    memcpy(scale, recipe->scale, sizeof scale);
    memcpy(offset, recipe->offset, sizeof offset);
    if (recipe->channels == 1) {
        for (size_t x = 0; x < count; x++) floats[x] = (int)(pixels[x] & 255) * scale[0] + offset[0];
        return;
    }
    for (size_t x = 0; x < count; x++)
        for (int n = 0; n < 3; n++)
            floats[3 * x + n] = (int)(pixels[x] >> 8 * n & 255) * scale[n] + offset[n];
}

int apply_warp(Workspace *work, const Recipe *recipe, const Warp *warp, const Region *region,
               void *output) {
    double factor = 1.0 / region->times;
    const uint32_t *pixels = blurred(work, region, warp->step_x * factor, warp->step_y * factor);
    if (!pixels) return 0;
    Linear x = scaled(warp->x, factor), y = scaled(warp->y, factor);
    x.start -= region->left + 0.5;
    y.start -= region->top + 0.5;
    int size = recipe->size, first, end;
    uint32_t piece[PIECE];
    for (int row = 0; row < size; row++) {
        kept_columns(warp, row, size, &first, &end);
        for (int column = 0; column < size; column += PIECE) {
            int count = MIN(PIECE, size - column);
            sample_line(pixels, region, x.start + x.per_row * row + x.per_column * column,
                        y.start + y.per_row * row + y.per_column * column, x.per_column,
                        y.per_column, count, piece);
            for (int n = 0; n < MIN(count, first - column); n++) piece[n] = 0;
            for (int n = MAX(0, end - column); n < count; n++) piece[n] = 0;
            write_pixels(recipe, piece, count, output, (size_t)row * size + column);
        }
    }
    return 1;
}
