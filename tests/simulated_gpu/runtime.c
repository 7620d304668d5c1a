// The CUDA runtime API, as far as PyTorch uses it. What waits for what follows NVIDIA's
// "API synchronization behavior".
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "machine.h"

// The driver sends so small a copy along with its commands, whatever memory it comes from.
#define INLINE_COPY_BYTES 65536
// A larger copy from pinned memory is not carried out, since a real one costs the host nothing.
#define LARGEST_REAL_COPY_BYTES (1 << 20)

// Devices

cudaError_t cudaGetDeviceCount(int *count) {
  if (!initialize()) return cudaErrorInitializationError;
  *count = device_count();
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int *device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device >= device_count()) return cudaErrorInvalidDevice;
  current_device = device;
  add_memory(card_of(device), 0);
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) { return (int)cuDriverGetVersion(version); }

cudaError_t cudaRuntimeGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  return (int)cuDeviceGetAttribute(value, (int)attribute, device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  Controls *controls = &machine()->controls;
  *properties = (struct cudaDeviceProp){
      .major = controls->capability / 10,
      .minor = controls->capability % 10,
      .totalGlobalMem = CARD_BYTES,
      .l2CacheSize = 50 << 20,
      .multiProcessorCount = 132,
      .warpSize = 32,
      .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 2048,
      .maxBlocksPerMultiProcessor = 32,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {2147483647, 65535, 65535},
      .sharedMemPerBlock = 49152,
      .sharedMemPerBlockOptin = 232448,
      .sharedMemPerMultiprocessor = 233472,
      .regsPerBlock = 65536,
      .regsPerMultiprocessor = 65536,
  };
  strcpy(properties->name, card_name(controls->mig));
  uuid_of(card_of(device), controls->mig, properties->uuid.bytes);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
  COUNT(synchronizations);
  spin_until(device_done_at());
  return cudaSuccess;
}

// Memory. It is all the host's, and takes up no room until it is written to.

typedef struct Block {
  char *start;
  size_t bytes;
  enum cudaMemoryType type;
  int device;
  struct Block *next;
} Block;

static Block *blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static cudaError_t allocate(void **pointer, size_t bytes, enum cudaMemoryType type) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *pointer = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (*pointer == MAP_FAILED) return cudaErrorMemoryAllocation;
  add_memory(card_of(current_device), type == cudaMemoryTypeDevice ? bytes : 0);
  Block *block = malloc(sizeof(Block));
  pthread_mutex_lock(&blocks_lock);
  *block = (Block){*pointer, bytes, type, current_device, blocks};
  blocks = block;
  pthread_mutex_unlock(&blocks_lock);
  return cudaSuccess;
}

// Pageable memory is in no block, and has the type cudaMemoryTypeUnregistered.
static Block find_block(const char *address, bool remove) {
  Block found = {.type = cudaMemoryTypeUnregistered};
  pthread_mutex_lock(&blocks_lock);
  for (Block **link = &blocks; *link; link = &(*link)->next) {
    Block *block = *link;
    if (address >= block->start && address < block->start + block->bytes) {
      found = *block;
      if (remove) {
        *link = block->next;
        free(block);
      }
      break;
    }
  }
  pthread_mutex_unlock(&blocks_lock);
  return found;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  if (used_memory(card_of(current_device)) + bytes > CARD_BYTES) return cudaErrorMemoryAllocation;
  return allocate(pointer, bytes, cudaMemoryTypeDevice);
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  return allocate(pointer, bytes, cudaMemoryTypeHost);
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer) return cudaSuccess;
  cudaDeviceSynchronize();
  Block block = find_block(pointer, true);
  if (block.type == cudaMemoryTypeDevice) add_memory(card_of(block.device), -block.bytes);
  munmap(block.start, block.bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *pointer) { return cudaFree(pointer); }

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  *total_bytes = CARD_BYTES;
  *free_bytes = CARD_BYTES - used_memory(card_of(current_device));
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer) {
  Block block = find_block(pointer, false);
  *attributes = (struct cudaPointerAttributes){.type = block.type, .device = block.device};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t handle) {
  bool from_pageable = find_block(from, false).type == cudaMemoryTypeUnregistered;
  bool to_pageable = find_block(to, false).type == cudaMemoryTypeUnregistered;
  if (from_pageable || to_pageable || bytes <= LARGEST_REAL_COPY_BYTES) memmove(to, from, bytes);
  run_copy(stream_of(handle), bytes);
  if (to_pageable || (from_pageable && bytes > INLINE_COPY_BYTES)) {
    COUNT(pageable_copies);
    cudaStreamSynchronize(handle);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, NULL);
  return cudaStreamSynchronize(NULL);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t handle) {
  if (bytes <= LARGEST_REAL_COPY_BYTES) memset(to, value, bytes);
  run_kernel(stream_of(handle), machine()->controls.kernel_seconds);
  return cudaSuccess;
}

