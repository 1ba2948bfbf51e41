// The CPU kernels. They work on dense arrays, allocate nothing and know no Python.
#pragma once

#include <cstdint>

#include "formulas.h"

namespace rtdefect::cpu {

// y may be x. `scratch` holds attention_scratch_floats(shape) floats.
using Attention = void(const float* x, float* y, MapShape shape, float* scratch);

// to = ln from. A value that is not positive and finite gives NaN, and a false return.
using Logarithm = bool(const float* from, float* to, int64_t size);

// Euclidean distances between the rows of `queries` and of `means`, as query_count x mean_count.
using Distances = void(const float* queries, int64_t query_count, const float* means,
                       int64_t mean_count, int64_t width, float* distances);

// Distance, softmax, nearest class and reject test. `scratch` holds decide_scratch_floats floats.
using Decide = void(const float* queries, int64_t query_count, const Classes& classes,
                    Verdict* verdicts, float* scratch);

constexpr int64_t kWidestVector = 16;
constexpr int64_t kQueriesPerPass = 64;  // few enough to stay in cache while the means stream by

constexpr int64_t padded(int64_t floats) {
  return (floats + kWidestVector - 1) / kWidestVector * kWidestVector;
}

constexpr int64_t attention_scratch_floats(MapShape shape) {
  return 2 * padded(shape.positions) + shape.channels;
}

constexpr int64_t decide_scratch_floats(int64_t query_count, const Classes& classes) {
  const int64_t rows = query_count < kQueriesPerPass ? query_count : kQueriesPerPass;
  return rows * (int64_t{classes.count} + classes.width);
}

#ifdef RTDEFECT_ISA
namespace RTDEFECT_ISA {
Attention attention;
Logarithm logarithm;
Distances distances;
Decide decide;
}  // namespace RTDEFECT_ISA
#endif

}  // namespace rtdefect::cpu
