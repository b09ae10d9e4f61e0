// Times the drop-in against the baseline. The two take turns, and each figure is a median.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <host_alloc.hpp>
#include <thread>
#include <vector>

#include "baseline.hpp"

namespace {

constexpr int rounds = 31;
constexpr int pairs = 200'000;
constexpr std::size_t large = std::size_t{200} << 20;

template <class Work>
double nanoseconds_each(int count, Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const auto elapsed = std::chrono::steady_clock::now() - start;
    return std::chrono::duration<double, std::nano>(elapsed).count() / count;
}

// Wall time for each pair, over all threads. Sizes run from 16 to 512 bytes.
template <void* (*Allocate)(std::size_t), void (*Release)(void*), int Threads>
double small_pairs() {
    return nanoseconds_each(Threads * pairs, [] {
        std::thread threads[Threads];
        for (std::thread& thread : threads) {
            thread = std::thread([] {
                for (int pair = 0; pair < pairs; ++pair) {
                    void* volatile block = Allocate(16 + pair % 32 * 16);
                    Release(block);
                }
            });
        }
        for (std::thread& thread : threads) thread.join();
    });
}

template <bool (*IsSafe)(std::size_t), int Checks>
double large_checks() {
    return nanoseconds_each(Checks, [] {
        for (int check = 0; check < Checks; ++check) {
            if (!IsSafe(large)) std::abort();
        }
    });
}

// Long enough after the last check that no reading of free memory can be reused.
template <bool (*IsSafe)(std::size_t)>
double lone_large_check() {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return large_checks<IsSafe, 1>();
}

double median(std::vector<double> samples) {
    std::sort(samples.begin(), samples.end());
    return samples[samples.size() / 2];
}

void compare(const char* name, double (*theirs)(), double (*ours)()) {
    std::vector<double> before, after, ratios;
    for (int round = 0; round < rounds; ++round) {
        before.push_back(theirs());
        after.push_back(ours());
        ratios.push_back(before.back() / after.back());
    }
    std::printf("%-28s %12.1f %12.1f %10.1f\n", name, median(before), median(after), median(ratios));
}

}  // namespace

int main() {
    using namespace baseline;
    // Threads that take turns on one core never meet at the baseline's mutex.
    if (double load = 0; getloadavg(&load, 1) == 1) {
        std::printf("load average %.1f; the row for 2 threads needs two idle cores\n", load);
    }
    std::printf("%-28s %12s %12s %10s\n", "", "baseline, ns", "drop-in, ns", "speed-up");
    compare("small pair, 1 thread", small_pairs<allocate, release, 1>,
            small_pairs<host_malloc, host_free, 1>);
    compare("small pair, 2 threads", small_pairs<allocate, release, 2>,
            small_pairs<host_malloc, host_free, 2>);
    compare("large check, in a run", large_checks<is_safe, 20>, large_checks<host_mem_safe, 20>);
    compare("large check, after a pause", lone_large_check<is_safe>,
            lone_large_check<host_mem_safe>);
}
