// What the kernels share: one block size, reductions over it, and the launch.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <climits>
#include <cmath>

#include "formulas.h"

namespace rtdefect::cuda {

constexpr int kLanes = 32;
constexpr int kWarps = 8;
constexpr int kThreads = kLanes * kWarps;

struct Math {
  static __device__ float max(float a, float b) { return fmaxf(a, b); }
  static __device__ float exp(float x) { return expf(x); }
  static __device__ float expm1(float x) { return expm1f(x); }
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

RTDEFECT_INLINE int lane() { return threadIdx.x % kLanes; }
RTDEFECT_INLINE int warp() { return threadIdx.x / kLanes; }

// Every lane must call it, and every lane gets the result.
template <class Combine>
RTDEFECT_INLINE float reduce_warp(float value, Combine combine) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  return value;
}

// Every thread must call it, and every thread gets the result. The order is fixed, so the same
// input always gives the same bits.
template <class Combine>
RTDEFECT_INLINE float reduce_block(float value, Combine combine) {
  __shared__ float by_warp[kWarps];
  value = reduce_warp(value, combine);
  if (lane() == 0) by_warp[warp()] = value;
  __syncthreads();
  value = by_warp[0];
  for (int other = 1; other < kWarps; ++other) value = combine(value, by_warp[other]);
  __syncthreads();  // before the next call writes
  return value;
}

constexpr int64_t blocks_for(int64_t size, int64_t per_block) {
  return (size + per_block - 1) / per_block;
}

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), int64_t blocks, cudaStream_t stream,
                   Arguments... arguments) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT_MAX) return cudaErrorInvalidValue;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace rtdefect::cuda
