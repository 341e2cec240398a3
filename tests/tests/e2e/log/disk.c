/* A disk that can lose power, fill up or hang. It is preloaded into a node and steered through the folder $SHIM.
 *
 * Each fsync appends to $SHIM/journal what it has made durable: "size INODE BYTES" for a file, and
 * "names PATH NAME=INODE ..." for a folder. Hard links named after the inodes keep deleted files readable.
 * While $SHIM/full exists, writes to the log's files fail. While $SHIM/hung exists, fsync does not return,
 * and while $SHIM/stalled does, those writes do not. While $SHIM/cramped exists, no keys can be set aside. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LONGEST = 4096 };

static char *control(char *path, const char *name) {
    snprintf(path, LONGEST, "%s/%s", getenv("SHIM"), name);
    return path;
}

static int is_on(const char *name) {
    char path[LONGEST];
    return access(control(path, name), F_OK) == 0;
}

static char *path_of(char *path, int fd) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, LONGEST - 1);
    path[length < 0 ? 0 : length] = 0;
    return path;
}

static void keep(int folder, const char *name, ino_t inode) {
    char number[32], path[LONGEST];
    snprintf(number, sizeof number, "%lu", inode);
    linkat(folder, name, AT_FDCWD, control(path, number), 0);
}

int fsync(int fd) {
    char path[LONGEST], line[4 * LONGEST];
    struct stat file;
    int length;
    fstat(fd, &file);
    if (S_ISDIR(file.st_mode)) {
        length = sprintf(line, "names %s", path_of(path, fd));
        DIR *folder = opendir(path);
        for (struct dirent *entry; (entry = readdir(folder));) {
            if (entry->d_type != DT_REG) continue;
            keep(fd, entry->d_name, entry->d_ino);
            length += sprintf(line + length, " %s=%lu", entry->d_name, entry->d_ino);
        }
        closedir(folder);
    } else {
        keep(AT_FDCWD, path_of(path, fd), file.st_ino);
        length = sprintf(line, "size %lu %ld", file.st_ino, file.st_size);
    }
    line[length++] = '\n';
    while (is_on("hung")) usleep(2000);
    int journal = open(control(path, "journal"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    syscall(SYS_write, journal, line, length);
    return close(journal);
}

int fdatasync(int fd) {
    return fsync(fd);
}

ssize_t write(int fd, const void *bytes, size_t length) {
    char path[LONGEST];
    while (is_on("stalled") && strstr(path_of(path, fd), "/data/log/")) usleep(2000);
    if ((is_on("full") && strstr(path_of(path, fd), "/data/log/")) ||
        (is_on("cramped") && strstr(path_of(path, fd), "/data/set-aside-"))) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_write, fd, bytes, length);
}
