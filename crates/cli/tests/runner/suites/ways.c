// Ways to hold memory, and ways to seem to.
//
//   ways NAME MIB MILLISECONDS FOLDER
//
// Takes MIB in the way NAME, prints "ready", and keeps it for that long. FOLDER is on a tmpfs.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define PAGE ((size_t)4096)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), _exit(3)))

static size_t bytes;
static char block[64 << 10];

static char *map(size_t size, int access, int flags, int file) {
    char *pages = mmap(NULL, size, access, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    MUST(pages != MAP_FAILED);
    return pages;
}

static char *touch(char *pages, size_t size) {
    for (size_t at = 0; at < size; at += PAGE) ((volatile char *)pages)[at] = 1;
    return pages;
}

static char *take(size_t size) { return touch(map(size, WRITABLE, MAP_PRIVATE, -1), size); }

static void read_all(const volatile char *pages) {
    for (size_t at = 0; at < bytes; at += PAGE) (void)pages[at];
}

static int fill(int file, size_t size) {
    for (size_t at = 0; at < size; at += sizeof block) MUST(write(file, block, sizeof block) > 0);
    return file;
}

static int create(const char *path) {
    int file = open(path, O_CREAT | O_RDWR, 0600);
    MUST(file >= 0);
    return file;
}

static int sized(int file) {
    MUST(ftruncate(file, bytes) == 0);
    return file;
}

static int rest(void *unused) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) pause();
    return unused != NULL;
}

static void *rest_thread(void *unused) { return (void *)(size_t)rest(unused); }

// Starts forks that each write to `pages`, if any, and returns when they all have.
static void forks(int count, char *pages, size_t size) {
    int done[2];
    MUST(pipe(done) == 0);
    for (; count > 0; count--) {
        if (fork() == 0) {
            touch(pages, size);
            fill(done[1], 1);
            rest(NULL);
        }
        for (size_t left = sizeof block; left > 0;) left -= read(done[0], block, left);
    }
}

static void heap(void) {
    for (size_t at = 0; at < bytes; at += 1024) *(volatile char *)malloc(1008) = 1;
}
static void anonymous(void) { take(bytes); }
static void slowly(void) {
    for (size_t at = 0; at < bytes; at += 2 * MIB) take(2 * MIB), usleep(10000);
}
static void huge_pages(void) {
    char *pages = map(bytes, WRITABLE, MAP_PRIVATE, -1);
    madvise(pages, bytes, MADV_HUGEPAGE);
    touch(pages, bytes);
}
static void untouched(void) { map(8 * bytes, WRITABLE, MAP_PRIVATE, -1), take(bytes); }
static void page_tables(void) {
    // To read one page in each 2 MiB takes a table, and no page.
    size_t size = bytes / PAGE * 2 * MIB;
    volatile char *pages = map(size, PROT_READ, MAP_PRIVATE | MAP_NORESERVE, -1);
    madvise((char *)pages, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += 2 * MIB) (void)pages[at];
}
static void threads(void) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    pthread_t thread;
    for (int count = 0; count < 200; count++) MUST(!pthread_create(&thread, &small, rest_thread, NULL));
    take(bytes - 5 * MIB);
}
static void given_back(void) {
    for (int round = 0; round < 3; round++) MUST(madvise(take(bytes / 2), bytes / 2, MADV_FREE) == 0);
    take(bytes);
}
static void given_back_and_reused(void) {
    for (int round = 0; round < 4; round++) {
        char *pages = take(bytes / 4);
        MUST(madvise(pages, bytes / 4, MADV_FREE) == 0);
        touch(pages, bytes / 4);
    }
}

static void idle_forks(void) { take(bytes), forks(4, NULL, 0); }
static void writing_forks(void) { forks(3, take(bytes / 4), bytes / 4); }
static void small_forks(void) {
    take(MIB), forks(40, NULL, 0), take(bytes - 5 * MIB);
}
static void secret_forks(void) { prctl(PR_SET_DUMPABLE, 0), idle_forks(); }
static void one_address_space(void) {
    take(bytes);
    for (int count = 0; count < 2; count++)
        MUST(clone(rest, map(MIB, WRITABLE, MAP_PRIVATE, -1) + MIB, CLONE_VM | SIGCHLD, NULL) > 0);
}

