/* A stand-in for libnvidia-ml.so.1, with the errors that nvml.h gives for each call.
 *
 * It reads its GPUs from the file that $NVML_STAND_IN names, on every call. Each has a line that begins with
 * "used_MiB total_MiB utilisation celsius watts pid". These words may follow:
 *
 *   power=3        That query fails with this NVML error. "all=15" is for every query about the GPU.
 *   power=block    It waits until the word is taken out of the file.
 *   power~300      It takes so many milliseconds. "init" is on the first line, and a "handle" is slow only once.
 *   ecc:2 clocks:64 rows:1 remapfail:1 limit:400 xid:79 name:T400     Further readings.
 *   pcie:N nvlink:N        The KiB a second that the GPU receives. It sends half as much.
 *   p:PID:MiB              A further process.
 *   mig:USED:TOTAL:PID     A MIG slice. "mig:on" is the mode without a slice. The caller has no privileges.
 *   wsl:1                  The driver model is WDDM, so a process's memory is not available.
 *
 * -DDRIVER=N leaves out the symbols that a driver of that branch lacks. 535 stands for its first releases, whose
 * entry for a process is longer. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifndef DRIVER
#define DRIVER 580
#endif
#define MIB (1024ull * 1024)

enum { UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6 };
enum { INSUFFICIENT_SIZE = 7, TIMEOUT = 10, VERSION_MISMATCH = 25 };
enum { LINE = 4096, MOST_GPUS = 255, MOST_SLICES = 7, MOST_PROCESSES = 256 };

/* A handle is the number of the GPU's line, plus 256 times that of its slice. Both count from 1. */
typedef uintptr_t Handle;
typedef struct { unsigned used, total, busy, celsius, watts, pid, number, slice; char line[LINE]; } Gpu;

static int starts;
static char is_awake[MOST_GPUS + 1];

static unsigned read_line(unsigned wanted, char *line) {
    FILE *file = fopen(getenv("NVML_STAND_IN"), "r");
    unsigned count = 0;
    *line = 0;
    while (file && count != wanted && fgets(line, LINE, file)) count++;
    if (file) fclose(file);
    return count;
}

static const char *after(const char *line, const char *name, char sign) {
    char word[32];
    int length = snprintf(word, sizeof word, " %s%c", name, sign);
    const char *found = strstr(line, word);
    return found ? found + length : NULL;
}

static unsigned number_after(const char *line, const char *name, char sign) {
    const char *found = after(line, name, sign);
    return found ? atoi(found) : 0;
}

static unsigned reading(const Gpu *gpu, const char *name) { return number_after(gpu->line, name, ':'); }
static int has_mig(const Gpu *gpu) { return after(gpu->line, "mig", ':') != NULL; }

static int read_slice(Gpu *gpu, unsigned slice) {
    const char *at = gpu->line;
    for (unsigned n = 0; at && n < slice; n++) at = after(at, "mig", ':');
    return at && sscanf(at, "%u:%u:%u", &gpu->used, &gpu->total, &gpu->pid) == 3;
}

static int load(Handle handle, const char *query, Gpu *gpu) {
    if (!starts) return UNINITIALIZED;
    gpu->used = gpu->total = gpu->busy = gpu->celsius = gpu->watts = gpu->pid = 0;
    gpu->number = handle % 256, gpu->slice = handle / 256;
    for (;;) {
        if (!gpu->number || read_line(gpu->number, gpu->line) != gpu->number) return INVALID_ARGUMENT;
        const char *fault = after(gpu->line, query, '=') ?: after(gpu->line, "all", '=');
        if (!fault) break;
        if (*fault != 'b') return atoi(fault);
        usleep(50000);
    }
    unsigned delay = number_after(gpu->line, query, '~');
    if (delay && (strcmp(query, "handle") || !is_awake[gpu->number])) usleep(1000 * delay);
    sscanf(gpu->line, "%u %u %u %u %u %u", &gpu->used, &gpu->total, &gpu->busy, &gpu->celsius, &gpu->watts, &gpu->pid);
    return gpu->slice && !read_slice(gpu, gpu->slice) ? INVALID_ARGUMENT : 0;
}

#define LOAD(query, out) Gpu gpu; int error = load(handle, query, &gpu) ?: (out) ? 0 : INVALID_ARGUMENT; if (error) return error
/* A slice answers only about itself. */
#define LOAD_WHOLE(query, out) LOAD(query, out); if (gpu.slice) return INVALID_ARGUMENT
/* The sums of a GPU in MIG mode need privileges. */
#define LOAD_OWN(query, out) LOAD(query, out); if (has_mig(&gpu) && !gpu.slice) return NO_PERMISSION

