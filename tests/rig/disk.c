/* Preloaded, it gives the files in $DISK_FOLDER the faults that $DISK_FAULTS lists.
 * A call that hangs first creates $DISK_HUNG. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define MIB (1 << 20)

static int listed(const char *fault) {
    const char *faults = getenv("DISK_FAULTS");
    return faults && strstr(faults, fault);
}

static int inside(const char *path) {
    const char *folder = getenv("DISK_FOLDER");
    return folder && !strncmp(path, folder, strlen(folder));
}

static int has(int fd, const char *fault) {
    char link[64], path[4096] = "";
    if (!listed(fault)) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && inside(path);
}

static int fail(int number) {
    errno = number;
    return -1;
}

static void hang(void) {
    close(creat(getenv("DISK_HUNG"), 0600));
    for (;;) pause();
}

#define LAST_ARGUMENT(type, after) \
    va_list rest; va_start(rest, after); type last = va_arg(rest, type); va_end(rest)

int open64(const char *path, int flags, ...) {
    LAST_ARGUMENT(int, flags);
    if (listed("dead-mount") && inside(path)) hang();
    if (listed("stale") && inside(path)) return fail(ESTALE);
    return REAL(open64)(path, flags, last);
}

int openat64(int folder, const char *path, int flags, ...) {
    LAST_ARGUMENT(int, flags);
    if (has(folder, "denied")) return fail(EACCES);
    if ((flags & O_TMPFILE) == O_TMPFILE && has(folder, "no-tmpfile")) return fail(EOPNOTSUPP);
    return REAL(openat64)(folder, path, flags, last);
}

int fallocate(int fd, int mode, off_t offset, off_t size) {
    if (has(fd, "quota")) return fail(EDQUOT);
    if (has(fd, "no-fallocate")) return fail(EOPNOTSUPP);
    return REAL(fallocate)(fd, mode, offset, size);
}

int posix_fadvise64(int fd, off64_t offset, off64_t size, int advice) {
    return has(fd, "sticky-cache") ? 0 : REAL(posix_fadvise64)(fd, offset, size, advice);
}

int fsync(int fd) {
    if (has(fd, "fsync-hangs")) hang();
    return has(fd, "fsync-fails") ? fail(EIO) : REAL(fsync)(fd);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
    if (has(fd, "no-direct") && fcntl(fd, F_GETFL) & O_DIRECT) return fail(EINVAL);
    if (offset >= MIB && has(fd, "fills-up")) return fail(ENOSPC);
    if (has(fd, "slow")) usleep(200000);
    if (size == MIB && has(fd, "short")) size /= 2;
    if (offset != MIB || !has(fd, "flips-a-bit")) return REAL(pwrite64)(fd, data, size, offset);
    ((char *)data)[70001] ^= 4;
    ssize_t done = REAL(pwrite64)(fd, data, size, offset);
    ((char *)data)[70001] ^= 4;
    return done;
}

ssize_t preadv64v2(int fd, const struct iovec *parts, int count, off64_t offset, int flags) {
    struct iovec part = parts[0];
    if (has(fd, "read-hangs")) hang();
    if (has(fd, "read-fails")) return fail(EIO);
    if (part.iov_len == MIB && has(fd, "short")) part.iov_len /= 2;
    if (part.iov_len < MIB && has(fd, "misdirects-small")) offset ^= part.iov_len;
    if (fcntl(fd, F_GETFL) & O_DIRECT && has(fd, "misdirects-direct")) offset = 0;
    return REAL(preadv64v2)(fd, count == 1 ? &part : parts, count, offset, flags);
}

/* What a Python that was built for an old glibc calls, such as conda-forge's. */
ssize_t preadv64(int fd, const struct iovec *parts, int count, off64_t offset) {
    return preadv64v2(fd, parts, count, offset, 0);
}
