/* A libcuda.so.1 whose GPUs are host memory. Data is really copied, and time is simulated.
 *
 * $CUDA_RIG_TABLE has lines of "key a b text", where a and b are GPUs or -1. It holds each
 * caller to the rules in cuda.h: the right context, whole buffers, pinned memory, peer access,
 * and no look at a copy's result before its stream has been waited for.
 * Under the name libnuma.so.1 it also takes the memory policy, since the node is not this machine.
 */
#include <cuda.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GPUS 32
#define BLOCKS 16384
#define HOST (-1)
#define CHECK(call) do { CUresult result = (call); if (result) return result; } while (0)
#define NEED(condition, error) do { if (!(condition)) return CUDA_ERROR_##error; } while (0)

struct CUctx_st { int gpu, sticky; size_t used; char peers[GPUS]; };
struct CUstream_st { CUcontext owner; double ms; char *to, *from; size_t size; int a, b, faulty; };
struct CUevent_st { CUcontext owner; double ms; };
static struct { char key[40], text[64]; int a, b; } table[4096];
static struct block { char *start; size_t size, offset; int gpu, numa; } blocks[BLOCKS];
static struct CUctx_st contexts[GPUS];
static CUcontext current;
static int entries, visible[GPUS], count, numa_policy = -1, newest_block;

static const char *text(const char *key, int a, int b) {
    static int loaded;
    if (!loaded++) {
        FILE *file = fopen(getenv("CUDA_RIG_TABLE"), "r");
        while (fscanf(file, "%39s %d %d %63s", table[entries].key, &table[entries].a,
                      &table[entries].b, table[entries].text) == 4) entries++;
        fclose(file);
    }
    for (int n = 0; n < entries; n++)
        if (table[n].a == a && table[n].b == b && !strcmp(table[n].key, key)) return table[n].text;
    return NULL;
}

static double number(const char *key, int a, int b, double otherwise) {
    const char *found = text(key, a, b);
    return found ? atof(found) : otherwise;
}

static CUresult fault(const char *call, int a, int b) {
    const char *answer = text(call, a, b);
    if (!answer) return CUDA_SUCCESS;
    if (!strcmp(answer, "crash")) raise(SIGSEGV);
    if (!strcmp(answer, "hang")) {
        FILE *mark = fopen(getenv("CUDA_RIG_HUNG"), "w");
        fprintf(mark, "%d\n", (int)getpid());
        fclose(mark);
        for (;;) pause();
    }
    CUresult error = (CUresult)atoi(answer);
    if (current && error != CUDA_ERROR_OUT_OF_MEMORY) current->sticky = error;
    return error;
}

static CUresult enter(const char *call) {
    NEED(current, INVALID_CONTEXT);
    return current->sticky ? (CUresult)current->sticky : fault(call, current->gpu, HOST);
}

static struct block *block_at(const void *address, size_t size, int gpu) {
    const char *start = address;
    for (struct block *b = blocks; b < blocks + newest_block; b++)
        if (b->start && b->gpu == gpu && b->start <= start && start + size <= b->start + b->size)
            return b;
    return NULL;
}

static char *new_block(size_t size, int gpu, size_t offset) {
    if (newest_block == BLOCKS) abort();
    blocks[newest_block] = (struct block){calloc(1, size), size, offset, gpu, numa_policy};
    return blocks[newest_block++].start;
}

static CUresult free_block(void *start, int gpu) {
    struct block *block = block_at(start, 1, gpu);
    NEED(block && block->start == start, INVALID_VALUE);
    if (gpu != HOST) contexts[gpu].used -= block->size;
    free(start);
    block->start = NULL;
    return CUDA_SUCCESS;
}

long set_mempolicy(int mode, const unsigned long *mask, unsigned long bits) {
    if (text("no_mempolicy", HOST, HOST)) return -1;
    numa_policy = __builtin_ctzl(*mask);
    return 0;
}

