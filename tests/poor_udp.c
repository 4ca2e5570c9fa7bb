/* Preloaded, it makes the system look like one with small UDP buffers and a device without offload. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

int setsockopt(int socket, int level, int name, const void *value, socklen_t length) {
    int (*real)(int, int, int, const void *, socklen_t) = dlsym(RTLD_NEXT, "setsockopt");
    static const int usual_limit = 212992;
    if (level == SOL_UDP && name == UDP_GRO) {
        errno = ENOPROTOOPT;
        return -1;
    }
    if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF)) {
        value = &usual_limit;
    }
    return real(socket, level, name, value, length);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    ssize_t (*real)(int, const struct msghdr *, int) = dlsym(RTLD_NEXT, "sendmsg");
    struct msghdr *readable = (struct msghdr *)message;
    for (struct cmsghdr *control = CMSG_FIRSTHDR(readable); control; control = CMSG_NXTHDR(readable, control)) {
        if (control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_SEGMENT) {
            close(creat(getenv("OFFLOAD_REFUSED"), 0600));
            errno = EIO;
            return -1;
        }
    }
    return real(socket, message, flags);
}
