/* Preloaded into the agent, so that its world can go wrong while this machine's does not.
 *
 * $MISHAPS names a folder. Its file "switches" holds two 64-bit numbers, read at every call:
 * the seconds by which the wall clock is off, and whether $MISHAPS_DISK has turned read-only.
 * The kernel does that to a failing disk under open files, which no remount can.
 *
 * With $MISHAPS_HEAP set, each process appends the bytes that malloc has lent out to "heap.PID".
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile struct {
    int64_t clock_s, read_only;
} *switches;
static const char *disk;

static void *log_heap(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/heap.%d", getenv("MISHAPS"), getpid());
    for (int log = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);; usleep(50000)) {
        struct mallinfo heap = mallinfo(); /* mallinfo2 needs glibc 2.33. */
        dprintf(log, "%d\n", heap.uordblks + heap.hblkhd);
    }
    return unused;
}

__attribute__((constructor)) static void begin(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/switches", getenv("MISHAPS"));
    int file = open(path, O_RDONLY);
    if (file < 0) abort();
    disk = getenv("MISHAPS_DISK");
    switches = mmap(NULL, sizeof *switches, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    pthread_t thread;
    if (getenv("MISHAPS_HEAP")) pthread_create(&thread, NULL, log_heap, NULL);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (!failed && switches && clock == CLOCK_REALTIME) now->tv_sec += switches->clock_s;
    return failed;
}

time_t time(time_t *out) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return out ? (*out = now.tv_sec) : now.tv_sec;
}

static int refuses_path(const char *path) {
    if (!switches || !switches->read_only || strncmp(path, disk, strlen(disk))) return 0;
    errno = EROFS;
    return 1;
}

static int refuses(int file) {
    if (!switches || !switches->read_only) return 0;
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && refuses_path(path);
}

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void *data, size_t size) {
    return refuses(file) ? -1 : NEXT(write)(file, data, size);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) {
    return refuses(file) ? -1 : NEXT(pwrite64)(file, data, size, at);
}

int ftruncate64(int file, off64_t size) {
    return refuses(file) ? -1 : NEXT(ftruncate64)(file, size);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return (flags & O_ACCMODE) != O_RDONLY && refuses_path(path) ? -1
                                                                 : NEXT(open64)(path, flags, mode);
}
