/* Programs that a careless sampler would break. The argument names one. Each passes by itself. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#define MIB (1 << 20)
static void *volatile sink;
static volatile int is_over;

/* Blocks that are sure to be sampled. */
void allocate(void) {
    for (int i = 0; i < 4; i++) free(memset(sink = malloc(2 * MIB), 1, 4096));
}

static char *map(size_t bytes) { return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static int status_of(pid_t child) {
    int status;
    assert(waitpid(child, &status, 0) == child);
    return status;
}

/* Its table says that its caller's frame is at `where`. */
void under_a_wrong_table(void *where);
#ifdef __x86_64__
__asm__(".text\nunder_a_wrong_table:\n.cfi_startproc\npush %rbp\n.cfi_def_cfa %rbp, 16\nmov %rdi, %rbp\n"
        "call allocate\npop %rbp\nret\n.cfi_endproc");
#else
__asm__(".text\nunder_a_wrong_table:\n.cfi_startproc\nstp x29, x30, [sp, -16]!\n.cfi_def_cfa x29, 16\n"
        ".cfi_offset x30, -8\nmov x29, x0\nbl allocate\nldp x29, x30, [sp], 16\nret\n.cfi_endproc");
#endif

static void wrong_tables(void) {
    void *junk[] = {0, (void *)0x1234};
    void *inside_a_function[] = {0, (char *)wrong_tables + 9};
    void *unreadable[] = {(void *)8, (void *)-4096, (char *)junk + 64 * MIB, (char *)junk + 1};
    under_a_wrong_table(junk);
    under_a_wrong_table(inside_a_function);
    for (int i = 0; i < 4; i++) under_a_wrong_table(unreadable[i]);
}

static char *guard;
static void below_the_guard(void) { under_a_wrong_table(guard); }

/* A coroutine with 3 KiB of stack, and a page on each side that cannot be read. */
static void small_stack(void) {
    size_t page = getpagesize();
    char *pages = map(3 * page);
    mprotect(pages, page, PROT_NONE);
    mprotect(guard = pages + 2 * page, page, PROT_NONE);
    static ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = pages + page, .ss_size = 3072};
    inner.uc_link = &outer;
    makecontext(&inner, below_the_guard, 0);
    swapcontext(&outer, &inner);
}

static _Unwind_Reason_Code go_on(struct _Unwind_Context *, void *) { return _URC_NO_REASON; }

/* libgcc sorts a table that was registered at run time, and allocates for that under its lock. */
static void registered_frames(void) {
    enum { ENTRIES = 100000 };
    static struct __attribute__((packed)) {
        unsigned length, id;
        char common[8];
        struct __attribute__((packed)) { unsigned length, common; size_t start, bytes; } entries[ENTRIES];
        unsigned end;
    } table = {12, 0, {1, 0, 1, 0x78, 16}};
    for (unsigned i = 0; i < ENTRIES; i++) {
        table.entries[i] = (typeof(table.entries[0])){20, 20 + 24 * i, 4096 + 16 * i, 16};
    }
    void __register_frame(void *);
    __register_frame(&table);
    _Unwind_Backtrace(go_on, 0);
}

static int allocate_under_the_lock(struct dl_phdr_info *, size_t, void *) { return allocate(), 1; }

static void *keep_busy(void *) {
    while (!is_over) {
        dl_iterate_phdr(allocate_under_the_lock, 0);
        munmap(map(2 * MIB), 2 * MIB);
    }
    return 0;
}

static void forks(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, keep_busy, 0);
    for (int i = 0; i < 100; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(4);
            allocate();
            _exit(munmap(map(2 * MIB), 2 * MIB));
        }
        assert(status_of(child) == 0);
    }
    is_over = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}

static void map_in_a_handler(int) { munmap(map(2 * MIB), 2 * MIB); }

static void signals(void) {
    signal(SIGALRM, map_in_a_handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
    for (int i = 0; i < 5000; i++) munmap(map(2 * MIB), 2 * MIB);
    signal(SIGALRM, SIG_IGN);
}

static void install_filter(struct sock_filter *rules, int count) {
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count, rules}) == 0);
}

