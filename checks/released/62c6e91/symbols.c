/* The C symbols that are new in this release, with their types. */
#include <assert.h>
#include <hostalloc.h>
#include <stdlib.h>

void (*const released_delete)(void *) = hostalloc_delete;
size_t (*const released_pinned_trim)(void) = hostalloc_pinned_trim;
bool (*const released_note_skip)(void) = hostalloc_note_skip;

int main(void) {
    hostalloc_delete(hostalloc_malloc(100));
    hostalloc_delete(malloc(100));
    assert(hostalloc_bytes_in_use() == 0);

    hostalloc_pinned_free(hostalloc_pinned_alloc(1 << 20));
    assert(hostalloc_pinned_trim() >= 1 << 20);
    assert(!hostalloc_note_skip());
}
