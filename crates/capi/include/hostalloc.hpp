// hostalloc for C++17: standard-library allocators that throw the reason for a refusal.
//
// Included after <gtest/gtest.h>, it also brings in the helpers of hostalloc_gtest.hpp.
#ifndef HOSTALLOC_HPP
#define HOSTALLOC_HPP

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <vector>

#include "hostalloc.h"

namespace hostalloc {

// This thread's last refusal, as an exception. Neither making nor copying one allocates.
class refusal : public std::bad_alloc {
public:
    refusal() noexcept : is_skip_(hostalloc_last_refusal_is_skip()) {
        std::snprintf(reason_, sizeof reason_, "%s", hostalloc_last_refusal());
    }

    const char* what() const noexcept override { return reason_; }

    // See hostalloc_last_refusal_is_skip.
    bool is_skip() const noexcept { return is_skip_; }

private:
    bool is_skip_;
    char reason_[1024];
};

// Passes on the result of a hostalloc_* call, or throws its refusal if that is null or false.
// Built without exceptions, it prints the refusal and aborts, as the standard containers would.
template <class Result>
Result or_throw(Result result) {
    if (result) return result;
#ifdef __cpp_exceptions
    throw refusal();
#else
    std::fprintf(stderr, "hostalloc: aborting, as exceptions are off: %s\n", hostalloc_last_refusal());
    std::abort();
#endif
}

namespace detail {

// A product that overflows becomes a size that is refused as an overflow.
constexpr std::size_t array_bytes(std::size_t count, std::size_t size) noexcept {
    return size != 0 && count > SIZE_MAX / size ? SIZE_MAX : count * size;
}

struct heap {
    template <std::size_t Alignment>
    static void* allocate(std::size_t bytes) noexcept {
        if constexpr (Alignment <= alignof(std::max_align_t)) {
            return hostalloc_malloc(bytes);
        } else {
            return hostalloc_aligned_alloc(Alignment, bytes);
        }
    }

    static void deallocate(void* block) noexcept { hostalloc_free(block); }
};

struct pinned {
    template <std::size_t Alignment>
    static void* allocate(std::size_t bytes) noexcept {
        static_assert(Alignment <= 64, "pinned memory is aligned to 64 bytes");
        return hostalloc_pinned_alloc(bytes);
    }

    static void deallocate(void* buffer) noexcept { hostalloc_pinned_free(buffer); }
};

template <class T, class Source>
struct allocator {
    using value_type = T;

    allocator() noexcept = default;

    template <class U>
    allocator(const allocator<U, Source>&) noexcept {}

    [[nodiscard]] T* allocate(std::size_t count) {
        const std::size_t bytes = array_bytes(count, sizeof(T));
        return static_cast<T*>(or_throw(Source::template allocate<alignof(T)>(bytes)));
    }

    void deallocate(T* items, std::size_t) noexcept { Source::deallocate(items); }

    template <class U>
    bool operator==(const allocator<U, Source>&) const noexcept {
        return true;
    }

    template <class U>
    bool operator!=(const allocator<U, Source>&) const noexcept {
        return false;
    }
};

}  // namespace detail

// Stateless allocators for counted and for pinned memory. They throw hostalloc::refusal.
template <class T>
using allocator = detail::allocator<T, detail::heap>;

template <class T>
using pinned_allocator = detail::allocator<T, detail::pinned>;

template <class T>
using vector = std::vector<T, allocator<T>>;

template <class T>
using pinned_vector = std::vector<T, pinned_allocator<T>>;

}  // namespace hostalloc

#endif

#ifdef GTEST_SKIP
#include "hostalloc_gtest.hpp"
#endif
