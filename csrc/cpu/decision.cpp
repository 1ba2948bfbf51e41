// Distances to the class means, and the verdict that follows from them.
//
// Differences are squared directly. The matrix-product form |q|^2 - 2qm + |m|^2 cancels badly just
// where it matters, close to a mean.
#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace rtdefect::cpu::RTDEFECT_ISA {
namespace {

// A tile of sums that fits the registers: 32 of them with AVX-512, else 16.
constexpr int kTileQueries = kLanes == 16 ? 4 : 2;
constexpr int kTileMeans = 4;

template <int Queries, int Means>
void distance_tile(const float* queries, const float* means, int64_t width, float* distances,
                   int64_t mean_count) {
  Floats sums[Queries][Means] = {};
  for_each_vector(width, [&](int64_t at, int count) __attribute__((always_inline)) {
    Floats query[Queries];
#pragma GCC unroll 4
    for (int q = 0; q < Queries; ++q) query[q] = load(queries + q * width + at, count);
#pragma GCC unroll 4
    for (int m = 0; m < Means; ++m) {
      const Floats mean = load(means + m * width + at, count);
#pragma GCC unroll 4
      for (int q = 0; q < Queries; ++q) sums[q][m] += (query[q] - mean) * (query[q] - mean);
    }
  });
#pragma GCC unroll 4
  for (int q = 0; q < Queries; ++q) {
#pragma GCC unroll 4
    for (int m = 0; m < Means; ++m) {
      distances[q * mean_count + m] = __builtin_sqrtf(sum_of(sums[q][m]));
    }
  }
}

template <int Means>
void distance_columns(const float* queries, int64_t query_count, const float* means, int64_t width,
                      float* distances, int64_t mean_count) {
  int64_t q = 0;
  for (; q + kTileQueries <= query_count; q += kTileQueries) {
    distance_tile<kTileQueries, Means>(queries + q * width, means, width,
                                       distances + q * mean_count, mean_count);
  }
  for (; q < query_count; ++q) {
    distance_tile<1, Means>(queries + q * width, means, width, distances + q * mean_count,
                            mean_count);
  }
}

Verdict judge_row(const float* distances, const Classes& classes) {
  Floats lowest = splat(kInfinity);
  for_each_vector(classes.count, [&](int64_t at, int count) {
    lowest = Math::min(keep_first(count, load(distances + at, count), kInfinity), lowest);
  });
  const float distance = min_of(lowest);  // infinite where every distance is NaN
  int32_t nearest = 0;
  while (nearest + 1 < classes.count && distances[nearest] != distance) ++nearest;

  Floats sum{};
  for_each_vector(classes.count, [&](int64_t at, int count) {
    const Floats row = load(distances + at, count);
    sum += keep_first(count, softmax_term<Math>(row, distance, classes.temperature), 0.0f);
  });
  return judge(classes, nearest, distance, sum_of(sum));
}

int64_t pass_rows(int64_t left) { return left < kQueriesPerPass ? left : kQueriesPerPass; }

}  // namespace

bool logarithm(const float* from, float* to, int64_t size) {
  Floats poison{};
  for_each_vector(size, [&](int64_t at, int count) {
    const Floats x = keep_first(count, load(from + at, count), 1.0f);
    const Ints subnormal = x < 0x1p-126f;
    const Floats log = Math::log(subnormal ? x * 0x1p24f : x) - (subnormal ? splat(24 * kLn2) : 0);
    const Floats checked = (x > 0.0f) & (x < kInfinity) ? log : splat(__builtin_nanf(""));
    store(to + at, checked, count);
    poison += checked;
  });
  return !__builtin_isnan(sum_of(poison));
}

void distances(const float* queries, int64_t query_count, const float* means, int64_t mean_count,
               int64_t width, float* distances) {
  for (int64_t first = 0; first < query_count; first += kQueriesPerPass) {
    const int64_t rows = pass_rows(query_count - first);
    const float* const pass = queries + first * width;
    float* const out = distances + first * mean_count;
    int64_t m = 0;
    for (; m + kTileMeans <= mean_count; m += kTileMeans) {
      distance_columns<kTileMeans>(pass, rows, means + m * width, width, out + m, mean_count);
    }
    for (; m < mean_count; ++m) {
      distance_columns<1>(pass, rows, means + m * width, width, out + m, mean_count);
    }
  }
}

void decide(const float* queries, int64_t query_count, const Classes& classes, Verdict* verdicts,
            float* scratch) {
  for (int64_t first = 0; first < query_count; first += kQueriesPerPass) {
    const int64_t rows = pass_rows(query_count - first);
    const float* pass = queries + first * classes.width;
    float* const table = scratch + rows * classes.width;
    if (classes.logarithmic) {
      logarithm(pass, scratch, rows * classes.width);
      pass = scratch;
    }
    distances(pass, rows, classes.means, classes.count, classes.width, table);
    for (int64_t row = 0; row < rows; ++row) {
      verdicts[first + row] = judge_row(table + row * classes.count, classes);
    }
  }
}

}  // namespace rtdefect::cpu::RTDEFECT_ISA