CUresult cuInit(unsigned int flags) {
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    for (int gpu = GPUS - 1; gpu >= 0; gpu--) { /* Not in NVML's order, which nothing may assume. */
        const char *uuid = text("uuid", gpu, HOST);
        if (uuid && (!wanted || strstr(wanted, uuid))) {
            CHECK(fault("cuInit", gpu, HOST));
            visible[count++] = gpu;
        }
    }
    NEED(count, NO_DEVICE);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *found) { *found = count; return CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    NEED(0 <= ordinal && ordinal < count, INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    const char *digits = text("uuid", visible[device], HOST) + strlen("GPU");
    for (int n = 0; n < 16; n++, digits += 2) {
        if (*digits == '-') digits++;
        sscanf(digits, "%2hhx", (unsigned char *)&uuid->bytes[n]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    *bytes = number("memory", HOST, HOST, 0);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    NEED(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, INVALID_VALUE);
    *value = number("mode", visible[device], HOST, CU_COMPUTEMODE_DEFAULT);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    int gpu = visible[device];
    CUcontext before = current;
    NEED(number("mode", gpu, HOST, 0) != CU_COMPUTEMODE_PROHIBITED, UNKNOWN);
    current = NULL;
    CUresult result = fault("cuDevicePrimaryCtxRetain", gpu, HOST);
    current = before;
    contexts[gpu].gpu = gpu;
    *context = &contexts[gpu];
    return result;
}

CUresult cuCtxSetCurrent(CUcontext context) { current = context; return CUDA_SUCCESS; }

CUresult cuMemGetInfo(size_t *unused, size_t *total) {
    CHECK(enter("cuMemGetInfo"));
    *total = number("memory", HOST, HOST, 0);
    *unused = number("free", current->gpu, HOST, *total) - current->used;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    size_t unused, total;
    CHECK(enter("cuMemAlloc"));
    CHECK(cuMemGetInfo(&unused, &total));
    NEED(size <= unused, OUT_OF_MEMORY);
    *address = (CUdeviceptr)new_block(size, current->gpu, current->used);
    current->used += size;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    CHECK(enter("cuMemFree"));
    return free_block((void *)address, current->gpu);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned int flags) {
    CHECK(enter("cuMemHostAlloc"));
    NEED(flags == CU_MEMHOSTALLOC_PORTABLE, INVALID_VALUE);
    *address = new_block(size, HOST, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
    CHECK(enter("cuMemFreeHost"));
    return free_block(address, HOST);
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags) {
    CHECK(enter("cuStreamCreate"));
    (*stream = calloc(1, sizeof **stream))->owner = current;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned int flags) {
    CHECK(enter("cuEventCreate"));
    (*event = calloc(1, sizeof **event))->owner = current;
    return CUDA_SUCCESS;
}

/* Carries out the stream's last copy, which is put off for as long as it can be. */
static void settle(CUstream s) {
    if (!s->to) return;
    if (s->from) memcpy(s->to, s->from, s->size);
    else memset(s->to, 0, s->size);
    if (s->faulty) s->to[s->size / 2] ^= 0x10;
    if (s->b != HOST) {
        struct block *block = block_at(s->to, s->size, s->b);
        double at = number("stuck", s->b, HOST, -1) - block->offset;
        if (0 <= at && at < block->size) block->start[(size_t)at] |= 0x04;
    }
    s->to = NULL;
}

static CUresult queue(CUstream s, void *to, int b, const void *from, int a, size_t size) {
    NEED(s && s->owner == current, INVALID_HANDLE);
    NEED(block_at(to, size, b) && (!from || block_at(from, size, a)), INVALID_VALUE);
    if (s->to == to && s->from == from) return CUDA_SUCCESS; /* The same again. */
    settle(s);
    *s = (struct CUstream_st){current, s->ms, to, (char *)from, size, a, b, !!text("corrupt", a, b)};
    return CUDA_SUCCESS;
}

static CUresult host_copy(CUstream s, void *to, int b, const void *from, int a, size_t size) {
    static int copies[GPUS];
    CHECK(queue(s, to, b, from, a, size));
    int gpu = current->gpu, numa = block_at(a == HOST ? from : to, size, HOST)->numa;
    double gbs = number("gbs", a, b, 0);
    if (numa != number("numa", gpu, HOST, numa)) gbs *= 0.55;
    if (copies[gpu]++ < number("slow_at_first", gpu, HOST, 0)) gbs /= 4;
    s->ms += size / gbs / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    CHECK(enter("cuMemcpyHtoDAsync"));
    return host_copy(stream, (void *)to, current->gpu, from, HOST, size);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    CHECK(enter("cuMemcpyDtoHAsync"));
    return host_copy(stream, to, HOST, (void *)from, current->gpu, size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext receiver, CUdeviceptr from, CUcontext sender,
                           size_t size, CUstream stream) {
    int a = sender->gpu, b = receiver->gpu;
    CHECK(enter("cuMemcpyPeerAsync"));
    CHECK(fault("cuMemcpyPeerAsync", a, b));
    CHECK(queue(stream, (void *)to, b, (void *)from, a, size));
    double gbs = sender->peers[b] ? number("gbs", a, b, 0) : number("gbs", a, HOST, 0) * 0.7;
    stream->ms += size / gbs / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned int value, size_t words, CUstream stream) {
    CHECK(enter("cuMemsetD32Async"));
    NEED(!value, NOT_SUPPORTED);
    return queue(stream, (void *)to, current->gpu, NULL, current->gpu, words * 4);
}

CUresult cuStreamSynchronize(CUstream stream) {
    CHECK(enter("cuStreamSynchronize"));
    settle(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    CHECK(enter("cuEventRecord"));
    NEED(event->owner == stream->owner, INVALID_HANDLE);
    event->ms = stream->ms;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    *ms = end->ms - start->ms;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    *can = number("gbs", visible[device], visible[peer], 0) > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags) {
    int peers = 0;
    CHECK(enter("cuCtxEnablePeerAccess"));
    NEED(!flags, INVALID_VALUE);
    NEED(number("gbs", current->gpu, peer->gpu, 0) > 0, PEER_ACCESS_UNSUPPORTED);
    NEED(!current->peers[peer->gpu], PEER_ACCESS_ALREADY_ENABLED);
    for (int gpu = 0; gpu < GPUS; gpu++) peers += current->peers[gpu];
    NEED(peers < 8, TOO_MANY_PEERS);
    current->peers[peer->gpu] = 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
    CHECK(enter("cuCtxDisablePeerAccess"));
    NEED(current->peers[peer->gpu], PEER_ACCESS_NOT_ENABLED);
    current->peers[peer->gpu] = 0;
    return CUDA_SUCCESS;
}

/* The bindings ask for every function by its plain name and the CUDA version that they want. */
CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
#define OFFER(name) if (!strcmp(symbol, #name)) *function = (void *)name;
    *function = NULL;
    NEED(version <= number("version", HOST, HOST, CUDA_VERSION), INVALID_VALUE);
    OFFER(cuInit) OFFER(cuGetProcAddress) OFFER(cuDeviceGetCount) OFFER(cuDeviceGet)
    OFFER(cuDeviceGetUuid) OFFER(cuDeviceTotalMem) OFFER(cuDeviceGetAttribute)
    OFFER(cuDevicePrimaryCtxRetain) OFFER(cuCtxSetCurrent) OFFER(cuMemGetInfo) OFFER(cuMemAlloc)
    OFFER(cuMemFree) OFFER(cuMemHostAlloc) OFFER(cuMemFreeHost) OFFER(cuStreamCreate)
    OFFER(cuEventCreate) OFFER(cuMemcpyHtoDAsync) OFFER(cuMemcpyDtoHAsync) OFFER(cuMemcpyPeerAsync)
    OFFER(cuMemsetD32Async) OFFER(cuStreamSynchronize) OFFER(cuEventRecord)
    OFFER(cuEventElapsedTime) OFFER(cuDeviceCanAccessPeer) OFFER(cuCtxEnablePeerAccess)
    OFFER(cuCtxDisablePeerAccess)
    if (text(symbol, HOST, HOST)) *function = NULL;
    return CUDA_SUCCESS;
}