int nvmlInitWithFlags(unsigned flags) {
    char line[LINE];
    const char *fault;
    while (read_line(1, line), (fault = after(line, "init", '=')) && *fault == 'b') usleep(50000);
    if (fault) return atoi(fault);
    if (!starts) usleep(1000 * number_after(line, "init", '~'));
    starts++;
    return 0;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return starts ? (starts--, 0) : UNINITIALIZED; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    char line[LINE];
    if (!starts) return UNINITIALIZED;
    if (!count) return INVALID_ARGUMENT;
    *count = read_line(MOST_GPUS, line);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *out) {
    Handle handle = index < MOST_GPUS ? index + 1 : 0;
    LOAD("handle", out);
    is_awake[handle] = 1;
    *out = handle;
    return 0;
}

static int copy(char *out, unsigned size, const char *text) {
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(out, text);
    return 0;
}

int nvmlDeviceGetName(Handle handle, char *out, unsigned size) {
    LOAD("name", out);
    char name[96] = "Stand-in GPU";
    if (after(gpu.line, "name", ':')) sscanf(after(gpu.line, "name", ':'), "%60s", name);
    if (gpu.slice) sprintf(name + strlen(name), " MIG 1g.%ugb", (gpu.total + 1023) / 1024);
    return copy(out, size, name);
}

int nvmlDeviceGetUUID(Handle handle, char *out, unsigned size) {
    LOAD("uuid", out);
    char uuid[96];
    if (gpu.slice) sprintf(uuid, "MIG-%08u-%u", gpu.number - 1, gpu.slice - 1);
    else sprintf(uuid, "GPU-%08u", gpu.number - 1);
    return copy(out, size, uuid);
}

