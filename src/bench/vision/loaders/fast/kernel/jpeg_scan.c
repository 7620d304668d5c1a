/* Huffman decoding of the scan, two symbols at a lookup where they fit. */

#include "jpeg.h"

#define SPARE8 64, 64, 64, 64, 64, 64, 64, 64
#define SPARE64 SPARE8, SPARE8, SPARE8, SPARE8, SPARE8, SPARE8, SPARE8, SPARE8
const uint8_t ZIGZAG[256] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
    SPARE64, SPARE64, SPARE64,
};

/* `sign` is the first bit after the code, which is 0 for a negative value. */
static Symbol symbol_of(int is_ac, int symbol, int code, int length, int sign) {
    int size = is_ac ? symbol & 15 : symbol, advance = is_ac ? (symbol >> 4) + 1 : 0;
    if (size > (is_ac ? 10 : 11)) return (Symbol){length, BAD_CODE, 0};
    if (is_ac && !size && symbol != 0xF0) advance = symbol ? BAD_CODE : END_OF_BLOCK;
    int bias = -(code << size);
    if (!sign) bias -= (1 << size) - 1;
    return (Symbol){length + size, advance, (uint16_t)bias};
}

static Pair alone(Symbol symbol) { return (Pair){symbol, {symbol.bits, 0, symbol.bias}}; }

static void build_pairs(Huffman *table) {
    for (int bits = 0; bits < 1 << LOOKUP_BITS; bits++) {
        Symbol first = table->single[bits];
        table->pairs[bits] = alone(first);
        if (!first.bits || first.bits >= LOOKUP_BITS || first.advance >= BAD_CODE) continue;
        /* The second is known if it is the same whatever the bits beyond the lookup are. */
        int lowest = bits << first.bits & ((1 << LOOKUP_BITS) - 1);
        Symbol second = table->single[lowest];
        Symbol other = table->single[lowest | ((1 << first.bits) - 1)];
        if (!second.bits || memcmp(&second, &other, sizeof second)) continue;
        second.bias -= (uint32_t)(bits >> (LOOKUP_BITS - first.bits)) << second.bits;
        second.bits += first.bits;
        table->pairs[bits].second = second;
    }
}

int build_huffman(Huffman *table) {
    if (table->is_built || !table->counts) return table->is_built;
    memset(table->single, 0, sizeof table->single);
    const uint8_t *symbols = table->symbols;
    for (int length = 1, code = 0; length <= 16; length++, code *= 2) {
        int count = table->counts[length - 1];
        if (code + count >= 1 << length) return 0; /* no code may be all ones */
        for (int n = 0; n < count; n++, code++, symbols++) {
            if (!table->is_ac && *symbols > 15) return 0;
            if (length >= LOOKUP_BITS) continue;
            int span = 1 << (LOOKUP_BITS - length - 1);
            for (int sign = 0; sign < 2; sign++) {
                Symbol symbol = symbol_of(table->is_ac, *symbols, code, length, sign);
                Symbol *entries = table->single + (2 * code + sign) * span;
                for (int entry = 0; entry < span; entry++) entries[entry] = symbol;
            }
        }
    }
    if (table->is_ac) build_pairs(table);
    return table->is_built = 1;
}

/* The next 57 bits or more, from the top. */
INLINE uint64_t bits_at(const uint8_t *scan, size_t position) {
    uint64_t bytes;
    memcpy(&bytes, scan + position / 8, 8);
    return __builtin_bswap64(bytes) << position % 8;
}

__attribute__((noinline)) static Symbol long_symbol(const Huffman *table, uint64_t bits) {
    const uint8_t *symbols = table->symbols;
    for (int length = 1, first = 0; length <= 16; length++) {
        int code = bits >> (64 - length), count = table->counts[length - 1];
        if (code < first + count) {
            int sign = bits >> (63 - length) & 1;
            return symbol_of(table->is_ac, symbols[code - first], code, length, sign);
        }
        symbols += count;
        first = 2 * (first + count);
    }
    return (Symbol){16, BAD_CODE, 0};
}

INLINE int16_t value_of(Symbol symbol, uint64_t bits) {
    return (int16_t)((bits >> (-symbol.bits & 63)) + symbol.bias);
}

