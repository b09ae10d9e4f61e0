#include <hostalloc.hpp>
#include <list>
#include <thread>

#include "cases.h"

static void containers_are_counted() {
    struct alignas(256) Wide {
        char byte;
    };
    {
        const hostalloc::vector<Wide> wide(2);
        CHECK(reinterpret_cast<std::uintptr_t>(wide.data()) % 256 == 0);
        const hostalloc::pinned_vector<int> pinned(100);
        CHECK(hostalloc_bytes_in_use() == 512 + 400);
        const std::list<int, hostalloc::allocator<int>> nodes{1, 2, 3};
        CHECK(hostalloc_live_blocks() == 4);
    }
    CHECK(hostalloc_bytes_in_use() == 0);
}

template <class Allocator>
static void expect_refusal(std::size_t count, const char* reason, bool is_skip) {
    try {
        static_cast<void>(Allocator().allocate(count));
        CHECK(!"reached");
    } catch (const std::bad_alloc& refusal) {
        hostalloc_check(SIZE_MAX / 2);  // A later refusal must not change this one.
        CHECK(strstr(refusal.what(), reason));
        CHECK(dynamic_cast<const hostalloc::refusal&>(refusal).is_skip() == is_skip);
    }
}

// Under a limit of 8 MiB.
static void refusals_are_thrown_with_their_reason() {
    const char* over_limit = "refused 12.0 MiB: 0 B in use, limit 8.0 MiB";
    expect_refusal<hostalloc::allocator<int>>(3 * MiB, over_limit, true);
    expect_refusal<hostalloc::pinned_allocator<int>>(3 * MiB, over_limit, true);
    expect_refusal<hostalloc::allocator<int>>(SIZE_MAX / 4 + 2, "overflows", false);
    expect_refusal<hostalloc::pinned_allocator<int>>(SIZE_MAX / 4 + 2, "overflows", false);
    std::thread([] { CHECK(*hostalloc_last_refusal() == '\0'); }).join();
}

// Each thread's last blocks are freed by the main thread.
static void many_threads() {
    std::vector<hostalloc::vector<char>> kept(16);
    std::vector<std::thread> threads;
    for (hostalloc::vector<char>& last : kept) {
        threads.emplace_back([&last] {
            for (std::size_t size = 1; size < 2 * MiB; size += size / 2 + 1) {
                void* grown = hostalloc_realloc(hostalloc_calloc(1, size), 2 * size);
                void* aligned = hostalloc_aligned_alloc(128, size);
                CHECK(grown && aligned && hostalloc_count(static_cast<char*>(grown) + 1, size));
                CHECK(hostalloc_uncount(static_cast<char*>(grown) + 1) == size);
                hostalloc_free(grown);
                hostalloc_free(aligned);
                hostalloc_release(hostalloc_reserve(size));
                last = hostalloc::vector<char>(size % 5000);
            }
            CHECK(!hostalloc_check(SIZE_MAX));
            const hostalloc::pinned_vector<char> pinned(5000);
        });
    }
    for (std::thread& thread : threads) thread.join();
    kept.clear();
    CHECK(hostalloc_bytes_in_use() == 0 && hostalloc_live_blocks() == 0);
}

// A small block, a large one, and one that the hash table knows an address inside of.
static void planted_leaks() {
    std::thread([] {
        hostalloc_malloc(100);
        hostalloc_malloc(20000);
        hostalloc_count(static_cast<char*>(std::malloc(3)) + 1, 2);
    }).join();
    CHECK(hostalloc_live_blocks() == 3);
}

int main(int argc, char** argv) {
    CASE(containers_are_counted)
    CASE(refusals_are_thrown_with_their_reason)
    CASE(many_threads)
    CASE(planted_leaks)
    return NO_SUCH_CASE;
}
