// An optional replacement for the header of the rocBLAS and hipBLAS host allocator.
//
// host_alloc.cpp works with their header too. This one adds what only a header can change: the
// throwing calls refuse a size that overflows, and their exception carries the reason.
#pragma once

#include <cstddef>
#include <hostalloc.hpp>

std::ptrdiff_t host_bytes_available();
std::size_t host_bytes_allocated();
void alloc_ptr_use(void* ptr, std::size_t size);
void free_ptr_use(void* ptr);
void free_ptr_use(void* ptr, bool call_free);
bool host_mem_safe(std::size_t n_bytes);
void* host_malloc(std::size_t size);
void* host_calloc(std::size_t nmemb, std::size_t size);
void host_free(void* ptr);

inline void* host_malloc_throw(std::size_t nmemb, std::size_t size) {
    return hostalloc::or_throw(host_malloc(hostalloc::detail::array_bytes(nmemb, size)));
}

inline void* host_calloc_throw(std::size_t nmemb, std::size_t size) {
    return hostalloc::or_throw(host_calloc(nmemb, size));
}

struct host_memory_source {
    template <std::size_t>
    static void* allocate(std::size_t bytes) {
        return host_malloc(bytes);
    }

    static void deallocate(void* block) { host_free(block); }
};

template <class T>
using host_memory_allocator = hostalloc::detail::allocator<T, host_memory_source>;
