/* Holds 60 MiB in the way that its argument names, until it is stopped. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1 << 20)
typedef void *Take(size_t);
static void *volatile sink;

static void take(int mib) {
    for (int i = 0; i < mib * 1024; i++) sink = memset(malloc(1024), 1, 1024); // heap
}

static void descend(int depth) {
    depth ? descend(depth - 1) : take(60); // descent
}

static void *map(size_t bytes) {
    return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // mapping
}

static void in_plugin(const char *path, int mib, int is_kept) {
    void *plugin = dlopen(path, RTLD_NOW);
    sink = memset(((Take *)dlsym(plugin, "take"))((size_t)mib * MIB), 1, (size_t)mib * MIB);
    if (!is_kept) dlclose(plugin);
}

int main(int count, char **arguments) {
    const char *how = count > 1 ? arguments[1] : "";
    if (!strcmp(how, "deep")) {
        descend(500); // main
    } else if (!strcmp(how, "untouched")) {
        volatile char *only_read = calloc(200, MIB); // only read
        for (int i = 0; i < 200 * MIB; i += 4096) (void)only_read[i];
        sink = malloc(1 << 30); // untouched
        memset(map(500 * MIB), 1, 20 * MIB);
        take(40);
    } else if (!strcmp(how, "plugins")) {
        for (int i = 0; i < 40; i++) {
            char path[20];
            sprintf(path, "./copy%d.so", i);
            in_plugin(path, 1, 1);
        }
        in_plugin("./first.so", 4, 0);
        in_plugin("./other.so", 20, 1);
    } else {
        take(60);
    }
    if (count < 3) sleep(50);
}
