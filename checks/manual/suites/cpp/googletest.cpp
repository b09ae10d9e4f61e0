#include <gtest/gtest.h>

#include "mesh.hpp"

TEST(Mesh, Coarse) { EXPECT_EQ(Mesh().refine(24), 24); }
TEST(Mesh, Adaptive) { EXPECT_EQ(Mesh().refine(600), 600); }
TEST(Mesh, Fine) { EXPECT_EQ(Mesh().refine(96), 96); }
