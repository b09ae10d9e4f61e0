// Takes MIB of managed memory in blocks of 64 MiB, and fills each in one PLACE:
//
//   host      by the processor
//   device    by a kernel
//   moved     by the processor, before a kernel draws it to the device
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unistd.h>

constexpr size_t BLOCK = 64 << 20;

__global__ void fill(char* block) { block[blockIdx.x * size_t{blockDim.x} + threadIdx.x] = 42; }

int main(int, char** arguments) {
    const size_t bytes = std::strtoul(arguments[1], nullptr, 10) << 20;
    const std::string place = arguments[2];
    // More than the device has free could hang it.
    size_t free, total;
    if (cudaMemGetInfo(&free, &total) != cudaSuccess || bytes > free / 2) return 4;
    for (size_t taken = 0; taken < bytes; taken += BLOCK) {
        char* block;
        if (cudaMallocManaged(&block, BLOCK) != cudaSuccess) return 2;
        if (place != "device") std::memset(block, 1, BLOCK);
        if (place != "host") fill<<<BLOCK / 1024, 1024>>>(block);
        if (cudaDeviceSynchronize() != cudaSuccess) return 3;
    }
    sleep(1);
    std::puts("finished");
}
