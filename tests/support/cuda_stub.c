/* A stand-in for libcuda, whose cards' memory is the process's own.
 *
 * The card with /dev/nvidiaN has a UUID that ends in N. Where there is a /dev/nvidiactl, it finds the cards by their
 * nodes and needs /dev/nvidia-uvm, as the real library does. Elsewhere it goes by NVIDIA_VISIBLE_DEVICES.
 *
 * The file FAULT_FILE may have one line: "CARD FUNCTION CODE". That function then returns that code in a process whose
 * first card is CARD. With the code 0, cuMemsetD32_v2 writes nothing and cuDeviceGetUuid names another card. With the
 * code -1 the function crashes, and with -2 it waits until the file is gone. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NO_DEVICE = 100, UNKNOWN = 999, CRASH = -1, WAIT = -2, MAX_CARDS = 8 };

static int cards[MAX_CARDS], count;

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

int cuInit(unsigned flags) {
    char node[32], *listed = strdup(getenv("NVIDIA_VISIBLE_DEVICES"));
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
int cuDevicePrimaryCtxRetain(void **out, int device) { MAY_FAIL; *out = cards; return OK; }
int cuCtxSetCurrent(void *context) { return context == cards ? OK : UNKNOWN; }
int cuMemAlloc_v2(void **out, size_t bytes) { MAY_FAIL; *out = calloc(bytes, 1); return OK; }
int cuMemsetD32_v2(unsigned *memory, unsigned word, size_t words) { MAY_FAIL; while (words--) memory[words] = word; return OK; }
int cuMemcpyDtoH_v2(void *out, void *memory, size_t bytes) { memcpy(out, memory, bytes); return OK; }
