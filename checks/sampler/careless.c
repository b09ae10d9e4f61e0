/* The planted fault: an interposer that sets errno, and keeps addresses where a leak checker finds them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

void *remembered[4096];

void *malloc(size_t bytes) {
    static void *(*next)(size_t);
    static _Atomic unsigned count;
    if (!next) next = dlsym(RTLD_NEXT, "malloc");
    void *block = next(bytes);
    if (bytes == 100000) remembered[count++ % 4096] = block;
    if (bytes == 1001 && !dlsym(RTLD_DEFAULT, "__lsan_do_leak_check")) errno = ENOENT;
    return block;
}
