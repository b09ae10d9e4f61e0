// A client with its own `main`, and on request its own printer.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include "actions.hpp"

struct Case : testing::Test {
    explicit Case(std::string action) : action(action) {}

    static void SetUpTestSuite() {
        const std::string suite = testing::UnitTest::GetInstance()->current_test_suite()->name();
        if (suite.rfind("Crashing", 0) == 0) abort();
        if (suite == "Greedy") hog();
        if (suite == "Failing") FAIL() << "in set-up";
    }

    void TestBody() override {
        const auto* info = testing::UnitTest::GetInstance()->current_test_info();
        if (action != "quiet") note(std::string(info->test_suite_name()) + "." + info->name());
        const auto odd = [](const char*, int) { return testing::AssertionFailure() << "odd words"; };
        if (action == "fail") EXPECT_EQ(1, 2) << "a <b> & ]]> 100%0A é";
        if (action == "odd") EXPECT_PRED_FORMAT1(odd, 1);
        if (action == "skip") GTEST_SKIP() << "Expected: a GPU";
        if (action == "fork") {
            if (fork() == 0) ADD_FAILURE(), _exit(0);
            wait(nullptr);
        }
        if (action == "property") RecordProperty("colour", "red");
        if (action == "fast" || action == "threadsafe") {
            GTEST_FLAG_SET(death_test_style, action);
            EXPECT_DEATH(abort(), "");
        }
        act(action);
    }

    std::string action;
};

int main(int count, char** words) {
    read_cases([](const std::string& action, const std::string& name) {
        const size_t dot = name.find('.');
        testing::RegisterTest(name.substr(0, dot).c_str(), name.substr(dot + 1).c_str(), nullptr,
                              nullptr, __FILE__, __LINE__, [=] { return new Case(action); });
    });
    testing::InitGoogleTest(&count, words);
    if (count > 1 && words[1] == std::string("--version")) return puts("version 1"), 3;
    auto& listeners = testing::UnitTest::GetInstance()->listeners();
    if (count > 1) delete listeners.Release(listeners.default_result_printer());
    if (count > 1 && words[1] == std::string("twice") && RUN_ALL_TESTS()) return 1;
    return RUN_ALL_TESTS();
}
