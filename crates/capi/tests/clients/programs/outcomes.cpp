// Under a limit and a shared limit of 8 MiB. Each test's name starts with its outcome.
#include <hostalloc_gtest.hpp>
#include <thread>

constexpr std::size_t MiB = 1 << 20;

HOSTALLOC_TEST(Passed, OnAnotherThread) {
    std::thread([] { const hostalloc::vector<char> heap(3 * MiB); }).join();
    const hostalloc::pinned_vector<char> pinned(MiB);
    RecordProperty("has_failed", HasFailure());
}

TEST(Passed, PlainAndLeaky) {
    EXPECT_TRUE(hostalloc_malloc(100));
}

TEST(Passed, DeathTestWithAShare) {
    HOSTALLOC_NEEDS(6 * MiB);
    ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
    EXPECT_DEATH((std::fputs("as planned", stderr), std::abort()), "as planned");
}

HOSTALLOC_TEST(Skipped, OverTheLimit) {
    const hostalloc::vector<char> heap(9 * MiB);
    ADD_FAILURE();
}

TEST(Skipped, NeedsTooMuch) {
    HOSTALLOC_NEEDS(9 * MiB);
    ADD_FAILURE();
}

TEST(Skipped, ByAHarnessThatDoesNotAsk) {
    try {
        const hostalloc::pinned_vector<char> pinned(9 * MiB);
    } catch (const std::bad_alloc&) {
        GTEST_SKIP();
    }
}

TEST(Skipped, ForItsOwnReasons) {
    GTEST_SKIP();
}

HOSTALLOC_TEST(Failed, RunawayPastItsNeeds) {
    HOSTALLOC_NEEDS(4 * MiB);
    for (std::vector<hostalloc::vector<char>> tiles;;) tiles.emplace_back(2 * MiB);
}

HOSTALLOC_TEST(Failed, Overflow) {
    hostalloc::or_throw(hostalloc_calloc(SIZE_MAX, 2));
}

HOSTALLOC_TEST(Failed, BeforeARefusal) {
    ADD_FAILURE();
    const hostalloc::vector<char> heap(9 * MiB);
}

HOSTALLOC_TEST(Failed, WrongLength) {
    const hostalloc::vector<char> heap(std::size_t{1} << 50);
}

TEST(Failed, DoubleFree) {
    void* const buffer = hostalloc_pinned_alloc(64);
    hostalloc_pinned_free(buffer);
    hostalloc_pinned_free(buffer);
}

struct SkippedSuite : testing::Test {
    static void SetUpTestSuite() { HOSTALLOC_NEEDS(9 * MiB); }
};

TEST_F(SkippedSuite, DoesNotRun) {
    ADD_FAILURE();
}

// Its own fixture is no leak.
struct SkippedBesideItsFixture : testing::Test {
    static inline void* fixture;
    static void SetUpTestSuite() { fixture = hostalloc_malloc(5 * MiB); }
    static void TearDownTestSuite() { hostalloc_free(fixture); }
};

TEST_F(SkippedBesideItsFixture, OverTheLimit) {
    HOSTALLOC_SKIP_IF_REFUSED(hostalloc::vector<char>(5 * MiB));
}

TEST(PassedButLeaks, Much) {
    EXPECT_TRUE(hostalloc_malloc(5 * MiB));
}

HOSTALLOC_TEST(FailedAfterALeak, WouldFit) {
    const hostalloc::vector<char> heap(5 * MiB);
}

TEST(FailedAfterALeak, ByAHarnessThatDoesNotAsk) {
    if (!hostalloc_check(5 * MiB)) GTEST_SKIP();
}

HOSTALLOC_TEST(SkippedAfterALeak, WouldNeverFit) {
    const hostalloc::vector<char> heap(9 * MiB);
}