#define LOAD_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define ON(call, verdict) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_##verdict)

/* With an argument it stays, and holds 60 MiB. */
static void few_calls(int stays) {
    struct sock_filter rules[] = {LOAD_NUMBER, ON(mmap, ALLOW), ON(munmap, ALLOW), ON(brk, ALLOW),
        ON(getrandom, ALLOW), ON(clock_nanosleep, ALLOW), ON(restart_syscall, ALLOW), ON(exit_group, ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    install_filter(rules, sizeof rules / sizeof *rules);
    allocate();
    sink = memset(malloc(stays * 60 * MIB), 1, stays * 60 * MIB);
    sleep(stays * 50);
}

static void inherited_filter(void) {
    struct sock_filter rules[] = {LOAD_NUMBER, ON(getppid, KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    install_filter(rules, sizeof rules / sizeof *rules);
    pid_t child = fork();
    if (child == 0) execlp("true", "true", NULL);
    assert(status_of(child) == 0);
}

static void filter_and_copied_environment(void) {
    extern char **environ;
    char *copy[1000] = {0};
    for (int i = 0; environ[i] && i < 999; i++) copy[i] = strdup(environ[i]);
    struct sock_filter rules[] = {LOAD_NUMBER, ON(mincore, KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    install_filter(rules, sizeof rules / sizeof *rules);
    execle("./traps", "./traps", "large_blocks", NULL, copy);
    abort();
}

static void large_blocks(void) {
    for (int i = 0; i < 4; i++) free(sink = memset(malloc(8 * MIB), 1, 8 * MIB));
}

static void strict_mode(void) {
    char *block = malloc(100000);
    sink = malloc(1);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    free(block);
    for (int i = 0; i < 100; i++) free(sink = malloc(90000));
    syscall(SYS_exit, 0);
}

static int entries_in(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void traces(void) {
    assert(!dlerror());
    assert(!dlopen("./no such library", RTLD_NOW));
    errno = EDOM;
    allocate();
    munmap(map(2 * MIB), 2 * MIB);
    assert(errno == EDOM && strstr(dlerror(), "no such library"));
    volatile size_t too_much = -1;
    assert(!malloc(too_much) && errno == ENOMEM && !calloc(too_much, 2));
    char *kept = memset(malloc(2 * MIB), 7, 2 * MIB);
    assert(!realloc(kept, too_much / 2) && kept[MIB] == 7 && !realloc(kept, 0));
    assert(map(too_much) == MAP_FAILED && munmap((void *)1, 1) == -1 && errno == EINVAL);
    printf("%d descriptors, %d threads\n", entries_in("/proc/self/fd"), entries_in("/proc/self/task"));

    /* The oldest version of this function would hand the file to the shell. */
    pid_t child;
    assert(system("echo true > script; chmod +x script") == 0);
    printf("%d\n", posix_spawn(&child, "./script", 0, 0, (char *[]){"script", 0}, environ));
}

static void *write_for_ever(void *pipes) {
    for (;;) assert(write(((int *)pipes)[1], map, 100) > 0);
}

static void cancelled(void) {
    int pipes[2];
    pthread_t thread;
    void *result;
    assert(pipe(pipes) == 0);
    pthread_create(&thread, 0, write_for_ever, pipes);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    assert(result == PTHREAD_CANCELED);
}

int main(int count, char **arguments) {
#define CASE(name, ...) if (!strcmp(arguments[1], #name)) return name(__VA_ARGS__), 0
    CASE(wrong_tables);
    CASE(small_stack);
    CASE(registered_frames);
    CASE(forks);
    CASE(signals);
    CASE(few_calls, count > 2);
    CASE(inherited_filter);
    CASE(filter_and_copied_environment);
    CASE(large_blocks);
    CASE(strict_mode);
    CASE(traces);
    CASE(cancelled);
    return 1;
}
