/* A file system that cannot fsync a folder. While $SHIM/tight exists, it also has no room for a log's snapshot. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISDIR(file.st_mode)) {
        errno = EINVAL;
        return -1;
    }
    return syscall(SYS_fsync, fd);
}

ssize_t write(int fd, const void *bytes, size_t length) {
    char name[4096], path[4096] = {0};
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    int is_snapshot = readlink(name, path, sizeof path - 1) > 0 && strstr(path, "/log/base-");
    snprintf(name, sizeof name, "%s/tight", getenv("SHIM"));
    if (is_snapshot && access(name, F_OK) == 0) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_write, fd, bytes, length);
}
