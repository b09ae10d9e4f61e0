#include <sys/resource.h>

#include <atomic>
#include <host_alloc.hpp>
#include <thread>

#include "cases.h"

template <class Work>
static void on_threads(int count, Work work) {
    std::vector<std::thread> threads;
    for (int index = 0; index < count; ++index) threads.emplace_back(work);
    for (std::thread& thread : threads) thread.join();
}

static void keeps_the_interface() {
    void* block = host_calloc(3, 50);
    CHECK(is_all(block, 150, 0) && host_bytes_allocated() == 150);
    free_ptr_use(block);
    CHECK(host_bytes_allocated() == 0);
    block = std::realloc(block, 4000);
    alloc_ptr_use(block, 4000);
    alloc_ptr_use(nullptr, 1);
    CHECK(host_bytes_allocated() == 4000);
    free_ptr_use(block, false);
    CHECK(is_all(block, 150, 0) && host_bytes_allocated() == 0);
    std::free(block);
    host_free(nullptr);

    const std::vector<double, host_memory_allocator<double>> vector(10);
    CHECK(host_bytes_allocated() == 80);
}

// glibc hands a freed address straight back.
static void frees_unknown_pointers_when_asked() {
    for (const auto release : {+[](void* block) { free_ptr_use(block, true); }, host_free}) {
        void* block = std::malloc(64);
        const auto address = reinterpret_cast<std::uintptr_t>(block);
        release(block);
        CHECK(host_bytes_allocated() == 0 && hostalloc_live_blocks() == 0);
        CHECK(reinterpret_cast<std::uintptr_t>(std::malloc(64)) == address);
    }
}

static void leaves_no_stray_records() {
    char memory[8] = {};
    free_ptr_use(memory);
    alloc_ptr_use(memory, 0);
    void *empty = host_malloc(0), *zeroed = host_calloc(4, 0);
    CHECK(empty && zeroed && hostalloc_live_blocks() == 0);
    alloc_ptr_use(memory, 8);
    alloc_ptr_use(memory, 5);
    CHECK(host_bytes_allocated() == 5);
    free_ptr_use(memory);

    std::free(host_malloc(72));
    CHECK(host_bytes_allocated() == 72);
    host_free(host_malloc(72));
    CHECK(host_bytes_allocated() == 0 && hostalloc_live_blocks() == 0);
}

// Prints whether each kind of request passes at 100 MiB, and at a byte more.
static void probes_the_threshold() {
    for (const std::size_t size : {100 * MiB, 100 * MiB + 1}) {
        void *block = host_malloc(size), *zeroed = host_calloc(1, size);
        std::printf("%d%d%d ", host_mem_safe(size), block != nullptr, zeroed != nullptr);
        host_free(block);
        host_free(zeroed);
    }
}

static void prints_bytes_available() {
    std::printf("%td", host_bytes_available());
}

// Under a limit of 8 MiB and a threshold of zero.
static void small_requests_stop_at_the_limit() {
    std::size_t granted = 0;
    while (granted <= 8 * MiB && host_malloc(512)) granted += 512;
    CHECK(granted == 8 * MiB);
}

// Under a limit of 512 MiB, which has room for two.
static void racing_threads_cannot_all_pass() {
    constexpr int threads = 8;
    for (int round = 0; round < 20; ++round) {
        std::atomic<int> ready{0}, tried{0}, granted{0};
        on_threads(threads, [&] {
            for (++ready; ready < threads;) std::this_thread::yield();
            void* block = host_malloc(200 * MiB);
            granted += block != nullptr;
            for (++tried; tried < threads;) std::this_thread::yield();
            host_free(block);
        });
        CHECK(granted == 2);
    }
}

// No page is touched, so this takes no memory. Two fit; a third can if others free much meanwhile.
static void untouched_blocks_use_up_headroom() {
    const std::size_t size = static_cast<std::size_t>(host_bytes_available()) / 5 * 2;
    int granted = 0;
    while (granted < 10 && host_malloc(size)) ++granted;
    CHECK(granted >= 1 && granted <= 3);
    CHECK(strstr(hostalloc_last_refusal(), " left "));
    CHECK(static_cast<std::size_t>(host_bytes_available()) < 2 * size);
}

static long page_faults_of_children() {
    rusage usage{};
    getrusage(RUSAGE_CHILDREN, &usage);
    return usage.ru_minflt;
}

static void checks_start_no_process() {
    const long before = page_faults_of_children();
    CHECK(host_mem_safe(101 * MiB) && host_bytes_available() > 0);
    CHECK(page_faults_of_children() == before);
    CHECK(std::system("true") == 0 && page_faults_of_children() > before);
}

static void refuses_overflow() {
    const std::size_t wraps_to_two = SIZE_MAX / 2 + 2;
    CHECK(!host_calloc(wraps_to_two, 2));
    for (const auto allocate : {host_malloc_throw, host_calloc_throw}) {
        try {
            allocate(wraps_to_two, 2);
            CHECK(!"reached");
        } catch (const std::bad_alloc& refusal) {
            CHECK(strstr(refusal.what(), "overflows"));
        }
    }
}

// With a fill of a5. The threads make the process's first requests.
static void every_thread_sees_the_fill() {
    on_threads(8, [] { CHECK(is_all(host_malloc(99), 99, 0xa5)); });
    CHECK(is_all(host_calloc(1, 99), 99, 0));
}

int main(int argc, char** argv) {
    CASE(keeps_the_interface)
    CASE(frees_unknown_pointers_when_asked)
    CASE(leaves_no_stray_records)
    CASE(probes_the_threshold)
    CASE(prints_bytes_available)
    CASE(small_requests_stop_at_the_limit)
    CASE(racing_threads_cannot_all_pass)
    CASE(untouched_blocks_use_up_headroom)
    CASE(checks_start_no_process)
    CASE(refuses_overflow)
    CASE(every_thread_sees_the_fill)
    return NO_SUCH_CASE;
}
