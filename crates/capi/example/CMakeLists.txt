cmake_minimum_required(VERSION 3.20)
project(hostalloc_example CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(hostalloc 0.1 REQUIRED)
find_package(GTest REQUIRED)
enable_testing()
include(GoogleTest)

# A real project picks one of the two libraries.
foreach(kind shared static)
  add_executable(matrix_${kind} matrix_test.cpp)
  target_link_libraries(matrix_${kind} PRIVATE hostalloc::${kind} GTest::gtest_main)
  gtest_discover_tests(matrix_${kind} TEST_PREFIX ${kind}. DISCOVERY_MODE PRE_TEST)
endforeach()
