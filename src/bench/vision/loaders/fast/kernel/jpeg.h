/* A baseline JPEG (ITU-T T.81). An MCU is the blocks of all components for one patch of pixels. */

#include "kernel.h"

enum { LOOKUP_BITS = 11, END_OF_BLOCK = 128, BAD_CODE = 64 };

/* A Huffman code together with the bits of the value that follow it. */
typedef struct {
    uint8_t bits;
    /* How far it moves along the zigzag, or END_OF_BLOCK, or BAD_CODE. */
    uint8_t advance;
    /* Added to all of those bits as a number, it gives the coefficient in the lower 16. */
    uint16_t bias;
} Symbol;

/* The second's `bits` include the first's. If only one fits, the second repeats it in place. */
typedef struct {
    Symbol first, second;
} Pair;

typedef struct {
    /* In the file: how many codes there are of each length from 1 to 16, and their symbols. */
    const uint8_t *counts, *symbols;
    int is_ac, is_built;
    /* By the next LOOKUP_BITS of the scan. `bits` is 0 for a longer code. */
    Symbol single[1 << LOOKUP_BITS];
    Pair pairs[1 << LOOKUP_BITS];
} Huffman;

typedef struct {
    /* Its blocks in an MCU, across and down. */
    int id, across, down, quantizer_number;
    const int32_t *quantizer;
    const Huffman *dc, *ac;
    /* The decoded MCUs, and the row of MCUs that is being decoded, before it is made smaller. */
    uint8_t *plane, *strip;
    size_t plane_width, strip_width;
    int shrink_x, shrink_y;
} Component;

typedef struct {
    int width, height, component_count, restart_interval;
    /* An MCU's size in pixels, and the image's in MCUs. */
    int mcu_width, mcu_height, columns, rows;
    /* The MCUs that are to be decoded. The ends are not among them. */
    int first_column, end_column, first_row, end_row;
    Component components[3];
    /* Without its stuffed bytes, and followed by SCAN_PADDING zeros. */
    const uint8_t *scan;
    size_t scan_bits;
    int32_t quantizers[4][64];
    Huffman tables[2][4];
} Jpeg;

/* The entropy decoder's state between two MCUs, before any restart marker. */
typedef struct __attribute__((packed)) {
    uint32_t position;
    int16_t dc[3];
} State;

/* More than the six blocks of an MCU and a restart marker can take. */
enum { SCAN_PADDING = 2048 };

/* From a place along the zigzag to one in the block. Places past its end lead to a spare, 64. */
extern const uint8_t ZIGZAG[256];

/* Each of these returns 0 if it cannot go on. */
int parse_jpeg(Workspace *work, Jpeg *jpeg, const uint8_t *data, size_t size);
int build_huffman(Huffman *table);
int prepare_planes(Workspace *work, Jpeg *jpeg, const Region *region);
/* The MCUs of a row, from one column up to another. */
int skip_mcus(const Jpeg *jpeg, State *state, int row, int column, int end);
int decode_mcus(const Jpeg *jpeg, State *state, int row, int column, int end);

/* It also clears the coefficients. */
void inverse_dct(int16_t *coefficients, const int32_t *quantizer, uint8_t *out, size_t stride);
void fill_block(int dc, const int32_t *quantizer, uint8_t *out, size_t stride);
void begin_mcu_row(Jpeg *jpeg, int row);
void end_mcu_row(Workspace *work, const Jpeg *jpeg, int row);
void planes_to_rgb(Workspace *work, const Jpeg *jpeg, const Region *region);
