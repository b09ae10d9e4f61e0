/* A harness that marks its cases. The argument says what they do. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
static void *volatile sink;

static void say(const char *text) { assert(write(1, text, strlen(text)) > 0); }
static void *touched(size_t bytes) { return sink = memset(malloc(bytes), 1, bytes); }
static char *map(size_t bytes) { return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void known(void) {
    free(touched(40 * MIB));
    say("<start>frees\n");
    free(touched(10 * MIB));
    say("<end><start>keeps\n");
    touched(5 * MIB);
    struct iovec parts[] = {{"<end>", 5}, {"<start>forks\n", 13}};
    assert(writev(1, parts, 2) > 0);
    if (fork() == 0) {
        say("<start>no case\n");
        touched(7 * MIB);
        _exit(0);
    }
    wait(0);
    say("<end><start>maps\n");
    char *pages = memset(map(64 * MIB), 1, 12 * MIB);
    munmap(pages + 4 * MIB, 4 * MIB);
    munmap(pages, 2 * MIB);
    say("<end><start>remaps\n");
    pages = mremap(memset(map(4096), 1, 4096), 4096, 9 * MIB, MREMAP_MAYMOVE);
    munmap(memset(pages, 1, 9 * MIB), 9 * MIB);
    say("<end><start>appends\n");
    pages = 0;
    for (size_t len = 1; len <= 3 * MIB; len++) (pages = realloc(pages, len))[len - 1] = 1;
    free(pages);
    say("<end><start>churns\n");
    for (int i = 0; i < 3000000; i++) free(sink = malloc(1000));
    say("<end><start>churns, then grows\n");
    for (int i = 0; i < 3000000; i++) free(sink = malloc(1000));
    for (int i = 0; i < 20 * 1024; i++) touched(1024);
    say("<end><start>aligns\n");
    void *block;
    assert(posix_memalign(&block, 64, MIB) == 0);
    memset(block, 1, MIB);
    memset(sink = aligned_alloc(4096, 2 * MIB), 1, 2 * MIB);
    memset(sink = calloc(3, MIB), 1, 3 * MIB);
    say("<end>");

    const char *volatile nowhere = (const char *)8;
    assert(write(1, nowhere, 10) == -1 && errno == EFAULT);
    assert(writev(1, (const struct iovec *)nowhere, 1) == -1 && errno == EFAULT);
    int null = open("/dev/null", O_WRONLY);
    assert(write(null, nowhere, 10) == syscall(SYS_write, null, nowhere, 10));
}

static void many(int cases) {
    for (int i = 0; i < cases; i++) {
        char mark[40];
        sprintf(mark, "<end><start>%d\n", i);
        say(mark);
        free(touched(i == 777 ? 4 * MIB : 100));
    }
}

int main(int count, char **arguments) {
    count > 1 ? many(atoi(arguments[1])) : known();
}
