// Just enough CUDA to run the kernels' own source on the host, for tests only.
//
// Each lane of a block is a real thread, and the only ordering between them is what the kernel asks
// for, so ThreadSanitizer sees a missing barrier and AddressSanitizer a stray index. Blocks run one
// after another, which lets shared memory be a plain static.
#pragma once

#include <pthread.h>

#include <cmath>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __logf logf

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice };
using cudaStream_t = struct Stream*;

struct dim3 {
  explicit dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};
struct cudaPointerAttributes {
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  int device = 0;
};

inline thread_local dim3 threadIdx, blockIdx;

namespace shim {

constexpr unsigned kWarpSize = 32;

struct Barrier {
  explicit Barrier(unsigned count = kWarpSize) { pthread_barrier_init(&barrier, nullptr, count); }
  ~Barrier() { pthread_barrier_destroy(&barrier); }
  void wait() { pthread_barrier_wait(&barrier); }
  pthread_barrier_t barrier;
};

struct Warp {
  Barrier barrier;
  float values[2][kWarpSize];  // used in turn, so that a shuffle needs only one barrier
};

inline thread_local Barrier* block_barrier;
inline thread_local Warp* own_warp;
inline thread_local unsigned shuffles;

}  // namespace shim

inline void __syncthreads() { shim::block_barrier->wait(); }

inline float __shfl_xor_sync(unsigned, float value, int distance) {
  float* const values = shim::own_warp->values[shim::shuffles++ % 2];
  const unsigned lane = threadIdx.x % shim::kWarpSize;
  values[lane] = value;
  shim::own_warp->barrier.wait();
  return values[lane ^ distance];
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               Arguments... arguments) {
  const unsigned lanes = config->blockDim.x;
  shim::Barrier block_barrier(lanes), between_blocks(lanes);
  std::vector<shim::Warp> warps(lanes / shim::kWarpSize);
  std::vector<std::thread> threads;
  for (unsigned lane = 0; lane < lanes; ++lane) {
    threads.emplace_back([&, lane] {
      shim::block_barrier = &block_barrier;
      shim::own_warp = &warps[lane / shim::kWarpSize];
      threadIdx.x = lane;
      for (blockIdx.x = 0; blockIdx.x < config->gridDim.x; ++blockIdx.x) {
        kernel(arguments...);
        between_blocks.wait();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return cudaSuccess;
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorName(cudaError_t) { return "cudaErrorInvalidValue"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes*, const void*) {
  return cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
