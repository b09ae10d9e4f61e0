// Replaces every form of operator new and delete, for the whole program and its shared libraries.
//
// Include it in exactly one source file of an executable. Standard containers are then counted,
// filled, and refused with hostalloc::refusal, which is a std::bad_alloc.
#ifndef HOSTALLOC_NEW_HPP
#define HOSTALLOC_NEW_HPP

#include <cstddef>
#include <new>

#include "hostalloc.hpp"

namespace hostalloc::detail {

// As the standard asks: the program's new-handler may make room, for as long as there is one.
template <class Allocate>
[[gnu::cold, gnu::noinline]] void* retry(Allocate allocate) {
    while (const std::new_handler make_room = std::get_new_handler()) {
        make_room();
        if (void* const block = allocate()) return block;
    }
    return nullptr;
}

template <class Allocate>
[[gnu::cold, gnu::noinline]] void* retry_or_throw(Allocate allocate) {
    return or_throw(retry(allocate));
}

#ifdef __cpp_exceptions
template <class... Arguments>
void* new_or_null(Arguments... arguments) noexcept {
    try {
        return ::operator new(arguments...);
    } catch (...) {
        return nullptr;
    }
}
#else
inline void* new_or_null(std::size_t size, std::align_val_t alignment = std::align_val_t{1}) noexcept {
    const auto allocate = [size, alignment] {
        return hostalloc_aligned_alloc(static_cast<std::size_t>(alignment), size);
    };
    void* const block = allocate();
    return block ? block : retry(allocate);
}
#endif

}  // namespace hostalloc::detail

// Valgrind replaces these in its turn, so it must see both halves of each pair as calls.
#define HOSTALLOC_OPERATOR [[gnu::noinline]]

HOSTALLOC_OPERATOR void* operator new(std::size_t size) {
    const auto allocate = [size] { return hostalloc_malloc(size); };
    void* const block = allocate();
    return block ? block : hostalloc::detail::retry_or_throw(allocate);
}

HOSTALLOC_OPERATOR void* operator new(std::size_t size, std::align_val_t alignment) {
    const auto allocate = [size, alignment] {
        return hostalloc_aligned_alloc(static_cast<std::size_t>(alignment), size);
    };
    void* const block = allocate();
    return block ? block : hostalloc::detail::retry_or_throw(allocate);
}

HOSTALLOC_OPERATOR void* operator new[](std::size_t size) {
    return operator new(size);
}

HOSTALLOC_OPERATOR void* operator new[](std::size_t size, std::align_val_t alignment) {
    return operator new(size, alignment);
}

HOSTALLOC_OPERATOR void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
    return hostalloc::detail::new_or_null(size);
}

HOSTALLOC_OPERATOR void* operator new[](std::size_t size, const std::nothrow_t&) noexcept {
    return hostalloc::detail::new_or_null(size);
}

HOSTALLOC_OPERATOR void* operator new(std::size_t size, std::align_val_t alignment,
                                      const std::nothrow_t&) noexcept {
    return hostalloc::detail::new_or_null(size, alignment);
}

HOSTALLOC_OPERATOR void* operator new[](std::size_t size, std::align_val_t alignment,
                                        const std::nothrow_t&) noexcept {
    return hostalloc::detail::new_or_null(size, alignment);
}

// A block's record has its size, so the other arguments are not needed.
#define HOSTALLOC_DELETES(...)                                                              \
    HOSTALLOC_OPERATOR void operator delete(__VA_ARGS__) noexcept { hostalloc_delete(block); } \
    HOSTALLOC_OPERATOR void operator delete[](__VA_ARGS__) noexcept { hostalloc_delete(block); }

HOSTALLOC_DELETES(void* block)
HOSTALLOC_DELETES(void* block, std::size_t)
HOSTALLOC_DELETES(void* block, std::align_val_t)
HOSTALLOC_DELETES(void* block, std::size_t, std::align_val_t)
HOSTALLOC_DELETES(void* block, const std::nothrow_t&)
HOSTALLOC_DELETES(void* block, std::align_val_t, const std::nothrow_t&)

#undef HOSTALLOC_DELETES
#undef HOSTALLOC_OPERATOR

#endif