int nvmlDeviceGetDriverModel(Handle handle, unsigned *current, unsigned *pending) {
    LOAD("model", current);
    *current = *pending = 0; /* NVML_DRIVER_WDDM */
    return reading(&gpu, "wsl") ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo(Handle handle, unsigned long long *memory) {
    LOAD_OWN("memory", memory);
    memory[0] = gpu.total * MIB, memory[1] = (gpu.total - gpu.used) * MIB, memory[2] = gpu.used * MIB;
    return 0;
}

#if DRIVER >= 510
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;

int nvmlDeviceGetMemoryInfo_v2(Handle handle, Memory *memory) {
    LOAD_OWN("memory", memory);
    if (memory->version != (sizeof(Memory) | 2 << 24)) return VERSION_MISMATCH;
    *memory = (Memory){memory->version, gpu.total * MIB, 0, (gpu.total - gpu.used) * MIB, gpu.used * MIB};
    return 0;
}
#endif

int nvmlDeviceGetUtilizationRates(Handle handle, unsigned *rates) {
    LOAD("busy", rates);
    rates[0] = gpu.busy, rates[1] = 0;
    return has_mig(&gpu) ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetTemperature(Handle handle, int sensor, unsigned *value) {
    LOAD_WHOLE("heat", value);
    *value = gpu.celsius;
    return sensor ? INVALID_ARGUMENT : 0;
}

int nvmlDeviceGetPowerUsage(Handle handle, unsigned *value) { LOAD_WHOLE("power", value); *value = gpu.watts * 1000; return 0; }

/* Each version of the entry begins with the one before. */
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; unsigned long long guarded; } Process;

static int processes(Handle handle, unsigned *count, char *out, size_t entry) {
    LOAD_OWN("processes", count);
    Process all[MOST_PROCESSES];
    unsigned found = 0, room = *count, pid, mib;
    if (gpu.pid) all[found++] = (Process){gpu.pid, gpu.used * MIB, gpu.slice - 1, gpu.slice ? 0 : -1};
    for (const char *at = gpu.line; !gpu.slice && found < MOST_PROCESSES && (at = after(at, "p", ':'));)
        if (sscanf(at, "%u:%u", &pid, &mib) == 2) all[found++] = (Process){pid, mib * MIB, -1, -1};
    if (room && !out) return INVALID_ARGUMENT;
    *count = found;
    if (found > room) return INSUFFICIENT_SIZE;
    for (unsigned n = 0; n < found; n++) {
        if (reading(&gpu, "wsl")) all[n].memory = -1;
        memcpy(out + n * entry, all + n, entry);
    }
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses(Handle handle, unsigned *count, char *out) { return processes(handle, count, out, 16); }
#if DRIVER >= 460
int nvmlDeviceGetComputeRunningProcesses_v2(Handle handle, unsigned *count, char *out) { return processes(handle, count, out, 24); }
#endif
#if DRIVER >= 510
int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned *count, char *out) {
    return processes(handle, count, out, DRIVER == 535 ? 32 : 24);
}
#endif
#if DRIVER >= 535
int nvmlDeviceGetConfComputeMemSizeInfo(Handle handle, void *out) { LOAD("guarded", out); return NOT_SUPPORTED; }
#endif
#if DRIVER > 535
int nvmlDeviceGetRunningProcessDetailList(Handle handle, void *out) { LOAD("details", out); return NOT_SUPPORTED; }
#endif

int nvmlDeviceGetEnforcedPowerLimit(Handle handle, unsigned *milliwatts) {
    LOAD_WHOLE("limit", milliwatts);
    *milliwatts = reading(&gpu, "limit") * 1000;
    return *milliwatts ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetTotalEccErrors(Handle handle, int kind, int counter, unsigned long long *count) {
    LOAD("ecc", count);
    *count = kind == 1 ? reading(&gpu, "ecc") : 0; /* uncorrected */
    return kind > 1 || counter > 1 ? INVALID_ARGUMENT : 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Handle handle, unsigned long long *reasons) {
    LOAD_WHOLE("clocks", reasons);
    *reasons = reading(&gpu, "clocks");
    return 0;
}

#if DRIVER >= 535
int nvmlDeviceGetCurrentClocksEventReasons(Handle handle, unsigned long long *reasons) {
    return nvmlDeviceGetCurrentClocksThrottleReasons(handle, reasons);
}
#endif

#if DRIVER >= 450
int nvmlDeviceGetRemappedRows(Handle handle, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    LOAD_WHOLE("rows", corrected && uncorrected && pending && failed);
    *corrected = *uncorrected = 0, *pending = reading(&gpu, "rows"), *failed = reading(&gpu, "remapfail");
    return has_mig(&gpu) ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetMigMode(Handle handle, unsigned *current, unsigned *pending) {
    LOAD_WHOLE("mode", current && pending);
    *current = *pending = 1;
    return has_mig(&gpu) ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceIsMigDeviceHandle(Handle handle, unsigned *is_slice) { LOAD("mode", is_slice); *is_slice = gpu.slice != 0; return 0; }

int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *count) {
    LOAD_WHOLE("slices", count);
    *count = has_mig(&gpu) ? MOST_SLICES : 0;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle *out) {
    LOAD_WHOLE("slices", out);
    if (!has_mig(&gpu)) return NOT_SUPPORTED;
    if (index >= MOST_SLICES) return INVALID_ARGUMENT;
    *out = handle + 256 * (index + 1);
    return read_slice(&gpu, index + 1) ? 0 : NOT_FOUND;
}
#endif

int nvmlDeviceGetPcieThroughput(Handle handle, int counter, unsigned *kib) {
    LOAD_WHOLE("pcie", kib);
    if (!reading(&gpu, "pcie")) return NOT_SUPPORTED;
    usleep(20000);
    *kib = reading(&gpu, "pcie") / (counter == 0 ? 2 : 1); /* NVML_PCIE_UTIL_TX_BYTES is 0 */
    return 0;
}

typedef struct { unsigned id, scope; long long time, latency; int type, error; unsigned long long value; } Field;
enum { LINK_COUNT = 91, DATA_TX = 138, DATA_RX = 139, LINKS = 12 };

/* A field fails by itself. The scope is one link, or UINT32_MAX for the sum of all. */
int nvmlDeviceGetFieldValues(Handle handle, int count, Field *fields) {
    LOAD_WHOLE("nvlink", fields);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double received = reading(&gpu, "nvlink") * (now.tv_sec + now.tv_nsec / 1e9);
    for (Field *field = fields; field < fields + count; field++) {
        int is_data = field->id == DATA_TX || field->id == DATA_RX;
        field->error = received && (is_data || field->id == LINK_COUNT) ? 0 : NOT_SUPPORTED;
        field->type = is_data ? 3 : 1;
        field->value = is_data ? received / (field->id == DATA_TX ? 2 : 1) / (field->scope == UINT32_MAX ? 1 : LINKS) : LINKS;
    }
    return 0;
}

typedef struct { Handle device; unsigned long long kind, data; } Event;
typedef struct { Handle device; unsigned delivered; } EventSet;

int nvmlEventSetCreate(EventSet **set) {
    if (!starts) return UNINITIALIZED;
    if (!set) return INVALID_ARGUMENT;
    *set = calloc(1, sizeof(EventSet));
    return 0;
}

int nvmlDeviceRegisterEvents(Handle handle, unsigned long long kinds, EventSet *set) {
    LOAD_WHOLE("events", set);
    set->device = handle;
    return 0;
}

/* An Xid is delivered once, and also by a GPU that has just been lost. */
int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned milliseconds) {
    char line[LINE];
    if (!starts) return UNINITIALIZED;
    if (!set || !event) return INVALID_ARGUMENT;
    read_line(set->device, line);
    unsigned xid = number_after(line, "xid", ':'), is_new = xid && xid != set->delivered;
    set->delivered = xid;
    *event = (Event){set->device, 8, xid};
    if (!is_new && milliseconds) usleep(1000 * milliseconds);
    return is_new ? 0 : number_after(line, "all", '=') ?: TIMEOUT;
}