// Streams and events

struct CUevent_st {
  double moment;
  unsigned flags;
};

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned flags, int priority) {
  *handle = (cudaStream_t)new_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return stream_of(handle)->free_at > now() ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  if (stream_of(handle)->is_capturing) return cudaErrorStreamCaptureUnsupported;
  COUNT(synchronizations);
  spin_until(done_at(stream_of(handle)));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  Stream *stream = stream_of(handle);
  if (event->moment > stream->free_at) stream->free_at = event->moment;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  (*event)->flags = flags;
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  event->moment = done_at(stream_of(handle));
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
  return cudaEventRecord(event, handle);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->moment > now() ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  COUNT(synchronizations);
  if (event->flags & cudaEventBlockingSync)
    sleep_until(event->moment);
  else
    spin_until(event->moment);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (cudaEventQuery(start) || cudaEventQuery(end)) return cudaErrorNotReady;
  *milliseconds = 1000 * (end->moment - start->moment);
  return cudaSuccess;
}

// Kernels. All take the same time, but for that of `torch.cuda._sleep(cycles)`.

static const void *sleep_kernel;
static __thread cudaStream_t launch_stream;

void __cudaRegisterFunction(void **binary, const void *function, char *name) {
  if (strstr(name, "spin_kernelEl")) sleep_kernel = function;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
  *kernel = function;
  return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t handle) {
  launch_stream = handle;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                       cudaStream_t *handle) {
  *handle = launch_stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t handle) {
  double seconds = machine()->controls.kernel_seconds;
  if (kernel == sleep_kernel) seconds = *(int64_t *)arguments[0] / CYCLES_PER_SECOND;
  run_kernel(stream_of(handle), seconds);
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t handle) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, handle);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel,
                                void **arguments) {
  return cudaLaunchKernel(kernel, config->gridDim, config->blockDim, arguments, 0, config->stream);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
  int capability = machine()->controls.capability;
  *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024,
                                            .numRegs = 32,
                                            .ptxVersion = capability,
                                            .binaryVersion = capability};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, const void *kernel,
                                                                   int threads, size_t shared,
                                                                   unsigned flags) {
  *count = 2;
  return cudaSuccess;
}

// CUDA graphs. Replaying one is a single launch, as long as all that was captured.

struct CUgraph_st {
  double seconds;
};

static unsigned long long capture_number;
static cudaGraph_t captured_graph;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, enum cudaStreamCaptureMode mode) {
  stream_of(handle)->is_capturing = true;
  stream_of(handle)->captured_seconds = 0;
  capture_number++;
  captured_graph = calloc(1, sizeof *captured_graph);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, enum cudaStreamCaptureStatus *status) {
  bool is_capturing = stream_of(handle)->is_capturing;
  *status = is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *number, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *node_count) {
  if (number) *number = capture_number;
  if (graph) *graph = captured_graph;
  if (node_count) *node_count = 0;
  return cudaStreamIsCapturing(handle, status);
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph) {
  stream_of(handle)->is_capturing = false;
  captured_graph->seconds = stream_of(handle)->captured_seconds;
  *graph = captured_graph;
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  *count = graph->seconds > 0;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  *executable = (cudaGraphExec_t)graph;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  run_kernel(stream_of(handle), ((cudaGraph_t)executable)->seconds);
  return cudaSuccess;
}
