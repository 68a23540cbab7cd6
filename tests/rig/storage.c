/* Preloaded, this stands in for the kernel behind the rig's drives and network mounts. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/nvme_ioctl.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LOG_BYTES = 512, INVALID_FIELD = 0x4002, RETAIN_EVENTS = 1 << 15 };

/* A drive is a plain file that holds its health log. One byte more makes it older than NVMe 1.3,
   an empty one refuses the caller, as the kernel does without CAP_SYS_ADMIN, and one of two bytes
   answers with that status. */
static int health_log(int fd, off_t size, struct nvme_admin_cmd *command) {
    if (size == 0) {
        errno = EACCES;
        return -1;
    }
    uint16_t status;
    if (size == sizeof status) return pread(fd, &status, sizeof status, 0) > 0 ? status : -1;
    uint32_t allowed = size == LOG_BYTES ? RETAIN_EVENTS : 0;
    if (command->opcode != 0x02 || command->nsid != 0xffffffff || command->timeout_ms ||
        command->data_len != LOG_BYTES || (command->cdw10 & ~allowed) != (127u << 16 | 0x02))
        return INVALID_FIELD;
    return pread(fd, (void *)(uintptr_t)command->addr, LOG_BYTES, 0) == LOG_BYTES ? 0 : -1;
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    struct stat file;
    if ((unsigned)request == NVME_IOCTL_ADMIN_CMD && !fstat(fd, &file) && S_ISREG(file.st_mode))
        return health_log(fd, file.st_size, argument);
    return syscall(SYS_ioctl, fd, request, argument);
}

/* A mount is a folder whose .server holds an errno, 0 to answer, or -1 to keep the caller
   waiting until that changes. Each call leaves a mark in .calls. */
static int server_state(int folder) {
    char text[16] = "";
    int fd = openat(folder, ".server", O_RDONLY);
    if (fd < 0) return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    return length > 0 ? atoi(text) : 0;
}

static int server_error(int folder) {
    if (faccessat(folder, ".server", F_OK, 0)) return 0;
    int state, calls = openat(folder, ".calls", O_WRONLY | O_APPEND | O_CREAT, 0666);
    if (calls >= 0 && write(calls, ".", 1) >= 0) close(calls);
    while ((state = server_state(folder)) < 0) usleep(50000);
    return state;
}

#define ANSWERED(name, result)                                                   \
    int name(int fd, result *figures) {                                          \
        if ((errno = server_error(fd))) return -1;                               \
        return ((int (*)(int, result *))dlsym(RTLD_NEXT, #name))(fd, figures);   \
    }
ANSWERED(fstatvfs, struct statvfs)
ANSWERED(fstatvfs64, struct statvfs64)
