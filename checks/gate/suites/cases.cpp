// The GoogleTest suite for `steady`. The case that GROW names takes twice as much.
#include <gtest/gtest.h>

#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

using Blocks = std::vector<std::vector<char>>;
constexpr std::size_t MiB = 1 << 20;

static Blocks blocks(std::size_t bytes) {
    return Blocks(bytes / 4096, std::vector<char>(4096, 1));
}

// One thread that outlives the case which starts it.
class Pool {
public:
    Pool() {
        std::thread([this] {
            for (std::unique_lock lock(mutex_);; jobs_.pop_front()) {
                has_job_.wait(lock, [this] { return !jobs_.empty(); });
                jobs_.front()();
            }
        }).detach();
    }

    Blocks make(std::size_t bytes) {
        std::unique_lock lock(mutex_);
        auto made = jobs_.emplace_back([bytes] { return blocks(bytes); }).get_future();
        has_job_.notify_one();
        lock.unlock();
        return made.get();
    }

private:
    std::mutex mutex_;
    std::condition_variable has_job_;
    std::deque<std::packaged_task<Blocks()>> jobs_;
};

struct Takes : testing::Test {
    std::size_t bytes = 16 * MiB;

    void SetUp() override {
        static const Blocks table = blocks(48 * MiB);
        const char* const grown = std::getenv("GROW");
        const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
        if (grown && "Takes." + name == grown) bytes *= 2;
    }
};

TEST_F(Takes, in_containers) {
    EXPECT_FALSE(blocks(bytes).empty());
}

TEST_F(Takes, in_malloc) {
    void* volatile block = std::malloc(bytes);
    std::memset(block, 1, bytes);
    std::free(block);
}

TEST_F(Takes, on_a_thread) {
    std::thread([this] { blocks(bytes); }).join();
}

TEST_F(Takes, on_the_pool) {
    static Pool* const pool = new Pool;
    EXPECT_FALSE(pool->make(bytes).empty());
}

TEST_F(Takes, in_a_child) {
    const std::string dd = "dd if=/dev/zero of=/dev/null count=4 2>/dev/null bs=" + std::to_string(bytes);
    EXPECT_EQ(std::system(dd.c_str()), 0);
}
