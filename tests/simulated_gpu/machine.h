// The simulated machine: two cards, whose work takes time and computes nothing.
//
// A stream is only the moment at which its last piece of work will end. What the cards have done is
// kept in a file that all processes map, since NVML is read from another process than the trial's.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CARDS = 2, PROCESSES = 256, QUEUE_DEPTH = 1024, SLICES = 1 << 21 };

#define SLICE_SECONDS 0.01
#define CARD_BYTES (80ull << 30)
#define CYCLES_PER_SECOND 1e9
#define BYTES_PER_SECOND 25e9

// The values of Controls.mig. In a container, NVML refuses to describe the card that is divided.
enum { NO_MIG, MIG, MIG_IN_CONTAINER };

// Tests set and read these. `Controls` in __init__.py has the same fields, and explains them.
typedef struct {
  double started, started_unix, kernel_seconds, tuning_seconds;
  int64_t cuda_version, capability, mig, refused_width;
  int64_t launches, synchronizations, pageable_copies, tunings, decodes, racing_decodes;
} Controls;

typedef struct {
  Controls controls;
  struct {
    int pid;
    int64_t bytes[CARDS];
  } processes[PROCESSES];
  // For each card and slice of time, how long kernels ran in it.
  uint32_t busy_nanoseconds[CARDS][SLICES];
} Machine;

typedef struct Stream {
  int card;
  double free_at;
  // When each of the last QUEUE_DEPTH pieces of work ends.
  double ends[QUEUE_DEPTH];
  uint64_t count;
  // While a CUDA graph is captured, work is only added up.
  bool is_capturing;
  double captured_seconds;
  struct Stream *next;
} Stream;

#define COUNT(counter) __atomic_add_fetch(&machine()->controls.counter, 1, __ATOMIC_RELAXED)

Machine *machine(void);
double now(void);

// Cards are numbered as by NVML, and devices as by CUDA.
int device_count(void);
int card_of(int device);
void uuid_of(int card, bool of_mig_instance, char bytes[16]);
void uuid_text(int card, bool of_mig_instance, char text[48]);
const char *card_name(bool of_mig_instance);
extern __thread int current_device;

// CUDA cannot be used in a process that was forked from one that had used it.
bool initialize(void);
void add_memory(int card, int64_t bytes);
int64_t used_memory(int card);

Stream *new_stream(void);
Stream *stream_of(void *handle);
// The stream to which this thread last gave work, or NULL.
extern __thread Stream *last_stream;
void run_kernel(Stream *stream, double seconds);
void run_copy(Stream *stream, size_t bytes);
// When the work that the stream has been given will be done.
double done_at(Stream *stream);
double device_done_at(void);

// CUDA keeps a core busy while it waits, unless it was asked to block.
void spin_until(double moment);
void sleep_until(double moment);
