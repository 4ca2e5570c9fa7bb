/* Preloaded into a handler, this stands in for the kernel of an SEV-SNP guest. It serves the files
 * MOCK_REPORT and MOCK_TABLE through the mock device and the mock configfs folder that the test names,
 * with the caller's report data in place of the recorded. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/sev-guest.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPORT_DATA 0x50

static ssize_t load(const char *path, void *into, size_t room) {
    int file = openat(AT_FDCWD, path ?: "", O_RDONLY);
    ssize_t length = file < 0 ? 0 : read(file, into, room);
    close(file);
    return length;
}

static void save(const char *folder, const char *name, const void *content, size_t length) {
    char path[4096];
    snprintf(path, sizeof path, "%s%s", folder, name);
    FILE *file = fopen(path, "w");
    fwrite(content, 1, length, file);
    fclose(file);
}

int ioctl(int device, unsigned long command, ...) {
    va_list rest;
    va_start(rest, command);
    struct snp_guest_request_ioctl *exchange = va_arg(rest, void *);
    va_end(rest);
    if (command != SNP_GET_REPORT && command != SNP_GET_EXT_REPORT)
        return syscall(SYS_ioctl, device, command, exchange);

    struct snp_ext_report_req *request = (void *)exchange->req_data;
    if (exchange->msg_version != 1 || request->data.vmpl != 0)
        return errno = EINVAL, -1;
    if (command == SNP_GET_EXT_REPORT) {
        if (!getenv("MOCK_TABLE"))
            return errno = EIO, -1;
        if (request->certs_len % 4096 || request->certs_len > 16384)
            return errno = EINVAL, -1;
        load(getenv("MOCK_TABLE"), (void *)request->certs_address, request->certs_len);
    }
    struct snp_report_resp *response = (void *)exchange->resp_data;
    memset(response, 0, sizeof *response);
    __u32 length = load(getenv("MOCK_REPORT"), response->data + 32, sizeof response->data - 32);
    memcpy(response->data + 32 + REPORT_DATA, request->data.user_data, 64);
    memcpy(response->data + 4, &length, sizeof length);
    return 0;
}

static const char *const ATTRIBUTES[] = {"/provider", "/generation", "/inblob", "/outblob", "/auxblob"};

static int is_in_configfs(const char *path) {
    const char *folder = getenv("QFAAS_TSM_DIR");
    return strncmp(path, folder, strlen(folder)) == 0;
}

int mkdir(const char *path, mode_t mode) {
    int outcome = mkdirat(AT_FDCWD, path, mode);
    if (outcome == 0 && is_in_configfs(path)) {
        static char table[16384];
        const char *provider = getenv("MOCK_PROVIDER") ?: "sev_guest\n";
        const char *generation = getenv("MOCK_GENERATION") ?: "1\n";
        save(path, "/provider", provider, strlen(provider));
        save(path, "/generation", generation, strlen(generation));
        save(path, "/inblob", "", 0);
        save(path, "/auxblob", table, load(getenv("MOCK_TABLE"), table, sizeof table));
    }
    return outcome;
}

/* The report is made when it is read, over what has been written by then. */
int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (is_in_configfs(path) && strcmp(strrchr(path, '/'), "/outblob") == 0) {
        char inblob[4096], report[4096];
        snprintf(inblob, sizeof inblob, "%.*s/inblob", (int)(strrchr(path, '/') - path), path);
        ssize_t length = load(getenv("MOCK_REPORT"), report, sizeof report);
        load(inblob, report + REPORT_DATA, 64);
        save(path, "", report, length);
    }
    return openat(AT_FDCWD, path, flags, mode);
}

int rmdir(const char *path) {
    for (size_t index = 0; is_in_configfs(path) && index < sizeof ATTRIBUTES / sizeof *ATTRIBUTES; index++) {
        char attribute[4096];
        snprintf(attribute, sizeof attribute, "%s%s", path, ATTRIBUTES[index]);
        unlink(attribute);
    }
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}
