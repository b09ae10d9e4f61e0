/* A thread uses the library, and ends only after the library has been closed. */
#include <dlfcn.h>
#include <pthread.h>

#include "cases.h"

static void *use_and_close(void *path) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    void *(*allocate)(size_t) = (void *(*)(size_t))dlsym(library, "hostalloc_malloc");
    CHECK(allocate && allocate(8));
    CHECK(dlclose(library) == 0);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    CHECK(argc == 2 && pthread_create(&thread, NULL, use_and_close, argv[1]) == 0);
    return pthread_join(thread, NULL);
}
