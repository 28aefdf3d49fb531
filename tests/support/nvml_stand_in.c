/* A stand-in for libnvidia-ml.so.1. It reads its GPUs from the file that $NVML_STAND_IN names, on every call:
 * one line per GPU, "used_MiB total_MiB utilisation celsius watts pid", then optional faults such as
 * "power=3" (that NVML error code) or "power=block" (waits until the fault is taken out of the file),
 * and readings such as "ecc:2", "clocks:64", "rows:1", "limit:400" and "xid:79".
 * "pcie:N" and "nvlink:N" are the KiB a second that the GPU receives. It sends half as much. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MIB (1024ull * 1024)
typedef struct { unsigned used, total, busy, celsius, watts, pid; } Gpu;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;

static int read_line(intptr_t wanted, char *line) {
    FILE *file = fopen(getenv("NVML_STAND_IN"), "r");
    int count = 0;
    while (file && count != wanted && fgets(line, 256, file)) count++;
    if (file) fclose(file);
    return count;
}

static int load(void *handle, const char *fault, Gpu *gpu) {
    char line[256] = "";
    for (;;) {
        read_line((intptr_t)handle, line);
        const char *found = strstr(line, fault);
        if (!found) break;
        if (found[strlen(fault)] != 'b') return atoi(found + strlen(fault));
        usleep(50000);
    }
    sscanf(line, "%u %u %u %u %u %u", &gpu->used, &gpu->total, &gpu->busy, &gpu->celsius, &gpu->watts, &gpu->pid);
    return 0;
}

#define LOAD(fault) Gpu gpu = {0}; int error = load(handle, fault, &gpu); if (error) return error

int nvmlInitWithFlags(unsigned flags) { void *handle = (void *)1; LOAD("init="); return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { char line[256]; *count = read_line(-1, line); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { *handle = (void *)(intptr_t)(index + 1); return 0; }
int nvmlDeviceGetName(void *handle, char *name, unsigned size) { snprintf(name, size, "Stand-in GPU"); return 0; }

int nvmlDeviceGetUUID(void *handle, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-%08ld", (long)(intptr_t)handle - 1);
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(void *handle, Memory *memory) {
    LOAD("memory=");
    *memory = (Memory){memory->version, gpu.total * MIB, 0, (gpu.total - gpu.used) * MIB, gpu.used * MIB};
    return 0;
}

int nvmlDeviceGetMemoryInfo(void *handle, unsigned long long *memory) {
    LOAD("memory=");
    memory[0] = gpu.total * MIB, memory[1] = (gpu.total - gpu.used) * MIB, memory[2] = gpu.used * MIB;
    return 0;
}

int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates) { LOAD("busy="); rates[0] = gpu.busy; return 0; }
int nvmlDeviceGetTemperature(void *handle, int sensor, unsigned *value) { LOAD("heat="); *value = gpu.celsius; return 0; }
int nvmlDeviceGetPowerUsage(void *handle, unsigned *value) { LOAD("power="); *value = gpu.watts * 1000; return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, Process *processes) {
    LOAD("processes=");
    *count = gpu.pid != 0;
    if (gpu.pid && !processes) return 7;
    if (gpu.pid) processes[0] = (Process){gpu.pid, gpu.used * MIB, -1, -1};
    return 0;
}

static unsigned reading(void *handle, const char *name) {
    char line[256] = "";
    read_line((intptr_t)handle, line);
    const char *found = strstr(line, name);
    return found ? atoi(found + strlen(name)) : 0;
}

int nvmlDeviceGetEnforcedPowerLimit(void *handle, unsigned *milliwatts) {
    *milliwatts = reading(handle, "limit:") * 1000;
    return *milliwatts ? 0 : 3;
}

int nvmlDeviceGetTotalEccErrors(void *handle, int kind, int counter, unsigned long long *count) {
    *count = reading(handle, "ecc:");
    return 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(void *handle, unsigned long long *reasons) {
    *reasons = reading(handle, "clocks:");
    return 0;
}

int nvmlDeviceGetRemappedRows(void *handle, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = *failed = 0, *pending = reading(handle, "rows:");
    return 0;
}

int nvmlDeviceGetPcieThroughput(void *handle, int counter, unsigned *kib) {
    LOAD("pcie=");
    if (!reading(handle, "pcie:")) return 3;
    usleep(20000);
    *kib = reading(handle, "pcie:") / (counter == 0 ? 2 : 1); /* NVML_PCIE_UTIL_TX_BYTES is 0 */
    return 0;
}

typedef struct { unsigned id, scope; long long time, latency; int type, error; unsigned long long value; } Field;
enum { LINK_COUNT = 91, DATA_TX = 138, DATA_RX = 139, LINKS = 12 };

/* A field fails by itself. The scope is one link, or UINT32_MAX for the sum of all. */
int nvmlDeviceGetFieldValues(void *handle, int count, Field *fields) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double received = reading(handle, "nvlink:") * (now.tv_sec + now.tv_nsec / 1e9);
    for (Field *field = fields; field < fields + count; field++) {
        int is_data = field->id == DATA_TX || field->id == DATA_RX;
        field->error = received && (is_data || field->id == LINK_COUNT) ? 0 : 3;
        field->type = is_data ? 3 : 1;
        field->value = is_data ? received / (field->id == DATA_TX ? 2 : 1) / (field->scope == UINT32_MAX ? 1 : LINKS) : LINKS;
    }
    return 0;
}

typedef struct { void *device; unsigned long long kind, data; } Event;
int nvmlEventSetCreate(void ***set) { *set = calloc(1, sizeof(void *)); return 0; }
int nvmlDeviceRegisterEvents(void *handle, unsigned long long kinds, void **set) { *set = handle; return 0; }

int nvmlEventSetWait_v2(void **set, Event *event, unsigned milliseconds) {
    *event = (Event){*set, 8, reading(*set, "xid:")};
    return event->data ? 0 : 10;
}
