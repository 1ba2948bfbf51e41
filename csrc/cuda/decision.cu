// Distances to the class means, and the verdict that follows from them. A warp takes a mean.
#include "cuda/block.cuh"
#include "cuda/kernels.h"

namespace rtdefect::cuda {
namespace {

constexpr int kTileQueries = 8;  // they share each mean's logarithm

template <class T>
__global__ void log_distances(const T* queries, int query_count, const T* means, int mean_count,
                              int width, float* distances) {
  __shared__ float log_queries[kTileQueries][kThreads];
  const int tiles_across = (mean_count + kWarps - 1) / kWarps;
  const int64_t first_query = int64_t{blockIdx.x / tiles_across} * kTileQueries;
  const int64_t mean = blockIdx.x % tiles_across * kWarps + warp();

  float sums[kTileQueries] = {};
  for (int start = 0; start < width; start += kThreads) {
    const int column = start + threadIdx.x;
#pragma unroll
    for (int q = 0; q < kTileQueries; ++q) {
      const bool inside = first_query + q < query_count && column < width;
      log_queries[q][threadIdx.x] =
          inside ? logf(static_cast<float>(queries[(first_query + q) * width + column])) : 0.0f;
    }
    __syncthreads();
    for (int at = lane(); mean < mean_count && at < kThreads && start + at < width; at += kLanes) {
      const float log_mean = logf(static_cast<float>(means[mean * width + start + at]));
#pragma unroll
      for (int q = 0; q < kTileQueries; ++q) {
        const float difference = log_queries[q][at] - log_mean;
        sums[q] += difference * difference;
      }
    }
    __syncthreads();  // before the next columns replace these
  }
#pragma unroll
  for (int q = 0; q < kTileQueries; ++q) {
    const float sum = reduce_warp(sums[q], Sum());
    if (lane() == 0 && mean < mean_count && first_query + q < query_count) {
      distances[(first_query + q) * mean_count + mean] = sqrtf(sum);
    }
  }
}

// The nearest class so far, with the softmax sum relative to it: no distance need be stored.
struct Nearest {
  float distance;
  int index;
  float softmax_sum;
};

RTDEFECT_INLINE Nearest merged(Nearest a, Nearest b, float temperature) {
  if (!(b.distance < INFINITY)) return a;
  const bool b_wins = b.distance < a.distance || (b.distance == a.distance && b.index < a.index);
  const Nearest near = b_wins ? b : a, far = b_wins ? a : b;
  const float share = softmax_term<Math>(far.distance, near.distance, temperature);
  return {near.distance, near.index, near.softmax_sum + far.softmax_sum * share};
}

// One block a query.
__global__ void decide_queries(const float* queries, const Classes* table, Verdict* verdicts) {
  __shared__ Nearest by_warp[kWarps];
  const Classes classes = *table;
  const float* const query = queries + int64_t{blockIdx.x} * classes.width;

  Nearest nearest{INFINITY, 0, 0.0f};
  for (int index = warp(); index < classes.count; index += kWarps) {
    const float* const mean = classes.means + int64_t{index} * classes.width;
    float sum = 0.0f;
    for (int at = lane(); at < classes.width; at += kLanes) {
      const float difference = (classes.logarithmic ? logf(query[at]) : query[at]) - mean[at];
      sum += difference * difference;
    }
    nearest = merged(nearest, {sqrtf(reduce_warp(sum, Sum())), index, 1.0f}, classes.temperature);
  }
  if (lane() == 0) by_warp[warp()] = nearest;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int other = 1; other < kWarps; ++other) {
      nearest = merged(nearest, by_warp[other], classes.temperature);
    }
    verdicts[blockIdx.x] = judge(classes, nearest.index, nearest.distance, nearest.softmax_sum);
  }
}

template <class T>
cudaError_t run(const void* queries, int query_count, const void* means, int mean_count, int width,
                float* distances, cudaStream_t stream) {
  const int64_t blocks = blocks_for(query_count, kTileQueries) * blocks_for(mean_count, kWarps);
  return launch(log_distances<T>, blocks, stream, static_cast<const T*>(queries), query_count,
                static_cast<const T*>(means), mean_count, width, distances);
}

}  // namespace

cudaError_t log_distance(const void* queries, int query_count, const void* means, int mean_count,
                         int width, Element element, float* distances, cudaStream_t stream) {
  return (element == Element::kHalf ? run<__half> : run<float>)(queries, query_count, means,
                                                                mean_count, width, distances,
                                                                stream);
}

cudaError_t decide(const float* queries, int query_count, const Classes* classes, Verdict* verdicts,
                   cudaStream_t stream) {
  return launch(decide_queries, query_count, stream, queries, classes, verdicts);
}

}  // namespace rtdefect::cuda
