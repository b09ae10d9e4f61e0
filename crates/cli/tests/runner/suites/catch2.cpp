// For both versions of Catch2. The cases come from a file, so they are registered as its macros would.
#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_test_invoker.hpp>
#define INVOKER(...) Catch::Detail::make_unique<Case>(__VA_ARGS__)
#else
#include <catch2/catch.hpp>
#define INVOKER(...) new Case(__VA_ARGS__)
#define SKIP(reason) WARN(reason)
#endif

#include <iostream>

#include "actions.hpp"

struct Case : Catch::ITestInvoker {
    Case(std::string action, std::string name) : action(action), name(name) {}

    void invoke() const override {
        if (action != "quiet") note(name);
        if (action == "skip") SKIP("no GPU");
        if (action == "print") std::cout << "a <line>" << std::endl;
        if (action == "throw") throw std::runtime_error("thrown");
        if (action == "fail") {
            SECTION("good") { CHECK(action.size() == 4); }
            SECTION("bad") {
                INFO("a <b> & ]]> é");
                CHECK(action.size() == 5);
            }
        }
        CHECK(!action.empty());
        act(action);
    }

    std::string action, name;
};

static const bool are_registered = (read_cases([](const std::string& action, const std::string& line) {
    // Version 3 keeps no copy of a name or its tags.
    const size_t gap = line.find('\t');
    const auto *name = new std::string(line.substr(0, gap));
    const auto *tags = new std::string(gap == line.npos ? "" : line.substr(gap + 1));
    Catch::AutoReg(INVOKER(action, *name), {__FILE__, __LINE__}, "", {*name, *tags});
}), true);
