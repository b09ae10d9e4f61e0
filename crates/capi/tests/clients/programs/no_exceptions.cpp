// Built with -fno-exceptions, and run under a limit and a shared limit of 8 MiB.
#include <gtest/gtest.h>

#include <host_alloc.hpp>
#include <hostalloc_new.hpp>

constexpr std::size_t MiB = 1 << 20;

HOSTALLOC_TEST(NoExceptions, NothrowNewGivesNull) {
    EXPECT_EQ(operator new(9 * MiB, std::nothrow), nullptr);
    const std::size_t before = hostalloc_bytes_in_use();
    void* const block = operator new[](MiB, std::nothrow);
    EXPECT_EQ(hostalloc_bytes_in_use(), before + MiB);
    operator delete[](block);
}

TEST(NoExceptions, ARefusalAborts) {
    EXPECT_DEATH(std::vector<char>(9 * MiB), "exceptions are off: refused 9.0 MiB");
}

TEST(NoExceptions, NeedsStillSkips) {
    HOSTALLOC_NEEDS(9 * MiB);
    ADD_FAILURE();
}
