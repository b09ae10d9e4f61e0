/* A program of named cases: its first argument picks one, and a failed CHECK ends it. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)

#define CHECK(condition)                                                      \
    do {                                                                      \
        if (!(condition)) {                                                   \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                          \
        }                                                                     \
    } while (0)

#define CASE(name)                                 \
    if (argc > 1 && strcmp(argv[1], #name) == 0) { \
        name();                                    \
        return 0;                                  \
    }

#define NO_SUCH_CASE 3

static inline int is_all(const void *block, size_t size, unsigned char byte) {
    const unsigned char *bytes = (const unsigned char *)block;
    for (size_t index = 0; index < size; ++index) {
        if (bytes[index] != byte) return 0;
    }
    return 1;
}
