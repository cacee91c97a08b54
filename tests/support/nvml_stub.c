/* A stand-in for libnvidia-ml. Every call reads the file named by NVML_STUB, which has a line for each card:
 *
 *   uuid minor total_mib used_mib load milliwatts celsius pid pid_mib mig xid name
 *
 * A reading below zero is returned as that error code, and a pid of 0 means no process. A load of 999 hangs the call,
 * and an xid is delivered once. Like an older driver, the stub has no nvmlDeviceGetTemperatureV and lists no graphics
 * processes.
 *
 * NVML_STUB_DRIVER sets the driver's version, NVML_STUB_CAPABILITY ten times the cards' compute capability, and
 * NVML_STUB_NUMA makes them NUMA nodes. Built with -DUPGRADED, it is a library that the loaded module does not match.
 *
 * With NVML_STUB_CUDA set to the FAULT_FILE of cuda_stub.c, a card also shows a process that has its memory there. */
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MIB (1ULL << 20)
enum { OK = 0, NOT_SUPPORTED = 3, TOO_SMALL = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };

typedef struct { char uuid[96], name[96]; long minor, total, used, load, power, celsius, pid, pid_mib, mig, xid; } Card;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;
typedef struct { void *device; unsigned long long kind, xid; } Event;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;

static const char *setting(const char *name, const char *usual) { return getenv(name) ? getenv(name) : usual; }

/* Returns how many cards were read, up to and including card `number`, which counts from 1. */
static long read_cards(long number, Card *c) {
    FILE *file = fopen(setting("NVML_STUB", "/etc/nvml-stub"), "r");
    long count = 0;
    if (!file) return -1;
    while (count != number && fscanf(file, "%95s %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %95[^\n]", c->uuid, &c->minor,
                                     &c->total, &c->used, &c->load, &c->power, &c->celsius, &c->pid, &c->pid_mib,
                                     &c->mig, &c->xid, c->name) == 12) count++;
    fclose(file);
    return count;
}

static void add_cuda_process(Card *c) {
    enum { CHECKPOINTED = 2, PROCESS_MIB = 300 };
    char name[512], target[512];
    struct { int state, card; } shared;
    glob_t found;
    if (!getenv("NVML_STUB_CUDA") || glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &found)) return;
    snprintf(name, sizeof name, "/memfd:%s", getenv("NVML_STUB_CUDA"));
    for (size_t i = 0; i < found.gl_pathc; i++) {
        ssize_t length = readlink(found.gl_pathv[i], target, sizeof target - 1);
        if (length < 0 || (target[length] = 0, !strstr(target, name))) continue;
        int file = open(found.gl_pathv[i], O_RDONLY);
        int is_read = read(file, &shared, sizeof shared) == sizeof shared;
        close(file);
        if (!is_read || shared.card != c->minor || shared.state == CHECKPOINTED) continue;
        c->pid = atol(found.gl_pathv[i] + strlen("/proc/")), c->pid_mib = PROCESS_MIB, c->used += PROCESS_MIB;
        break;
    }
    globfree(&found);
}

#define CARD Card c; if (read_cards((long)handle, &c) != (long)handle) return GPU_IS_LOST
#define READING(name, field) \
    int name { CARD; if (c.field < 0) return -c.field; if (c.field == 999) pause(); *out = c.field; return OK; }

#ifdef UPGRADED
int nvmlInitWithFlags(unsigned flags) { return VERSION_MISMATCH; }
#else
int nvmlInitWithFlags(unsigned flags) { Card c; return read_cards(-1, &c) < 0 ? DRIVER_NOT_LOADED : OK; }
#endif
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "%s", setting("NVML_STUB_DRIVER", "580.65")); return OK; }
const char *nvmlErrorString(int code) { return "stub error"; }
int nvmlDeviceGetCount_v2(unsigned *out) { Card c; long n = read_cards(-1, &c); *out = n; return n < 0 ? DRIVER_NOT_LOADED : OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) { *out = (void *)(index + 1L); return OK; }
int nvmlDeviceGetUUID(void *handle, char *out, unsigned size) { CARD; if (c.minor < 0) return -c.minor; snprintf(out, size, "%s", c.uuid); return OK; }
int nvmlDeviceGetName(void *handle, char *out, unsigned size) { CARD; snprintf(out, size, "%s", c.name); return OK; }
READING(nvmlDeviceGetMinorNumber(void *handle, unsigned *out), minor)
READING(nvmlDeviceGetUtilizationRates(void *handle, unsigned *out), load)
READING(nvmlDeviceGetPowerUsage(void *handle, unsigned *out), power)
READING(nvmlDeviceGetTemperature(void *handle, int sensor, unsigned *out), celsius)
READING(nvmlDeviceGetMigMode(void *handle, unsigned *out, unsigned *pending), mig)
int nvmlDeviceGetNumGpuCores(void *handle, unsigned *out) { CARD; *out = 16384; return OK; }
int nvmlDeviceGetMaxClockInfo(void *handle, int clock, unsigned *out) { CARD; *out = clock == 1 ? 2500 : 1; return OK; }
int nvmlDeviceGetNumaNodeId(void *handle, unsigned *out) { *out = 1; return getenv("NVML_STUB_NUMA") ? OK : NOT_SUPPORTED; }

int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    int tenths = atoi(setting("NVML_STUB_CAPABILITY", "86"));
    *major = tenths / 10, *minor = tenths % 10;
    return OK;
}

static int watched[64];
int nvmlEventSetCreate(void **out) { *out = watched; return OK; }
int nvmlDeviceRegisterEvents(void *handle, unsigned long long kinds, void *set) { watched[(long)handle] = 1; return OK; }
int nvmlEventSetWait_v2(void *set, Event *out, unsigned wait) {
    Card c;
    for (long number = 1; read_cards(number, &c) == number; number++)
        if (watched[number] && c.xid) return watched[number] = 0, out->device = (void *)number, out->xid = c.xid, OK;
    return TIMEOUT;
}

int nvmlDeviceGetMemoryInfo_v2(void *handle, Memory *out) {
    CARD;
    if (c.used < 0) return -c.used;
    add_cuda_process(&c);
    out->total = c.total * MIB, out->used = c.used * MIB, out->free = out->total - out->used;
    return OK;
}

int nvmlDeviceGetMemoryInfo(void *handle, void *out) { CARD; return c.used < 0 ? -c.used : NOT_SUPPORTED; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, Process *out) {
    CARD;
    if (c.pid < 0) return -c.pid;
    add_cuda_process(&c);
    *count = c.pid != 0;
    if (!c.pid) return OK;
    if (!out) return TOO_SMALL;
    out->pid = c.pid, out->memory = c.pid_mib * MIB;
    return OK;
}
