/* Preloaded, this makes a folder that holds a file .free_mib a mounted disk of 1 TiB. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

static long free_mib(const char *folder) {
    char path[PATH_MAX];
    long mib = -1;
    int saved = errno;
    snprintf(path, sizeof path, "%s/.free_mib", folder);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%ld", &mib) != 1) mib = -1;
    if (file) fclose(file);
    errno = saved;
    return mib;
}

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* A mount point is on another device than its parent. */
int lstat64(const char *path, struct stat64 *status) {
    int result = REAL(lstat64)(path, status);
    if (!result && S_ISDIR(status->st_mode) && free_mib(path) >= 0) status->st_dev++;
    return result;
}

int statvfs64(const char *path, struct statvfs64 *figures) {
    long mib = free_mib(path);
    if (mib < 0) return REAL(statvfs64)(path, figures);
    *figures = (struct statvfs64){.f_bsize = 1 << 20, .f_frsize = 1 << 20, .f_blocks = 1 << 20,
                                  .f_bfree = mib, .f_bavail = mib,
                                  .f_files = 1 << 20, .f_ffree = 1 << 19, .f_favail = 1 << 19};
    return 0;
}
