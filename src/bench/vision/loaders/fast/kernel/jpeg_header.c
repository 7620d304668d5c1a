/* The markers of a JPEG. Whatever is unusual or damaged is refused, and left to the libraries. */

#include "jpeg.h"

enum {
    BASELINE_FRAME = 0xC0, EXTENDED_FRAME = 0xC1, HUFFMAN_TABLES = 0xC4, FIRST_RESTART = 0xD0,
    LAST_RESTART = 0xD7, END_OF_IMAGE = 0xD9, START_OF_SCAN = 0xDA, QUANTIZERS = 0xDB,
    RESTART_INTERVAL = 0xDD, FIRST_APPLICATION = 0xE0, ADOBE = 0xEE, LAST_APPLICATION = 0xEF,
    COMMENT = 0xFE,
};
/* The index holds positions in 32 bits. */
static const size_t LARGEST_FILE = (size_t)1 << 28;
/* libjpeg smooths the colour of narrower images in another way. */
static const int NARROWEST = 5;

static int big_endian(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static int read_frame(Jpeg *jpeg, const uint8_t *data, size_t size) {
    if (jpeg->component_count || size < 6 || data[0] != 8) return 0;
    int count = data[5];
    if ((count != 1 && count != 3) || size != 6 + 3 * (size_t)count) return 0;
    jpeg->component_count = count;
    jpeg->height = big_endian(data + 1);
    jpeg->width = big_endian(data + 3);
    if (jpeg->width < NARROWEST || jpeg->height < 1) return 0;
    for (int n = 0; n < count; n++) {
        const uint8_t *entry = data + 6 + 3 * n;
        int across = entry[1] >> 4, down = entry[1] & 15, most = n ? 1 : 2;
        if (across < 1 || across > most || down < 1 || down > most || entry[2] > 3) return 0;
        /* A scan of one component is never interleaved, whatever its factors say. */
        if (count == 1) across = down = 1;
        jpeg->components[n] = (Component){
            .id = entry[0], .across = across, .down = down, .quantizer_number = entry[2]};
    }
    jpeg->mcu_width = 8 * jpeg->components[0].across;
    jpeg->mcu_height = 8 * jpeg->components[0].down;
    jpeg->columns = DIVIDE_UP(jpeg->width, jpeg->mcu_width);
    jpeg->rows = DIVIDE_UP(jpeg->height, jpeg->mcu_height);
    return 1;
}

static int read_quantizers(Jpeg *jpeg, const uint8_t *data, size_t size, int *defined) {
    for (; size; data += 65, size -= 65) {
        /* The upper half of the first byte marks a table of 16 bits, which is not baseline. */
        if (size < 65 || data[0] > 3) return 0;
        for (int k = 0; k < 64; k++) jpeg->quantizers[data[0]][ZIGZAG[k]] = data[1 + k];
        *defined |= 1 << data[0];
    }
    return 1;
}

static int read_huffman_tables(Jpeg *jpeg, const uint8_t *data, size_t size) {
    while (size) {
        if (size < 17 || data[0] >> 4 > 1 || (data[0] & 15) > 3) return 0;
        size_t count = 0;
        for (int length = 1; length <= 16; length++) count += data[length];
        if (count > 256 || size < 17 + count) return 0;
        Huffman *table = &jpeg->tables[data[0] >> 4][data[0] & 15];
        table->is_ac = data[0] >> 4;
        table->counts = data + 1;
        table->symbols = data + 17;
        data += 17 + count;
        size -= 17 + count;
    }
    return 1;
}

static int read_scan_header(Jpeg *jpeg, const uint8_t *data, size_t size, int quantizers) {
    int count = jpeg->component_count;
    if (!count || size != 4 + 2 * (size_t)count || data[0] != count) return 0;
    if (memcmp(data + size - 3, "\x00\x3F\x00", 3)) return 0; /* all of each coefficient */
    for (int n = 0; n < count; n++) {
        Component *component = &jpeg->components[n];
        int id = data[1 + 2 * n], dc = data[2 + 2 * n] >> 4, ac = data[2 + 2 * n] & 15;
        if (id != component->id || dc > 3 || ac > 3) return 0;
        if (n && id <= jpeg->components[n - 1].id) return 0; /* as in RGB, by its letters */
        if (!(quantizers >> component->quantizer_number & 1)) return 0;
        if (!build_huffman(&jpeg->tables[0][dc]) || !build_huffman(&jpeg->tables[1][ac])) return 0;
        component->quantizer = jpeg->quantizers[component->quantizer_number];
        component->dc = &jpeg->tables[0][dc];
        component->ac = &jpeg->tables[1][ac];
    }
    return 1;
}

/* Copy the scan without the zero that follows each 0xFF. Restart markers stay in it. */
static int copy_scan(Workspace *work, Jpeg *jpeg, const uint8_t *data, const uint8_t *end) {
    uint8_t *scan = reserve(&work->scan, (size_t)(end - data) + SCAN_PADDING), *out = scan;
    if (!scan) return 0;
    for (;;) {
        const uint8_t *mark = memchr(data, 0xFF, end - data);
        if (!mark || end - mark < 2) return 0;
        memcpy(out, data, mark - data);
        out += mark - data;
        data = mark + 2;
        if (mark[1] == END_OF_IMAGE) break;
        *out++ = 0xFF;
        if (!mark[1]) continue;
        if (mark[1] < FIRST_RESTART || mark[1] > LAST_RESTART || !jpeg->restart_interval) return 0;
        *out++ = mark[1];
    }
    memset(out, 0, SCAN_PADDING);
    jpeg->scan = scan;
    jpeg->scan_bits = 8 * (size_t)(out - scan);
    return 1;
}

/* Adobe's marker may say that three components are not YCbCr. */
static int keeps_ycbcr(const uint8_t *data, size_t size) {
    return size < 12 || memcmp(data, "Adobe", 5) || data[11] == 1;
}

int parse_jpeg(Workspace *work, Jpeg *jpeg, const uint8_t *data, size_t size) {
    if (size < 2 || size > LARGEST_FILE || big_endian(data) != 0xFFD8) return 0;
    jpeg->component_count = jpeg->restart_interval = 0;
    for (int n = 0; n < 8; n++) {
        jpeg->tables[n / 4][n % 4].counts = NULL;
        jpeg->tables[n / 4][n % 4].is_built = 0;
    }
    const uint8_t *end = data + size;
    int quantizers = 0, is_ycbcr = 1;
    for (data += 2; end - data >= 4 && data[0] == 0xFF;) {
        int marker = data[1], length = big_endian(data + 2) - 2, is_sound;
        const uint8_t *segment = data + 4;
        if (length < 0 || length > end - segment) return 0;
        data = segment + length;
        switch (marker) {
        case BASELINE_FRAME:
        case EXTENDED_FRAME:
            is_sound = read_frame(jpeg, segment, length);
            break;
        case QUANTIZERS:
            is_sound = read_quantizers(jpeg, segment, length, &quantizers);
            break;
        case HUFFMAN_TABLES:
            is_sound = read_huffman_tables(jpeg, segment, length);
            break;
        case RESTART_INTERVAL:
            is_sound = length == 2;
            if (is_sound) jpeg->restart_interval = big_endian(segment);
            break;
        case START_OF_SCAN:
            return (is_ycbcr || jpeg->component_count == 1) &&
                   read_scan_header(jpeg, segment, length, quantizers) &&
                   copy_scan(work, jpeg, data, end);
        default:
            if (marker == ADOBE) is_ycbcr &= keeps_ycbcr(segment, length);
            is_sound = marker == COMMENT ||
                       (marker >= FIRST_APPLICATION && marker <= LAST_APPLICATION);
        }
        if (!is_sound) return 0;
    }
    return 0;
}
