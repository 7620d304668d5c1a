// nvJPEG, under torchvision's own decoder. It reads headers, and writes no pixels.
#include "machine.h"

#define SECONDS_AN_IMAGE 0.0002

enum { SUCCESS, BAD_JPEG = 3, JPEG_NOT_SUPPORTED };
enum { CSS_UNKNOWN = -1, CSS_444, CSS_422, CSS_420, CSS_440, CSS_411, CSS_410, CSS_GRAY, CSS_410V };

// Each of these bytes has a component's horizontal sampling factor, and then its vertical one.
static int subsampling_of(int luma, int blue, int red) {
  if (blue != 0x11 || red != 0x11) return CSS_UNKNOWN;
  switch (luma) {
    case 0x11: return CSS_444;
    case 0x21: return CSS_422;
    case 0x22: return CSS_420;
    case 0x12: return CSS_440;
    case 0x41: return CSS_411;
    case 0x42: return CSS_410;
    case 0x24: return CSS_410V;
    default: return CSS_UNKNOWN;
  }
}

int nvjpegGetImageInfo(void *handle, const unsigned char *data, size_t length, int *components,
                       int *subsampling, int *widths, int *heights) {
  for (size_t at = 2; at + 19 < length; at += 2 + (data[at + 2] << 8 | data[at + 3])) {
    const unsigned char *segment = data + at;
    if (segment[1] < 0xC0 || segment[1] > 0xC2) continue;  // not the start of the frame
    heights[0] = segment[5] << 8 | segment[6];
    widths[0] = segment[7] << 8 | segment[8];
    if (widths[0] == machine()->controls.refused_width) return JPEG_NOT_SUPPORTED;
    *components = segment[9];
    *subsampling = CSS_GRAY;
    if (*components > 1) *subsampling = subsampling_of(segment[11], segment[14], segment[17]);
    return SUCCESS;
  }
  return BAD_JPEG;
}

int nvjpegDecodeBatchedSupported(void *handle, void *image, int *is_unsupported) {
  *is_unsupported = 0;
  return SUCCESS;
}

static __thread int batch_size;

int nvjpegDecodeBatchedInitialize(void *handle, void *state, int size, int threads, int format) {
  batch_size = size;
  return SUCCESS;
}

// An H100's hardware decoder writes at once, whatever is still queued (pytorch/vision 9606). If the
// caller's earlier work is not done, as when it fills the outputs, the two race.
int nvjpegDecodeBatched(void *handle, void *state, const unsigned char **data, size_t *lengths,
                        void *outputs, void *stream) {
  if (last_stream && last_stream->free_at > now()) COUNT(racing_decodes);
  COUNT(decodes);
  run_kernel(stream_of(stream), batch_size * SECONDS_AN_IMAGE);
  return SUCCESS;
}
