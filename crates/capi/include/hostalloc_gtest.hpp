// hostalloc for GoogleTest.
//
// Including it anywhere in a program makes each of the program's tests a hostalloc test, with a
// record in HOSTALLOC_REPORT and a share of the budget that ends with the test.
#ifndef HOSTALLOC_GTEST_HPP
#define HOSTALLOC_GTEST_HPP

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "hostalloc.hpp"

// Leaves the calling function over a hostalloc::refusal.
#define HOSTALLOC_DETAIL_LEAVE(refused)                                           \
    if ((refused).is_skip()) {                                                    \
        GTEST_SKIP() << ::hostalloc::detail::listener::note_skip((refused).what()); \
    }                                                                             \
    GTEST_FAIL() << (refused).what()

// Runs the statements, and leaves the calling function if they throw hostalloc::refusal. The test
// is then skipped if it does not fit this machine or limit, and fails for any other refusal.
// Built without exceptions, it only runs them.
#ifdef __cpp_exceptions
#define HOSTALLOC_SKIP_IF_REFUSED(...)                            \
    do {                                                          \
        try {                                                     \
            __VA_ARGS__;                                          \
        } catch (const ::hostalloc::refusal& hostalloc_refused) { \
            HOSTALLOC_DETAIL_LEAVE(hostalloc_refused);            \
        }                                                         \
    } while (false)
#else
#define HOSTALLOC_SKIP_IF_REFUSED(...) \
    do {                               \
        __VA_ARGS__;                   \
    } while (false)
#endif

// Waits for a share of the shared budget. Skips the test if the share can never be had, and fails
// it after HOSTALLOC_WAIT. In SetUpTestSuite it does so for all the suite's tests.
#define HOSTALLOC_NEEDS(bytes)                            \
    do {                                                  \
        if (!hostalloc_test_needs(bytes)) {               \
            const ::hostalloc::refusal hostalloc_refused; \
            HOSTALLOC_DETAIL_LEAVE(hostalloc_refused);    \
        }                                                 \
    } while (false)

// TEST, with the whole body inside HOSTALLOC_SKIP_IF_REFUSED. The body is a member of a Test so
// that it can call RecordProperty and HasFailure. Reports show that member's name.
#define HOSTALLOC_TEST(suite, name)                                                     \
    namespace {                                                                         \
    struct hostalloc_##suite##_##name : ::testing::Test {                               \
        static void suite##_##name##_Body();                                            \
    };                                                                                  \
    }                                                                                   \
    GTEST_TEST(suite, name) {                                                           \
        HOSTALLOC_SKIP_IF_REFUSED(hostalloc_##suite##_##name::suite##_##name##_Body()); \
    }                                                                                   \
    void hostalloc_##suite##_##name::suite##_##name##_Body()

namespace hostalloc::detail {

class listener : public ::testing::EmptyTestEventListener {
public:
    // Passes `reason` on. Before 1.14, GoogleTest runs a suite's tests even if its set-up skips.
    static const char* note_skip(const char* reason) {
        if (!::testing::UnitTest::GetInstance()->current_test_info()) {
            std::snprintf(suite_skip_, sizeof suite_skip_, "%s", reason);
        }
        return reason;
    }

private:
    static inline char suite_skip_[1024];

    void OnTestSuiteStart(const ::testing::TestSuite&) override { suite_skip_[0] = '\0'; }

    void OnTestStart(const ::testing::TestInfo& test) override {
        hostalloc_test_begin((std::string(test.test_suite_name()) + "." + test.name()).c_str());
        if (suite_skip_[0]) GTEST_SKIP() << suite_skip_;
    }

    void OnTestEnd(const ::testing::TestInfo& test) override {
        const ::testing::TestResult& result = *test.result();
        if (const char* const failure = hostalloc_test_failure(result.Skipped())) {
            ADD_FAILURE_AT(test.file(), test.line()) << failure;
        }
        // ctest takes GoogleTest's word for a skip, whatever the exit status.
        if (result.Skipped() && hostalloc_note_skip()) {
            ADD_FAILURE() << "HOSTALLOC_ON_SKIP=fail forbids a skip: " << hostalloc_last_refusal();
        }
        for (int index = 0; index < result.total_part_count(); ++index) {
            const ::testing::TestPartResult& part = result.GetTestPartResult(index);
            if (part.failed()) return hostalloc_test_end(HOSTALLOC_FAILED, reason(part));
            if (part.skipped() && !result.Failed()) {
                return hostalloc_test_end(HOSTALLOC_SKIPPED, part.message());
            }
        }
        hostalloc_test_end(HOSTALLOC_PASSED, nullptr);
    }

    // Reports show a reason's first line, which after FAIL() says nothing.
    static const char* reason(const ::testing::TestPartResult& failure) {
        constexpr std::string_view heading = "Failed\n";
        const std::string_view message = failure.message();
        return message.data() + (message.substr(0, heading.size()) == heading ? heading.size() : 0);
    }
};

// GoogleTest owns and deletes its listeners.
inline const bool is_listening =
    (::testing::UnitTest::GetInstance()->listeners().Append(new listener), true);

}  // namespace hostalloc::detail

#endif
