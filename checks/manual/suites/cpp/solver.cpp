#include <cstdio>
#include <string>

#include "mesh.hpp"

int main(int argc, char** argv) {
    std::string size = argc > 1 ? argv[1] : "";
    Mesh().refine(size == "--adaptive" ? 600 : size == "--large" ? 96 : 24);
    std::puts("solved");
}
