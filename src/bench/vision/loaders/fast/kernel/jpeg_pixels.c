/* From coefficients to RGB. Each stage rounds as libjpeg's default does, so that at full size the
   pixels are exactly Pillow's. */

#include "jpeg.h"

/* The inverse DCT of Loeffler, Ligtenberg and Moschytz, on eight columns at once. Its constants
   have 13 bits after the point. */
INLINE void transform_columns(Int32x8 *v, int rounding, int shift) {
    Int32x8 rotated = (v[2] + v[6]) * 4433;
    Int32x8 outer = rotated + v[2] * 6270, inner = rotated - v[6] * 15137;
    Int32x8 sum = (v[0] + v[4]) * 8192 + rounding, difference = (v[0] - v[4]) * 8192 + rounding;
    Int32x8 even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

    Int32x8 shared = (v[1] + v[3] + v[5] + v[7]) * 9633;
    Int32x8 of_1_7 = (v[1] + v[7]) * -7373, of_3_5 = (v[3] + v[5]) * -20995;
    Int32x8 of_3_7 = (v[3] + v[7]) * -16069 + shared, of_1_5 = (v[1] + v[5]) * -3196 + shared;
    Int32x8 odd[4] = {
        v[1] * 12299 + of_1_7 + of_1_5,
        v[3] * 25172 + of_3_5 + of_3_7,
        v[5] * 16819 + of_3_5 + of_1_5,
        v[7] * 2446 + of_1_7 + of_3_7,
    };
    for (int n = 0; n < 4; n++) {
        v[n] = (even[n] + odd[n]) >> shift;
        v[7 - n] = (even[n] - odd[n]) >> shift;
    }
}

