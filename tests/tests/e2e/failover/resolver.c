/* A resolver for which every name under .test is the loopback address. While $SHIM/hung exists, it does not answer. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (name && strstr(name, ".test")) {
        char hung[4096];
        snprintf(hung, sizeof hung, "%s/hung", getenv("SHIM"));
        while (access(hung, F_OK) == 0) usleep(100000);
        name = "127.0.0.1";
    }
    return real(name, service, hints, found);
}
