// cuBLAS and cuDNN. Each operation is one kernel. PyTorch is made to use cuDNN's version 7 API.
//
// These calls take up to thirty arguments, and a function here names only the first few.
#include <stdlib.h>

#include "machine.h"

// What the hungriest convolution algorithm needs. It is given back once all have been tried.
#define TUNING_WORKSPACE_BYTES (2ll << 30)

typedef struct {
  void *stream;
} Handle;

static int create(Handle **handle) {
  *handle = calloc(1, sizeof(Handle));
  return 0;
}

static int set_stream(Handle *handle, void *stream) {
  handle->stream = stream;
  return 0;
}

static int one_kernel(Handle *handle) {
  run_kernel(stream_of(handle->stream), machine()->controls.kernel_seconds);
  return 0;
}

#define DEFINE(name, as) __typeof__(as) name __attribute__((alias(#as)));

DEFINE(cublasCreate_v2, create)
DEFINE(cublasSetStream_v2, set_stream)
DEFINE(cublasSgemm_v2, one_kernel)
DEFINE(cublasSgemv_v2, one_kernel)
DEFINE(cublasSdot_v2, one_kernel)
DEFINE(cublasSgemmEx, one_kernel)
DEFINE(cublasSgemmStridedBatched, one_kernel)
DEFINE(cublasGemmEx, one_kernel)
DEFINE(cublasGemmStridedBatchedEx, one_kernel)

DEFINE(cudnnCreate, create)
DEFINE(cudnnSetStream, set_stream)
DEFINE(cudnnConvolutionForward, one_kernel)
DEFINE(cudnnConvolutionBackwardData, one_kernel)
DEFINE(cudnnConvolutionBackwardFilter, one_kernel)
DEFINE(cudnnBatchNormalizationForwardInference, one_kernel)
DEFINE(cudnnBatchNormalizationForwardTrainingEx, one_kernel)
DEFINE(cudnnBatchNormalizationBackwardEx, one_kernel)

// Choosing a convolution's algorithm. The three kinds of cudnnConvolution*AlgoPerf_t are alike.
typedef struct {
  int algorithm, status;
  float milliseconds;
  size_t workspace_bytes;
  int is_deterministic, math_type, reserved[3];
} Performance;

static int guess_algorithm(Handle *handle, void *a, void *b, void *convolution, void *c, int wanted,
                           int *count, Performance *results) {
  *count = 1;
  *results = (Performance){.algorithm = 1, .is_deterministic = true};
  return 0;
}

// This is the autotuning of `cudnn.benchmark`, once for each layer and shape.
static int find_algorithm(Handle *handle, void *a, void *a_data, void *b, void *b_data,
                          void *convolution, void *c, void *c_data, int wanted, int *count,
                          Performance *results) {
  COUNT(tunings);
  Stream *stream = stream_of(handle->stream);
  add_memory(stream->card, TUNING_WORKSPACE_BYTES);
  run_kernel(stream, machine()->controls.tuning_seconds);
  sleep_until(done_at(stream));
  add_memory(stream->card, -TUNING_WORKSPACE_BYTES);
  return guess_algorithm(handle, a, b, convolution, c, wanted, count, results);
}

static int workspace_size(Handle *handle, void *a, void *b, void *convolution, void *c,
                          int algorithm, size_t *bytes) {
  *bytes = 0;
  return 0;
}

DEFINE(cudnnGetConvolutionForwardAlgorithm_v7, guess_algorithm)
DEFINE(cudnnGetConvolutionBackwardDataAlgorithm_v7, guess_algorithm)
DEFINE(cudnnGetConvolutionBackwardFilterAlgorithm_v7, guess_algorithm)
DEFINE(cudnnFindConvolutionForwardAlgorithmEx, find_algorithm)
DEFINE(cudnnFindConvolutionBackwardDataAlgorithmEx, find_algorithm)
DEFINE(cudnnFindConvolutionBackwardFilterAlgorithmEx, find_algorithm)
DEFINE(cudnnGetConvolutionForwardWorkspaceSize, workspace_size)
DEFINE(cudnnGetConvolutionBackwardDataWorkspaceSize, workspace_size)
DEFINE(cudnnGetConvolutionBackwardFilterWorkspaceSize, workspace_size)

// Batch normalisation needs no workspace.

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Handle *handle, int mode, int ops,
                                                             void *x, void *z, void *y, void *scale,
                                                             void *activation, size_t *bytes) {
  *bytes = 0;
  return 0;
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Handle *handle, int mode, int ops, void *x,
                                                      void *y, void *dy, void *dz, void *dx,
                                                      void *scale, void *activation,
                                                      size_t *bytes) {
  *bytes = 0;
  return 0;
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Handle *handle, int mode, int ops,
                                                         void *activation, void *x, size_t *bytes) {
  *bytes = 0;
  return 0;
}
