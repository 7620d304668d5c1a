#include "machine.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define CONTEXT_BYTES 500000000

__thread int current_device;
__thread Stream *last_stream;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Stream default_streams[CARDS] = {{.card = 0}, {.card = 1}};
static Stream *other_streams;

Machine *machine(void) {
  static Machine *mapped;
  if (!mapped) {
    int file = open(getenv("SIMULATED_GPU_STATE"), O_RDWR);
    if (file < 0 || ftruncate(file, sizeof(Machine))) {
      perror("SIMULATED_GPU_STATE");
      abort();
    }
    mapped = mmap(NULL, sizeof(Machine), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
  }
  return mapped;
}

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

void spin_until(double moment) {
  while (now() < moment) continue;
}

void sleep_until(double moment) {
  struct timespec time = {moment, fmod(moment, 1) * 1e9};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL)) continue;
}

// Cards

const char *card_name(bool of_mig_instance) {
  return of_mig_instance ? "Simulated GPU MIG 1g.10gb" : "Simulated GPU";
}

void uuid_of(int card, bool of_mig_instance, char bytes[16]) {
  memset(bytes, (of_mig_instance ? 0xb0 : 0xa0) + card, 16);
}

void uuid_text(int card, bool of_mig_instance, char text[48]) {
  char bytes[16];
  uuid_of(card, of_mig_instance, bytes);
  text += sprintf(text, of_mig_instance ? "MIG" : "GPU");
  for (int i = 0; i < 16; i++) {
    bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += sprintf(text, starts_group ? "-%02x" : "%02x", (unsigned char)bytes[i]);
  }
}

// CUDA puts the fastest card first and NVML goes by PCI bus. Here the two orders are opposite.
static int card_named(const char *name) {
  if (name[0] >= '0' && name[0] < '0' + CARDS && !name[1]) return CARDS - 1 - atoi(name);
  for (int card = 0; card < CARDS; card++) {
    char uuid[48];
    uuid_text(card, machine()->controls.mig, uuid);
    if (!strcmp(uuid, name)) return card;
  }
  return -1;
}

static int visible_cards[CARDS], visible_count, initialized_in;

// As in CUDA, the variable is read once, and up to its first entry that names no card.
static void read_visible_devices(void) {
  const char *setting = getenv("CUDA_VISIBLE_DEVICES");
  char *names = strdup(setting ? setting : "0,1"), *rest = names, *name;
  while ((name = strsep(&rest, ",")) && card_named(name) >= 0 && visible_count < CARDS)
    visible_cards[visible_count++] = card_named(name);
  free(names);
  if (machine()->controls.mig && visible_count) visible_count = 1;
  initialized_in = getpid();
}

bool initialize(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_visible_devices);
  return initialized_in == getpid();
}

int device_count(void) { return initialize() ? visible_count : 0; }

int card_of(int device) {
  if (!initialized_in) initialize();
  return visible_cards[device];
}

// Memory

static bool is_alive(int pid) { return pid && !kill(pid, 0); }

// The first use of a card also makes a context on it.
void add_memory(int card, int64_t bytes) {
  static int64_t *own;
  pthread_mutex_lock(&lock);
  for (int slot = 0; !own && slot < PROCESSES; slot++) {
    int *pid = &machine()->processes[slot].pid, former = *pid;
    if (!is_alive(former) && __sync_bool_compare_and_swap(pid, former, getpid()))
      own = memset(machine()->processes[slot].bytes, 0, sizeof(int64_t[CARDS]));
  }
  if (!own[card]) own[card] = CONTEXT_BYTES;
  own[card] += bytes;
  pthread_mutex_unlock(&lock);
}

int64_t used_memory(int card) {
  int64_t bytes = 0;
  for (int slot = 0; slot < PROCESSES; slot++)
    if (is_alive(machine()->processes[slot].pid)) bytes += machine()->processes[slot].bytes[card];
  return bytes;
}

// Streams. Each runs its work in order, and they do not slow each other.

Stream *new_stream(void) {
  Stream *stream = calloc(1, sizeof(Stream));
  stream->card = card_of(current_device);
  pthread_mutex_lock(&lock);
  stream->next = other_streams;
  other_streams = stream;
  pthread_mutex_unlock(&lock);
  return stream;
}

// The handles 0, 1 and 2 are the default stream, the legacy one and the thread's own.
Stream *stream_of(void *handle) {
  return (size_t)handle <= 2 ? &default_streams[card_of(current_device)] : handle;
}

double done_at(Stream *stream) { return fmax(now(), stream->free_at); }

double device_done_at(void) {
  double moment = done_at(stream_of(NULL));
  for (Stream *stream = other_streams; stream; stream = stream->next)
    if (stream->card == card_of(current_device)) moment = fmax(moment, stream->free_at);
  return moment;
}

// Returns when the work will start. The host runs ahead until the queue is full.
static double enqueue(Stream *stream, double seconds) {
  spin_until(stream->ends[stream->count % QUEUE_DEPTH]);
  pthread_mutex_lock(&lock);
  double start = done_at(stream);
  stream->free_at = stream->ends[stream->count++ % QUEUE_DEPTH] = start + seconds;
  pthread_mutex_unlock(&lock);
  last_stream = stream;
  return start;
}

// Tests also call it, to stand for the work of another program.
void record_busy(int card, double start, double seconds) {
  double from = start - machine()->controls.started, to = from + seconds;
  for (int slice = from / SLICE_SECONDS; slice * SLICE_SECONDS < to && slice < SLICES; slice++) {
    double overlap = fmin(to, (slice + 1) * SLICE_SECONDS) - fmax(from, slice * SLICE_SECONDS);
    uint32_t nanoseconds = fmax(0, overlap) * 1e9;
    __atomic_add_fetch(&machine()->busy_nanoseconds[card][slice], nanoseconds, __ATOMIC_RELAXED);
  }
}

void run_kernel(Stream *stream, double seconds) {
  if (stream->is_capturing) {
    stream->captured_seconds += seconds;
    return;
  }
  COUNT(launches);
  record_busy(stream->card, enqueue(stream, seconds), seconds);
}

// A copy holds up its stream, but NVML does not count it as load.
void run_copy(Stream *stream, size_t bytes) {
  if (stream->is_capturing)
    stream->captured_seconds += bytes / BYTES_PER_SECOND;
  else
    enqueue(stream, bytes / BYTES_PER_SECOND);
}
