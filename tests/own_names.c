// Stands in for DNS: a name has the address in the file of that name in $NAMES. No query leaves the process.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
    numeric.ai_flags |= AI_NUMERICHOST;
    char path[4096], address[64];
    snprintf(path, sizeof path, "%s/%s", getenv("NAMES"), name ? name : "");
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%63s", address) == 1) name = address;
        fclose(file);
    }
    return real(name, service, &numeric, found);
}
