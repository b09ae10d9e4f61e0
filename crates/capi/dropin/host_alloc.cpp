// The host allocator of the rocBLAS and hipBLAS test clients, on top of hostalloc.
//
// Compile this in place of their host_alloc.cpp and link libhostalloc_c. It includes none of their
// headers. docs/rocblas.md lists what behaves differently.

#include <hostalloc.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

// Only larger requests are checked.
std::size_t threshold() {
#if defined(ROCBLAS_BENCH) || defined(HIPBLAS_BENCH)
    return SIZE_MAX;
#else
    static const std::size_t bytes = hostalloc_threshold_or(std::size_t{100} << 20);
    return bytes;
#endif
}

// This interface frees what it does not know, so an empty block needs no record.
void* uncounted_if(bool is_empty, void* block) {
    if (is_empty) hostalloc_uncount(block);
    return block;
}

}  // namespace

std::ptrdiff_t host_bytes_available() {
    const std::size_t bytes = std::min(hostalloc_bytes_available(), hostalloc_system_free_bytes());
    return bytes > PTRDIFF_MAX ? -1 : static_cast<std::ptrdiff_t>(bytes);
}

std::size_t host_bytes_allocated() {
    return hostalloc_bytes_in_use();
}

void alloc_ptr_use(void* ptr, std::size_t size) {
    hostalloc_count(ptr, size);
}

void free_ptr_use(void* ptr) {
    hostalloc_uncount(ptr);
}

void free_ptr_use(void* ptr, bool call_free) {
    hostalloc_uncount(ptr);
    if (call_free) std::free(ptr);
}

bool host_mem_safe(std::size_t n_bytes) {
    if (n_bytes <= threshold() || hostalloc_check(n_bytes)) return true;
    std::fprintf(stderr, "hostalloc: %s\n", hostalloc_last_refusal());
    return false;
}

void* host_malloc(std::size_t size) {
    return uncounted_if(size == 0, hostalloc_malloc_with_threshold(size, threshold()));
}

void* host_calloc(std::size_t nmemb, std::size_t size) {
    const bool is_empty = nmemb == 0 || size == 0;
    return uncounted_if(is_empty, hostalloc_calloc_with_threshold(nmemb, size, threshold()));
}

void host_free(void* ptr) {
    hostalloc_uncount(ptr);
    std::free(ptr);
}
