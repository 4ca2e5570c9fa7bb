/* Preloaded, it sets the time of day ahead by CLOCK_SHIFT seconds; with CLOCK_SHIFT_AFTER, once that file exists. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    const char *shift = getenv("CLOCK_SHIFT"), *after = getenv("CLOCK_SHIFT_AFTER");
    if (result == 0 && clock == CLOCK_REALTIME && shift && (!after || access(after, F_OK) == 0)) {
        now->tv_sec += atol(shift);
    }
    return result;
}

int gettimeofday(struct timeval *now, void *zone) {
    struct timespec fine;
    int result = clock_gettime(CLOCK_REALTIME, &fine);
    *now = (struct timeval){fine.tv_sec, fine.tv_nsec / 1000};
    return result;
}

time_t time(time_t *copy) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return copy ? *copy = now.tv_sec : now.tv_sec;
}
