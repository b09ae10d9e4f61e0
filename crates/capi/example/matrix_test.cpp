#include <gtest/gtest.h>

#include <hostalloc_new.hpp>
#include <numeric>
#include <vector>

constexpr std::size_t MiB = 1 << 20;

HOSTALLOC_TEST(Matrix, Small) {
    const std::size_t before = hostalloc_bytes_in_use();
    const std::vector<float> matrix(256 * 256, 1.0f);
    EXPECT_EQ(hostalloc_bytes_in_use() - before, matrix.size() * sizeof(float));
    EXPECT_EQ(std::accumulate(matrix.begin(), matrix.end(), 0.0f), 65536.0f);
}

// 16 TiB: skipped, with the reason.
HOSTALLOC_TEST(Matrix, Oversized) {
    const std::size_t order = 1 << 21;
    const std::vector<float> matrix(order * order);
    EXPECT_EQ(matrix.back(), 0.0f);
}

// Under `ctest -j`, it waits until the other tests have left it room.
HOSTALLOC_TEST(Matrix, TakesItsTurn) {
    HOSTALLOC_NEEDS(64 * MiB);
    const std::vector<char> matrix(48 * MiB, 1);
    EXPECT_GE(hostalloc_peak_bytes(), matrix.size());
}

class Staging : public testing::Test {
protected:
    void SetUp() override { HOSTALLOC_SKIP_IF_REFUSED(buffer.resize(MiB)); }

    hostalloc::pinned_vector<char> buffer;
};

TEST_F(Staging, IsCounted) {
    EXPECT_GE(hostalloc_bytes_in_use(), MiB);
}