INLINE void transpose(Int32x8 *v) {
    Int32x8 a[8], b[8];
    for (int n = 0; n < 8; n += 2) {
        a[n] = SHUFFLE(v[n], v[n + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        a[n + 1] = SHUFFLE(v[n], v[n + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int n = 0; n < 4; n++) {
        int from = n / 2 * 4 + n % 2;
        b[2 * n] = SHUFFLE(a[from], a[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        b[2 * n + 1] = SHUFFLE(a[from], a[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    for (int n = 0; n < 4; n++) {
        v[n] = SHUFFLE(b[n], b[n + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        v[n + 4] = SHUFFLE(b[n], b[n + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

/* Compilers do not find the instructions that widen and saturate, so AVX2 has its own two steps. */
#ifdef __AVX2__
#include <immintrin.h>

INLINE void widen(Int32x8 *wide, const int16_t *row) {
    *wide = (Int32x8)_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)row));
}

/* Each lane of `packed` gets the same lane of four vectors, as four bytes. */
INLINE void pack_bytes(Int32x8 *packed, const Int32x8 *v) {
    __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                        _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
    __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    *packed = (Int32x8)_mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
}
#else
INLINE void widen(Int32x8 *wide, const int16_t *row) {
    *wide = (Int32x8){row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7]};
}

INLINE void pack_bytes(Int32x8 *packed, const Int32x8 *v) {
    *packed = (Int32x8){0};
    for (int n = 0; n < 4; n++) {
        /* A comparison gives all ones where it holds. */
        Int32x8 byte = ((v[n] & (v[n] > 0)) | (v[n] > 255)) & 255;
        *packed |= byte << 8 * n;
    }
}
#endif

void inverse_dct(int16_t *coefficients, const int32_t *quantizer, uint8_t *out, size_t stride) {
    Int32x8 v[8], left, right;
    for (int n = 0; n < 8; n++) {
        widen(&v[n], coefficients + 8 * n);
        v[n] *= ((const Int32x8 *)quantizer)[n];
    }
    for (int n = 0; n < 4; n++) ((Int32x8 *)coefficients)[n] = (Int32x8){0};
    transform_columns(v, 1 << 10, 11);
    transpose(v);
    transform_columns(v, (1 << 17) + (128 << 18), 18);
    pack_bytes(&left, v);
    pack_bytes(&right, v + 4);
    Int32x8 rows[2] = {SHUFFLE(left, right, 0, 8, 1, 9, 2, 10, 3, 11),
                       SHUFFLE(left, right, 4, 12, 5, 13, 6, 14, 7, 15)};
    for (int n = 0; n < 8; n++) memcpy(out + n * stride, (uint8_t *)rows + 8 * n, 8);
}

void fill_block(int dc, const int32_t *quantizer, uint8_t *out, size_t stride) {
    int level = 128 + ((dc * quantizer[0] + 4) >> 3);
    for (int n = 0; n < 8; n++) memset(out + n * stride, CLAMP(level, 0, 255), 8);
}

static int is_shrunk(const Component *component) {
    return component->shrink_x > 1 || component->shrink_y > 1;
}

static size_t rows_in_an_mcu(const Component *component) {
    return 8 * component->down / component->shrink_y;
}

int prepare_planes(Workspace *work, Jpeg *jpeg, const Region *region) {
    int times = region->times;
    /* Subsampled colour is smoothed with its neighbours. */
    int margin_x = times == 1 && jpeg->mcu_width > 8 ? 2 : 0;
    int margin_y = times == 1 && jpeg->mcu_height > 8 ? 2 : 0;
    int right = (region->left + region->width) * times + margin_x;
    int bottom = (region->top + region->height) * times + margin_y;
    jpeg->first_column = MAX(0, region->left * times - margin_x) / jpeg->mcu_width;
    jpeg->first_row = MAX(0, region->top * times - margin_y) / jpeg->mcu_height;
    jpeg->end_column = MIN(jpeg->columns, DIVIDE_UP(right, jpeg->mcu_width));
    jpeg->end_row = MIN(jpeg->rows, DIVIDE_UP(bottom, jpeg->mcu_height));

    /* The first component is the largest, and each gets as much room. */
    size_t columns = jpeg->end_column - jpeg->first_column, rows = jpeg->end_row - jpeg->first_row;
    size_t strip_size = columns * jpeg->mcu_width * jpeg->mcu_height;
    size_t plane_size = strip_size * rows / (times * times);
    uint8_t *planes = reserve(&work->planes, 3 * plane_size);
    uint8_t *strips = reserve(&work->strips, 3 * strip_size);
    if (!planes || !strips || !reserve(&work->rows, 4 * (columns * jpeg->mcu_width + 4))) return 0;
    for (int n = 0; n < jpeg->component_count; n++) {
        Component *component = &jpeg->components[n];
        component->shrink_x = MAX(1, times * 8 * component->across / jpeg->mcu_width);
        component->shrink_y = MAX(1, times * 8 * component->down / jpeg->mcu_height);
        component->strip_width = columns * 8 * component->across;
        component->plane_width = component->strip_width / component->shrink_x;
        component->plane = planes + n * plane_size;
        component->strip = strips + n * strip_size;
    }
    return 1;
}

static uint8_t *plane_at_mcu_row(const Jpeg *jpeg, const Component *component, int row) {
    size_t rows_above = (row - jpeg->first_row) * rows_in_an_mcu(component);
    return component->plane + rows_above * component->plane_width;
}

void begin_mcu_row(Jpeg *jpeg, int row) {
    for (int n = 0; n < jpeg->component_count; n++) {
        Component *component = &jpeg->components[n];
        if (!is_shrunk(component)) component->strip = plane_at_mcu_row(jpeg, component, row);
    }
}

INLINE void average_across(const uint16_t *restrict sums, uint8_t *restrict out, size_t count,
                           int across, int shift) {
    for (size_t x = 0; x < count; x++) {
        uint16_t sum = 1 << (shift - 1);
        for (int n = 0; n < across; n++) sum += sums[across * x + n];
        out[x] = sum >> shift;
    }
}

/* Make the strips smaller, by the mean of each box of pixels. */
void end_mcu_row(Workspace *work, const Jpeg *jpeg, int row) {
    uint16_t *restrict sums = work->rows.memory;
    for (int n = 0; n < jpeg->component_count; n++) {
        const Component *component = &jpeg->components[n];
        if (!is_shrunk(component)) continue;
        const uint8_t *restrict in = component->strip;
        uint8_t *out = plane_at_mcu_row(jpeg, component, row);
        size_t width = component->strip_width, count = component->plane_width;
        int shift = __builtin_ctz(component->shrink_x * component->shrink_y);
        for (size_t y = 0; y < rows_in_an_mcu(component); y++, out += count) {
            memset(sums, 0, width * sizeof *sums);
            for (int line = 0; line < component->shrink_y; line++, in += width)
                for (size_t x = 0; x < width; x++) sums[x] += in[x];
            /* With a constant, the compiler can vectorise each. */
            switch (component->shrink_x) {
            case 1: average_across(sums, out, count, 1, shift); break;
            case 2: average_across(sums, out, count, 2, shift); break;
            case 4: average_across(sums, out, count, 4, shift); break;
            default: average_across(sums, out, count, 8, shift);
            }
        }
    }
}

/* A component's samples for the row `y` of the region. `room` may be used to hold them. */
static const uint8_t *component_row(const Jpeg *jpeg, const Component *component,
                                    const Region *region, int y, uint8_t *restrict room,
                                    uint16_t *restrict sums) {
    int is_narrow = region->times == 1 && 8 * component->across < jpeg->mcu_width;
    int is_short = region->times == 1 && 8 * component->down < jpeg->mcu_height;
    int plane_left = jpeg->first_column * 8 * component->across / component->shrink_x;
    int plane_top = jpeg->first_row * (int)rows_in_an_mcu(component);
    int left = region->left, near_y = y, far_y = y;
    if (is_short) {
        near_y = y / 2;
        far_y = CLAMP(near_y + (y % 2 ? 1 : -1), 0, (jpeg->height - 1) / 2);
    }
    const uint8_t *restrict near = component->plane + (near_y - plane_top) * component->plane_width;
    const uint8_t *restrict far = component->plane + (far_y - plane_top) * component->plane_width;
    if (!is_narrow) {
        near += left - plane_left;
        far += left - plane_left;
        if (!is_short) return near;
        int width = region->width, rounding = 1 + y % 2;
        for (int x = 0; x < width; x++) room[x] = (3 * near[x] + far[x] + rounding) >> 2;
        return room;
    }
    /* Three parts of the nearer sample and one of the further, down and then across. */
    int first = left / 2, count = (left + region->width - 1) / 2 - first + 1;
    int before = MAX(0, first - 1) - plane_left;
    int after = MIN((jpeg->width - 1) / 2, first + count) - plane_left;
    sums[0] = 3 * near[before] + far[before];
    sums[count + 1] = 3 * near[after] + far[after];
    near += first - plane_left;
    far += first - plane_left;
    for (int x = 0; x < count; x++) sums[x + 1] = 3 * near[x] + far[x];
    uint16_t even_rounding = is_short ? 8 : 4, odd_rounding = is_short ? 7 : 8;
    for (ptrdiff_t x = 0; x < count; x++) {
        room[2 * x] = (uint16_t)(3 * sums[x + 1] + sums[x] + even_rounding) >> 4;
        room[2 * x + 1] = (uint16_t)(3 * sums[x + 1] + sums[x + 2] + odd_rounding) >> 4;
    }
    return room + left % 2;
}

/* JFIF's conversion, with 16 bits after the point. */
static void convert_colour(const uint8_t *restrict luma, const uint8_t *restrict cb,
                           const uint8_t *restrict cr, uint32_t *restrict out, size_t count) {
    for (size_t x = 0; x < count; x++) {
        int16_t y = luma[x], u = cb[x] - 128, v = cr[x] - 128;
        int16_t red = y + v + (int16_t)((26345 * v + 32768) >> 16);
        int16_t green = y - v + (int16_t)((18734 * v - 22554 * u + 32768) >> 16);
        int16_t blue = y + 2 * u + (int16_t)((-14942 * u + 32768) >> 16);
        uint16_t lower = CLAMP(red, 0, 255) | CLAMP(green, 0, 255) << 8;
        out[x] = lower | (uint32_t)(uint16_t)CLAMP(blue, 0, 255) << 16;
    }
}

void planes_to_rgb(Workspace *work, const Jpeg *jpeg, const Region *region) {
    size_t width = region->width;
    uint8_t *rooms = work->rows.memory;
    uint16_t *sums = (uint16_t *)(rooms + 2 * (width + 2));
    for (int row = 0; row < region->height; row++) {
        uint32_t *restrict out = region->pixels + row * width;
        const uint8_t *rows[3];
        for (int n = 0; n < jpeg->component_count; n++) {
            uint8_t *room = rooms + (n == 2 ? width + 2 : 0);
            rows[n] = component_row(jpeg, &jpeg->components[n], region, region->top + row, room, sums);
        }
        if (jpeg->component_count == 3) {
            convert_colour(rows[0], rows[1], rows[2], out, width);
        } else {
            for (size_t x = 0; x < width; x++) out[x] = rows[0][x] * 0x010101;
        }
    }
}
