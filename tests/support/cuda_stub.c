/* A stand-in for libcuda, whose cards' memory is the process's own.
 *
 * The card with /dev/nvidiaN has a UUID that ends in N. Where there is a /dev/nvidiactl, it finds the cards by their
 * nodes and needs /dev/nvidia-uvm, as the real library does. Elsewhere it goes by NVIDIA_VISIBLE_DEVICES.
 *
 * The file FAULT_FILE may have one line: "CARD FUNCTION CODE". That function then returns that code in a process whose
 * first card is CARD. With the code 0, cuMemsetD32_v2 writes nothing and cuDeviceGetUuid names another card. With the
 * code -1 the function crashes, and with -2 it waits until the file is gone.
 *
 * A process with a context has a memory file that is named after FAULT_FILE, and holds its state. Like the real
 * library, it does a checkpoint's work in a thread of its own, so a frozen process never answers. Each such call that
 * is answered is added to FAULT_FILE.calls. With the code 0, cuCheckpointProcessCheckpoint leaves the memory on the card. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sys/mman.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NO_DEVICE = 100, UNKNOWN = 999, CRASH = -1, WAIT = -2, MAX_CARDS = 8 };

enum { RUNNING, LOCKED, CHECKPOINTED, NO_REQUEST, ILLEGAL_STATE = 401, NO_SUCH_PROCESS = 3 };
typedef volatile struct { int state, card, request, pid; } Shared;

static int cards[MAX_CARDS], count;
static Shared *own;
static void *card_memory, *host_copy;
static size_t card_bytes;

static int has_fault(const char *function, int *code) {
    char faulty[64];
    int card;
    FILE *file = fopen(FAULT_FILE, "r");
    if (!file) return 0;
    int found = fscanf(file, "%d %63s %d", &card, faulty, code) == 3 && card == cards[0] && !strcmp(faulty, function);
    fclose(file);
    if (found && *code == CRASH) raise(SIGSEGV);
    if (found && *code == WAIT) {
        while (!access(FAULT_FILE, F_OK)) usleep(10000);
        return 0;
    }
    return found;
}

#define MAY_FAIL int code; if (has_fault(__func__, &code)) return code

static void *serve_requests(void *unused) {
    for (;; usleep(2000)) {
        if (own->request == NO_REQUEST) continue;
        if (own->request == CHECKPOINTED) {
            host_copy = memcpy(malloc(card_bytes), card_memory, card_bytes);
            memset(card_memory, 0, card_bytes);
        } else if (own->state == CHECKPOINTED) {
            memcpy(card_memory, host_copy, card_bytes);
            free(host_copy);
        }
        own->state = own->request;
        own->request = NO_REQUEST;
    }
}

static Shared *map_state(int file) { return mmap(NULL, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0); }

static void open_context(int card) {
    pthread_t thread;
    int file = memfd_create(FAULT_FILE, MFD_CLOEXEC);
    if (own || ftruncate(file, sizeof(Shared))) return;
    own = map_state(file);
    own->card = card, own->request = NO_REQUEST, own->pid = getpid();
    pthread_create(&thread, NULL, serve_requests, NULL);
}

/* A forked child has its parent's memory file, but no thread to serve it. */
static Shared *find_state(int pid) {
    char pattern[64], target[512];
    glob_t found;
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*", pid);
    if (glob(pattern, 0, NULL, &found) || found.gl_pathc < 2) return NULL;
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", pid);
    if (glob(pattern, 0, NULL, &found)) return NULL;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        ssize_t length = readlink(found.gl_pathv[i], target, sizeof target - 1);
        if (length < 0) continue;
        target[length] = 0;
        if (strstr(target, "/memfd:" FAULT_FILE)) return map_state(open(found.gl_pathv[i], O_RDWR));
    }
    return NULL;
}

static int change_state(const char *function, int pid, int from, int to) {
    Shared *other = find_state(pid);
    if (!other) return NO_SUCH_PROCESS;
    if (!count || other->state != from) return ILLEGAL_STATE;
    for (other->request = to; other->request != NO_REQUEST;) usleep(2000);
    FILE *calls = fopen(FAULT_FILE ".calls", "a");
    fprintf(calls, "%s\n", function + strlen("cuCheckpointProcess"));
    fclose(calls);
    return OK;
}

int cuCheckpointProcessGetRestoreThreadId(int pid, int *out) { return find_state(pid) ? OK : NO_SUCH_PROCESS; }
int cuCheckpointProcessLock(int pid, unsigned *timeout) { MAY_FAIL; return *timeout ? change_state(__func__, pid, RUNNING, LOCKED) : UNKNOWN; }
int cuCheckpointProcessCheckpoint(int pid, void *unused) { MAY_FAIL; return change_state(__func__, pid, LOCKED, CHECKPOINTED); }
int cuCheckpointProcessRestore(int pid, void *unused) { MAY_FAIL; return change_state(__func__, pid, CHECKPOINTED, LOCKED); }
int cuCheckpointProcessUnlock(int pid, void *unused) { MAY_FAIL; return change_state(__func__, pid, LOCKED, RUNNING); }

int cuInit(unsigned flags) {
    char node[32], *listed = strdup(getenv("NVIDIA_VISIBLE_DEVICES") ?: getenv("CUDA_VISIBLE_DEVICES"));
    if (access("/dev/nvidiactl", F_OK)) {
        for (char *uuid = strtok(listed, ","); uuid; uuid = strtok(NULL, ",")) cards[count++] = uuid[strlen(uuid) - 1] - '0';
    } else {
        if (access("/dev/nvidia-uvm", R_OK | W_OK)) return UNKNOWN;
        for (int minor = 0; minor < MAX_CARDS; minor++) {
            snprintf(node, sizeof node, "/dev/nvidia%d", minor);
            if (!access(node, R_OK | W_OK)) cards[count++] = minor;
        }
    }
    MAY_FAIL;
    return count ? OK : NO_DEVICE;
}

int cuGetErrorName(int code, const char **out) { *out = code == UNKNOWN ? "CUDA_ERROR_UNKNOWN" : "CUDA_ERROR_STUB"; return OK; }
int cuDriverGetVersion(int *out) { *out = 13000; return OK; }
int cuDeviceGetCount(int *out) { *out = count; return OK; }
int cuDeviceGet(int *out, int position) { *out = position; return OK; }
int cuDeviceGetUuid(char *out, int device) { memset(out, 0xff, 16); MAY_FAIL; memset(out, 0, 15); out[15] = cards[device]; return OK; }
int cuDevicePrimaryCtxRetain(void **out, int device) { MAY_FAIL; open_context(cards[device]); *out = cards; return OK; }
int cuCtxSetCurrent(void *context) { return context == cards ? OK : UNKNOWN; }
int cuMemAlloc_v2(void **out, size_t bytes) { MAY_FAIL; *out = card_memory = calloc(card_bytes = bytes, 1); return OK; }
int cuMemsetD32_v2(unsigned *memory, unsigned word, size_t words) { MAY_FAIL; while (words--) memory[words] = word; return OK; }
int cuMemcpyDtoH_v2(void *out, void *memory, size_t bytes) { while (own->state != RUNNING) usleep(2000); memcpy(out, memory, bytes); return OK; }
