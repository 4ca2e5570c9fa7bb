/* The least that a function can be, so that a start measures only what surrounds it. */

#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static void leave(int signal) {
    (void)signal;
    _exit(0);
}

int main(void) {
    static const char answer[] = "HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n";
    const char *port = getenv("PORT");
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(port ? atoi(port) : 8080),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    /* The first process of a container ignores a signal that it has no handler for. */
    signal(SIGTERM, leave);
    signal(SIGPIPE, SIG_IGN);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 128)) {
        return 1;
    }
    for (;;) {
        char request[8192];
        int caller = accept(listener, NULL, NULL);
        /* Under gVisor, even a read that should wait may return early. */
        ssize_t length;
        do {
            length = read(caller, request, sizeof request);
        } while (length < 0 && (errno == EAGAIN || errno == EINTR));
        if (length > 0) {
            send(caller, answer, sizeof answer - 1, 0);
        }
        close(caller);
    }
}
