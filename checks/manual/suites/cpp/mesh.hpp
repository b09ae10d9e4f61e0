#include <chrono>
#include <thread>
#include <vector>

// Takes the given MiB, slowly enough to show in a chart.
struct Mesh {
    std::vector<std::vector<char>> cells;

    int refine(int mib) {
        for (int step = 0; step < mib; step++) {
            cells.emplace_back(1 << 20, 1);
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        return cells.size();
    }
};