/* Read a block, and keep its AC coefficients unless `block` is NULL. Returns END_OF_BLOCK if it
   has none, another positive number if it has some, and 0 if it is damaged. */
INLINE int read_block(const uint8_t *scan, size_t *at, const Component *component, int16_t *dc,
                      int16_t *block) {
    size_t position = *at;
    uint64_t bits = bits_at(scan, position);
    Symbol symbol = component->dc->single[bits >> (64 - LOOKUP_BITS)];
    if (__builtin_expect(!symbol.bits, 0)) symbol = long_symbol(component->dc, bits);
    if (symbol.advance) return 0;
    *dc = (int16_t)(*dc + value_of(symbol, bits));

    const Pair *pairs = component->ac->pairs;
    size_t used = symbol.bits, place = 0;
    Pair rare;
    for (;;) {
        /* The lookup uses what is left of the last load, so that it need not wait for the next. */
        const Pair *pair = &pairs[bits << used >> (64 - LOOKUP_BITS)];
        position += used;
        bits = bits_at(scan, position);
        if (__builtin_expect(!pair->second.bits, 0)) {
            rare = alone(long_symbol(component->ac, bits));
            pair = &rare;
        }
        used = pair->second.bits;
        size_t first = place + pair->first.advance;
        place = first + pair->second.advance;
        if (block) {
            block[ZIGZAG[first]] = value_of(pair->first, bits);
            block[ZIGZAG[place]] = value_of(pair->second, bits);
        }
        if (place < 63) continue;
        /* If the first filled the block, the second's bits are really the next block's. */
        *at = position + (first >= 63 ? pair->first.bits : used);
        place = first >= 63 ? first : place;
        return place == 63 || place >= END_OF_BLOCK ? (int)place : 0;
    }
}

INLINE int read_mcus(const Jpeg *jpeg, State *state, int row, int column, int end, int decodes) {
    const uint8_t *scan = jpeg->scan;
    size_t position = state->position;
    int16_t dc[3] = {state->dc[0], state->dc[1], state->dc[2]}, block[64 + 16] = {0};
    for (; column < end; column++) {
        int number = row * jpeg->columns + column, interval = jpeg->restart_interval;
        if (position > jpeg->scan_bits) return 0;
        if (interval && number && number % interval == 0) {
            position = DIVIDE_UP(position, 8) * 8;
            unsigned marker = 0xFFD0 + (number / interval - 1) % 8;
            if (bits_at(scan, position) >> 48 != marker) return 0;
            position += 16;
            dc[0] = dc[1] = dc[2] = 0;
        }
        for (int n = 0; n < jpeg->component_count; n++) {
            const Component *component = &jpeg->components[n];
            int across = component->across, count = across * component->down;
            /* At an eighth of its size, a block is its DC coefficient. */
            int needs_ac = decodes && component->shrink_x * component->shrink_y < 64;
            for (int b = 0; b < count; b++) {
                int found = needs_ac ? read_block(scan, &position, component, &dc[n], block)
                                     : read_block(scan, &position, component, &dc[n], NULL);
                if (!found) return 0;
                if (!decodes) continue;
                /* `across` is 1 or 2. */
                size_t x = (column - jpeg->first_column) * across + (b & (across - 1));
                size_t y = b >> (across - 1), stride = component->strip_width;
                uint8_t *out = component->strip + 8 * (y * stride + x);
                if (needs_ac && found != END_OF_BLOCK) {
                    block[0] = dc[n];
                    inverse_dct(block, component->quantizer, out, stride);
                } else {
                    fill_block(dc[n], component->quantizer, out, stride);
                }
            }
        }
    }
    *state = (State){position, {dc[0], dc[1], dc[2]}};
    return position <= jpeg->scan_bits;
}

int skip_mcus(const Jpeg *jpeg, State *state, int row, int column, int end) {
    return column >= end || read_mcus(jpeg, state, row, column, end, 0);
}

int decode_mcus(const Jpeg *jpeg, State *state, int row, int column, int end) {
    return column >= end || read_mcus(jpeg, state, row, column, end, 1);
}
