#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>

#include "mesh.hpp"

TEST_CASE("A coarse mesh") { CHECK(Mesh().refine(24) == 24); }
TEST_CASE("An adaptive mesh") { CHECK(Mesh().refine(600) == 600); }
TEST_CASE("A fine mesh") { CHECK(Mesh().refine(96) == 96); }
