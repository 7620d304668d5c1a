/* Decoding a region, and the index that lets that start in the middle of an image.

A block's place in the scan is known only once all blocks before it have been read, and its DC
coefficient is stored as a difference from the last. So the first time that a row of MCUs is read,
the decoder's state is kept at the start of each run of them. Later, only the crop's runs are read. */

#include <unistd.h>

#include "jpeg.h"

/* The width of a run. */
enum { RUN_PIXELS = 64 };

/* In the file it is followed by a State for each run of the image, and one for its end. */
typedef struct {
    /* Of the whole JPEG, so that a change is noticed. */
    uint64_t hash;
    /* The rows of MCUs that have their States. The first run after them has its own too. */
    uint64_t known_rows;
} Header;

INLINE uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

static uint64_t hash_of(const uint8_t *data, size_t size) {
    uint64_t hash = size, lanes[4] = {1, 2, 3, 4}, words[4];
    for (; size >= sizeof words; data += sizeof words, size -= sizeof words) {
        memcpy(words, data, sizeof words);
        for (int n = 0; n < 4; n++) lanes[n] = mixed(lanes[n], words[n]);
    }
    for (int n = 0; n < 4; n++) hash = mixed(hash, lanes[n]);
    for (size_t n = 0; n < size; n++) hash = mixed(hash, data[n]);
    return hash;
}

static int run_length(const Jpeg *jpeg) { return RUN_PIXELS / jpeg->mcu_width; }

static size_t runs_above(const Jpeg *jpeg, int row) {
    return (size_t)row * DIVIDE_UP(jpeg->columns, run_length(jpeg));
}

static int decode_known_row(const Jpeg *jpeg, int row, const State *runs) {
    int run = jpeg->first_column / run_length(jpeg);
    State state = runs[run];
    return skip_mcus(jpeg, &state, row, run * run_length(jpeg), jpeg->first_column) &&
           decode_mcus(jpeg, &state, row, jpeg->first_column, jpeg->end_column);
}

/* Only the State of its first run is known. This sets the others, and the next row's first. */
static int read_new_row(const Jpeg *jpeg, int row, State *runs) {
    State state = *runs;
    for (int start = 0; start < jpeg->columns; start += run_length(jpeg)) {
        int end = MIN(jpeg->columns, start + run_length(jpeg));
        int from = row >= jpeg->first_row ? CLAMP(jpeg->first_column, start, end) : end;
        int to = CLAMP(jpeg->end_column, from, end);
        if (!skip_mcus(jpeg, &state, row, start, from) ||
            !decode_mcus(jpeg, &state, row, from, to) || !skip_mcus(jpeg, &state, row, to, end))
            return 0;
        *++runs = state;
    }
    return 1;
}

static int decode_rows(Workspace *work, Jpeg *jpeg, State *states, int known_rows) {
    for (int row = MIN(known_rows, jpeg->first_row); row < jpeg->end_row; row++) {
        State *runs = states + runs_above(jpeg, row);
        if (row >= jpeg->first_row) begin_mcu_row(jpeg, row);
        if (!(row < known_rows ? decode_known_row(jpeg, row, runs) : read_new_row(jpeg, row, runs)))
            return 0;
        if (row >= jpeg->first_row) end_mcu_row(work, jpeg, row);
    }
    return 1;
}

static ssize_t bytes_of_states(const Jpeg *jpeg, int rows) {
    return sizeof(State) * (runs_above(jpeg, rows) + 1);
}

/* Two threads may have the same image at the end of an epoch. So the States are written before the
   Header that vouches for them, and are read after it. Both threads write the same States. */
static int read_index(const Jpeg *jpeg, int descriptor, int64_t at, uint64_t hash, State *states) {
    Header header;
    if (pread(descriptor, &header, sizeof header, at) != sizeof header) return 0;
    if (header.hash != hash || header.known_rows > (uint64_t)jpeg->rows) return 0;
    ssize_t size = bytes_of_states(jpeg, header.known_rows);
    return pread(descriptor, states, size, at + sizeof header) == size ? (int)header.known_rows : 0;
}

static int write_index(const Jpeg *jpeg, int descriptor, int64_t at, uint64_t hash,
                       const State *states) {
    Header header = {hash, jpeg->end_row};
    ssize_t size = bytes_of_states(jpeg, jpeg->end_row);
    return pwrite(descriptor, states, size, at + sizeof header) == size &&
           pwrite(descriptor, &header, sizeof header, at) == sizeof header;
}

int decode_jpeg(Workspace *work, Sample *sample, const Region *region, IndexFile *file) {
    Jpeg *jpeg = reserve(&work->jpeg, sizeof(Jpeg));
    if (!jpeg) return NO_MEMORY;
    if (!parse_jpeg(work, jpeg, sample->data, sample->size)) return REFUSED;
    if (jpeg->width != sample->width || jpeg->height != sample->height) return REFUSED;
    /* A block takes two bits or more, so a small file cannot ask for much memory. */
    if ((size_t)jpeg->columns * jpeg->rows > jpeg->scan_bits / 2) return REFUSED;
    State *states = reserve(&work->index, bytes_of_states(jpeg, jpeg->rows));
    if (!states || !prepare_planes(work, jpeg, region)) return NO_MEMORY;

    uint64_t hash = file ? hash_of(sample->data, sample->size) : 0;
    int known_rows = 0;
    if (file && sample->index_at >= 0)
        known_rows = read_index(jpeg, file->descriptor, sample->index_at, hash, states);
    /* A file that has changed may need more room than its old index has. */
    int has_room = known_rows > 0;
    if (sample->as_if_new) known_rows = 0;
    states[0] = (State){0};
    if (!decode_rows(work, jpeg, states, known_rows)) return REFUSED;
    planes_to_rgb(work, jpeg, region);
    if (!file) return DECODED;

    if (!has_room) {
        int64_t size = sizeof(Header) + bytes_of_states(jpeg, jpeg->rows);
        sample->index_at = __atomic_fetch_add(&file->end, DIVIDE_UP(size, 16) * 16, __ATOMIC_RELAXED);
    }
    if (jpeg->end_row > known_rows &&
        !write_index(jpeg, file->descriptor, sample->index_at, hash, states))
        return DECODED;
    return known_rows ? FROM_INDEX : INDEXED;
}
