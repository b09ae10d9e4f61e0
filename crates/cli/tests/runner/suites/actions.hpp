// What the cases of the GoogleTest and Catch2 suites do. The file `cases` has a line for each: its
// action, a space and its name. `many` as the action stands for a numbered series of 20,000.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

inline void note(const std::string& line) { std::ofstream("log", std::ios::app) << line << '\n'; }

inline void take(int mib) {
    for (; mib > 0; mib -= 4) {
        memset(malloc(4 << 20), 1, 4 << 20);
        usleep(2000);
    }
}

// It waits to be stopped, however busy the machine is.
inline void hog() {
    take(160);
    sleep(50);
}

// False the first time that it is asked about `name`, in any process.
inline bool has_happened(const char* name) { return close(open(name, O_CREAT | O_EXCL, 0600)) != 0; }

inline void act(const std::string& action) {
    if (action == "hog") hog();
    if (action == "leak") take(40), usleep(200000);
    if (action == "crash" || (action == "crash-once" && !has_happened("crashed"))) abort();
    if (action == "exit") exit(0);
    if (action == "close") for (int file = 3; file < 256; ++file) close(file);
    if (action == "wait") note("waiting"), sleep(50);
}

template <class Add>
void read_cases(Add add) {
    note("start");
    std::ifstream file("cases");
    for (std::string action, name; file >> action && file.get() && std::getline(file, name);) {
        if (action == "many") {
            for (int number = 0; number < 20000; ++number) {
                const bool is_hog = number == 5 || number == 9000;
                add(is_hog ? "hog" : number == 15000 ? "crash" : "quiet", name + std::to_string(number));
            }
        } else if (action == "main") {
            act(name);
        } else if (action == "listed-only" ? has_happened("ran") && !has_happened("listed") : true) {
            add(action, name);
        }
    }
}
