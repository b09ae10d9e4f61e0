/* The benchmark's own programs.
     pairs COUNT BYTES   takes and frees a block, COUNT times
     tree COUNT          builds and drops COUNT small blocks
     starts COUNT        prints the seconds that it takes to start this program, and wait for it
     time COMMAND...     prints the seconds that a command takes */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

extern char **environ;
static void *volatile sink;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void run(char **command, long times) {
    double start = now();
    for (long i = 0; i < times; i++) {
        pid_t child;
        int status;
        if (posix_spawnp(&child, *command, 0, 0, command, environ) || wait(&status) < 0 || status) exit(1);
    }
    printf("seconds %.9f\n", (now() - start) / times);
}

int main(int count, char **arguments) {
    if (count < 3) return 0;
    long times = atol(arguments[2]);
    if (!strcmp(arguments[1], "pairs")) {
        for (long i = 0, bytes = atol(arguments[3]); i < times; i++) free(sink = malloc(bytes));
    } else if (!strcmp(arguments[1], "tree")) {
        void **last = 0, **next;
        for (long i = 0; i < times; i++, last = next) *(next = malloc(16 + i % 13 * 16)) = last;
        for (; last; last = next) next = *last, free(last);
    } else if (!strcmp(arguments[1], "starts")) {
        run((char *[]){*arguments, 0}, times);
    } else {
        run(arguments + 2, 1);
    }
}