static void shared(void) { touch(map(bytes, WRITABLE, MAP_SHARED, -1), bytes); }
static void shared_by_forks(void) { forks(3, map(bytes, WRITABLE, MAP_SHARED, -1), bytes); }
static void memfd(void) { fill(memfd_create("way", 0), bytes); }
static void memfd_allocated(void) { MUST(fallocate(memfd_create("way", 0), 0, 0, bytes) == 0); }
static void memfd_mapped_twice(void) {
    int file = sized(memfd_create("way", 0));
    touch(map(bytes, WRITABLE, MAP_SHARED, file), bytes);
    touch(map(bytes, WRITABLE, MAP_SHARED, file), bytes);
}
static void memfd_closed(void) {
    int file = sized(memfd_create("way", 0));
    char *pages = map(bytes, WRITABLE, MAP_SHARED, file);
    close(file), touch(pages, bytes);
}
static void segment(void) {
    int id = shmget(IPC_PRIVATE, bytes, 0600);
    char *pages = shmat(id, NULL, 0);
    MUST(pages != (char *)-1 && shmctl(id, IPC_RMID, NULL) == 0);
    touch(pages, bytes);
}
static void segment_detached(void) {
    // One page stays attached, so that the segment ends with this process.
    int id = shmget(IPC_PRIVATE, bytes, 0600);
    char *pages = shmat(id, NULL, 0);
    MUST(pages != (char *)-1 && shmctl(id, IPC_RMID, NULL) == 0);
    munmap(touch(pages, bytes) + PAGE, bytes - PAGE);
}

static void file_open(void) { fill(create("file"), bytes); }
static void file_removed(void) {
    int file = create("file");
    unlink("file"), fill(file, bytes);
}
static void file_mapped(void) {
    int file = sized(create("file"));
    char *pages = map(bytes, WRITABLE, MAP_SHARED, file);
    close(file), touch(pages, bytes);
}
static void file_renamed(void) {
    int file = fill(create("draft"), bytes / 2);
    usleep(500000), close(file), rename("draft", "file"), fill(create("second"), bytes / 2);
}
static void files_closed(void) {
    char name[32];
    for (size_t mib = 0; mib < bytes / MIB; mib++) {
        sprintf(name, "%zu", mib);
        close(fill(create(name), MIB)), usleep(2000);
    }
}
static void files_in_own_folder(void) {
    MUST(mkdir("own", 0700) == 0 && chdir("own") == 0);
    fill(create("log"), MIB), usleep(500000), bytes -= MIB, files_closed();
}
static void files_replaced(void) {
    for (int round = 0; round < 4; round++) close(fill(create("file"), bytes / 2)), unlink("file");
    file_open();
}

// These need a file `old` of the same size, that was there before.
static void old_file_read(void) {
    read_all(map(bytes, PROT_READ, MAP_SHARED, create("old"))), take(bytes);
}
static void old_file_rewritten(void) {
    touch(map(bytes, WRITABLE, MAP_SHARED, fill(create("old"), bytes)), bytes), take(bytes);
}
static void old_file_extended(void) {
    int file = create("old");
    usleep(500000), lseek(file, 0, SEEK_END), fill(file, bytes);
}
static void old_file_copied_on_write(void) { touch(map(bytes, WRITABLE, MAP_PRIVATE, create("old")), bytes); }

// No list has these.
static void sockets(void) {
    for (size_t sent = 0; sent < bytes;) {
        int ends[2], most = 4 * MIB;
        MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
        setsockopt(ends[0], SOL_SOCKET, SO_SNDBUFFORCE, &most, sizeof most);
        for (ssize_t count; sent < bytes && (count = write(ends[0], block, sizeof block)) > 0;) sent += count;
    }
}
static void discards(void) {
    for (int round = 0, sink = create("/dev/null"); round < 200; round++) fill(sink, MIB), usleep(2000);
}

#define WAY(name) {#name, name}
static const struct {
    const char *name;
    void (*take)(void);
} WAYS[] = {
    WAY(heap), WAY(anonymous), WAY(huge_pages), WAY(untouched), WAY(page_tables), WAY(threads),
    WAY(slowly), WAY(given_back), WAY(given_back_and_reused),
    WAY(idle_forks), WAY(writing_forks), WAY(small_forks), WAY(secret_forks),
    WAY(one_address_space), WAY(shared), WAY(shared_by_forks), WAY(memfd), WAY(memfd_allocated),
    WAY(memfd_mapped_twice), WAY(memfd_closed), WAY(segment), WAY(segment_detached), WAY(file_open),
    WAY(file_removed), WAY(file_mapped), WAY(file_renamed), WAY(files_closed),
    WAY(files_in_own_folder), WAY(files_replaced), WAY(old_file_read), WAY(old_file_rewritten),
    WAY(old_file_extended), WAY(old_file_copied_on_write), WAY(sockets), WAY(discards),
};

int main(int count, char **words) {
    MUST(count == 5 && chdir(words[4]) == 0);
    bytes = atoi(words[2]) * MIB;
    for (size_t at = 0; at < sizeof WAYS / sizeof *WAYS; at++) {
        if (strcmp(WAYS[at].name, words[1]) != 0) continue;
        WAYS[at].take();
        MUST(write(1, "ready\n", 6) == 6);
        usleep(atoi(words[3]) * 1000);
        return 0;
    }
    return 2;
}
