// The header that replaces `new`. It runs under a limit of 64 MiB.
#include <gtest/gtest.h>

#include <hostalloc_new.hpp>
#include <vector>

constexpr std::size_t MiB = 1 << 20;

TEST(Passed, StandardContainersCount) {
    const std::size_t before = hostalloc_bytes_in_use();
    const std::vector<char> block(3 * MiB);
    EXPECT_EQ(hostalloc_bytes_in_use() - before, 3 * MiB);
    EXPECT_THROW(std::vector<char>(65 * MiB), hostalloc::refusal);
}

HOSTALLOC_TEST(Skipped, ByARefusal) {
    const std::vector<char> block(65 * MiB);
    ADD_FAILURE();
}
