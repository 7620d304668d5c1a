// NVML, after NVIDIA's API reference. Like the real one it lags: the load is that of the last whole
// sample period, and the energy counter moves ten times a second.
#include <math.h>
#include <stdio.h>

#include "machine.h"

enum { SUCCESS, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6 };
enum { SLICES_A_SAMPLE = 20, SLICES_AN_ENERGY_UPDATE = 10, SAMPLES_KEPT = 71 };
enum { IDLE_WATTS = 100, BUSY_WATTS = 500, MIG_SLOTS = 7 };

typedef struct {
  int card;
  bool is_mig_instance;
} Device;

static Device cards[CARDS] = {{0, false}, {1, false}}, instances[CARDS] = {{0, true}, {1, true}};

static bool uses_mig(void) { return machine()->controls.mig != NO_MIG; }

static int slices_ended(void) { return (now() - machine()->controls.started) / SLICE_SECONDS; }

// The share of these slices in which a kernel ran.
static double load(Device *device, int first, int count) {
  double sum = 0;
  for (int slice = first; slice < first + count; slice++)
    sum += fmin(1, machine()->busy_nanoseconds[device->card][slice] / 1e9 / SLICE_SECONDS);
  return sum / count;
}

static int last_sample(void) { return slices_ended() / SLICES_A_SAMPLE - 1; }

static double load_in(Device *device, int sample) {
  return load(device, sample * SLICES_A_SAMPLE, SLICES_A_SAMPLE);
}

static double watts_at(double load) { return IDLE_WATTS + (BUSY_WATTS - IDLE_WATTS) * load; }

// Finding and describing devices

int nvmlSystemGetDriverVersion(char *text, unsigned length) {
  snprintf(text, length, "simulated");
  return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = CARDS;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **device) {
  if (index >= CARDS) return INVALID_ARGUMENT;
  *device = &cards[index];
  return SUCCESS;
}

int nvmlDeviceGetUUID(Device *device, char *text, unsigned length) {
  uuid_text(device->card, device->is_mig_instance, text);
  return SUCCESS;
}

int nvmlDeviceGetName(Device *device, char *text, unsigned length) {
  snprintf(text, length, "%s", card_name(device->is_mig_instance));
  return SUCCESS;
}

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
  *current = *pending = uses_mig();
  // The first card is of a kind that cannot be divided, unless a test asks for MIG.
  return device->card == 0 && !uses_mig() ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *count) {
  *count = MIG_SLOTS;
  return SUCCESS;
}

// Each card has one instance, which is not in its first slot.
int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned slot, Device **instance) {
  if (!uses_mig() || slot != 2) return NOT_FOUND;
  *instance = &instances[device->card];
  return SUCCESS;
}

// As in a container, which is not shown the host's processes.
int nvmlDeviceGetComputeRunningProcesses(Device *device, unsigned *count, void *processes) {
  *count = 0;
  return SUCCESS;
}

// Readings

typedef struct {
  unsigned long long total, free, used;
} Memory;

int nvmlDeviceGetMemoryInfo(Device *device, Memory *memory) {
  if (machine()->controls.mig == MIG_IN_CONTAINER && !device->is_mig_instance) return NO_PERMISSION;
  int64_t used = used_memory(device->card);
  *memory = (Memory){CARD_BYTES, CARD_BYTES - used, used};
  return SUCCESS;
}

typedef struct {
  unsigned gpu, memory;
} Utilization;

int nvmlDeviceGetUtilizationRates(Device *device, Utilization *percent) {
  if (uses_mig()) return NOT_SUPPORTED;
  *percent = (Utilization){round(100 * load_in(device, last_sample()))};
  return SUCCESS;
}

typedef struct {
  unsigned long long unix_microseconds;
  union {
    unsigned percent;
    double room;
  };
} Sample;

// Of the load only. Without a buffer, it says how large one must be.
int nvmlDeviceGetSamples(Device *device, int type, unsigned long long after, int *value_type,
                         unsigned *count, Sample *samples) {
  if (uses_mig() || type != 1) return NOT_SUPPORTED;
  *value_type = 1;  // unsigned int
  if (!samples) {
    *count = SAMPLES_KEPT;
    return SUCCESS;
  }
  *count = 0;
  int last = last_sample();
  for (int sample = fmax(0, last - SAMPLES_KEPT + 1); sample <= last; sample++) {
    double ended = (sample + 1) * SLICES_A_SAMPLE * SLICE_SECONDS;
    unsigned long long stamp = (machine()->controls.started_unix + ended) * 1e6;
    if (stamp > after)
      samples[(*count)++] = (Sample){stamp, {.percent = round(100 * load_in(device, sample))}};
  }
  return *count ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetPowerUsage(Device *device, unsigned *milliwatts) {
  if (device->is_mig_instance) return NOT_SUPPORTED;
  *milliwatts = 1000 * watts_at(load_in(device, last_sample()));
  return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(Device *device, unsigned long long *millijoules) {
  if (device->is_mig_instance || machine()->controls.capability < 70) return NOT_SUPPORTED;
  int slices = slices_ended() / SLICES_AN_ENERGY_UPDATE * SLICES_AN_ENERGY_UPDATE;
  *millijoules = 1000 * watts_at(load(device, 0, slices)) * slices * SLICE_SECONDS;
  return SUCCESS;
}
