/* Allocates on two threads and in a fork, and then commits the fault that its argument names. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
static _Thread_local char *volatile sink;
static int counter;

static void *work(void *fault) {
    for (int i = 0; i < 200; i++) {
        errno = EDOM;
        sink = malloc(i * 1000 + 1);
        if (errno != EDOM) exit(3);
        free(realloc(sink, 2 * MIB));
        munmap(mmap(0, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), MIB);
    }
    if (!strcmp(fault, "race")) counter++;
    for (int i = 0; i < 10 && !strcmp(fault, "leaks"); i++) sink = malloc(100000);
    if (!strcmp(fault, "overflow")) (sink = malloc(10))[10] = 1;
    return sink = 0;
}

int main(int count, char **arguments) {
    if (fork() == 0) execlp(work("") ? "false" : "true", "true", NULL);
    wait(0);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, work, arguments[count - 1]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
    puts("ran");
    return fflush(stdout);
}
