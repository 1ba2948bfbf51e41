// Intrinsic-mean attention in three launches: sums of logarithms per tile, gates, then scaling.
//
// A tile is 32 channels by 128 positions of one image, so even a single image fills many blocks.
// Tiles write partial sums instead of using atomics, which keeps the result reproducible.
#include "cuda/block.cuh"
#include "cuda/kernels.h"

namespace rtdefect::cuda {
namespace {

constexpr int kRowsPerWarp = 4;
constexpr int kColumnsPerLane = 4;
constexpr int kTileChannels = kWarps * kRowsPerWarp;
constexpr int kTilePositions = kLanes * kColumnsPerLane;

// Per image, the workspace holds tiles_across rows of channel sums, then tiles_down rows of
// position sums. The gates replace the first row of each.
struct Tiling {
  int channels, positions, tiles_down, tiles_across;
  int64_t channel_floats, image_floats;
};

Tiling tiling_of(MapShape shape) {
  const int64_t down = blocks_for(shape.channels, kTileChannels);
  const int64_t across = blocks_for(shape.positions, kTilePositions);
  return {static_cast<int>(shape.channels), static_cast<int>(shape.positions),
          static_cast<int>(down),           static_cast<int>(across),
          across * shape.channels,          across * shape.channels + down * shape.positions};
}

// The tile of this block, and the elements of it that this thread takes.
struct Tile {
  int down, across;
  int64_t offset;  // of the image
  float* channel_sums;
  float* position_sums;

  __device__ Tile(const Tiling& tiling, float* workspace) {
    const int64_t image = blockIdx.x / (tiling.tiles_across * tiling.tiles_down);
    down = blockIdx.x / tiling.tiles_across % tiling.tiles_down;
    across = blockIdx.x % tiling.tiles_across;
    offset = image * tiling.channels * tiling.positions;
    channel_sums = workspace + image * tiling.image_floats;
    position_sums = channel_sums + tiling.channel_floats;
  }
  __device__ int channel(int row) const { return down * kTileChannels + row * kWarps + warp(); }
  __device__ int position(int column) const {
    return across * kTilePositions + column * kLanes + lane();
  }
  __device__ bool holds(const Tiling& tiling, int row, int column) const {
    return channel(row) < tiling.channels && position(column) < tiling.positions;
  }
  __device__ int64_t index(const Tiling& tiling, int row, int column) const {
    return offset + int64_t{channel(row)} * tiling.positions + position(column);
  }

  // All loads are issued before any is used. Outside the map it reads zero, whose logarithm in the
  // group is zero too.
  template <class T>
  __device__ void load(const Tiling& tiling, const T* x,
                       float (&values)[kRowsPerWarp][kColumnsPerLane]) const {
#pragma unroll
    for (int row = 0; row < kRowsPerWarp; ++row) {
#pragma unroll
      for (int column = 0; column < kColumnsPerLane; ++column) {
        values[row][column] =
            holds(tiling, row, column) ? static_cast<float>(x[index(tiling, row, column)]) : 0.0f;
      }
    }
  }
};

template <class T>
__global__ void sum_logarithms(const T* x, Tiling tiling, float* workspace) {
  __shared__ float by_warp[kWarps][kTilePositions];
  const Tile tile(tiling, workspace);
  float values[kRowsPerWarp][kColumnsPerLane];
  tile.load(tiling, x, values);

  float by_column[kColumnsPerLane] = {};
#pragma unroll
  for (int row = 0; row < kRowsPerWarp; ++row) {
    float by_row = 0.0f;
#pragma unroll
    for (int column = 0; column < kColumnsPerLane; ++column) {
      const float log_p = __logf(into_group<Math>(values[row][column]));
      by_row += log_p;
      by_column[column] += log_p;
    }
    by_row = reduce_warp(by_row, Sum());
    if (lane() == 0 && tile.channel(row) < tiling.channels) {
      tile.channel_sums[int64_t{tile.across} * tiling.channels + tile.channel(row)] = by_row;
    }
  }
#pragma unroll
  for (int column = 0; column < kColumnsPerLane; ++column) {
    by_warp[warp()][column * kLanes + lane()] = by_column[column];
  }
  __syncthreads();  // the position sums cross warps

  const int position = tile.across * kTilePositions + threadIdx.x;
  if (threadIdx.x < kTilePositions && position < tiling.positions) {
    float sum = 0.0f;
    for (int other = 0; other < kWarps; ++other) sum += by_warp[other][threadIdx.x];
    tile.position_sums[int64_t{tile.down} * tiling.positions + position] = sum;
  }
}

// Two blocks an image: one for the channels, one for the positions. A thread keeps to its own
// elements from start to end.
__global__ void make_gates(Tiling tiling, float* workspace) {
  const bool of_channels = blockIdx.x % 2 == 0;
  float* const values =
      workspace + blockIdx.x / 2 * tiling.image_floats + (of_channels ? 0 : tiling.channel_floats);
  const int size = of_channels ? tiling.channels : tiling.positions;
  const int terms = of_channels ? tiling.positions : tiling.channels;
  const int parts = of_channels ? tiling.tiles_across : tiling.tiles_down;

  float total = 0.0f;
  for (int at = threadIdx.x; at < size; at += kThreads) {
    float sum = 0.0f;
    for (int part = 0; part < parts; ++part) sum += values[int64_t{part} * size + at];
    total += values[at] = sum / terms;
  }
  const float log_mean = reduce_block(total, Sum()) / size;
  const float mean = expf(log_mean);

  float lowest = INFINITY, highest = 0.0f, sum = 0.0f;
  for (int at = threadIdx.x; at < size; at += kThreads) {
    const float e = values[at] = squared_deviation<Math>(values[at], log_mean, mean);
    lowest = fminf(lowest, e);
    highest = fmaxf(highest, e);
    sum += e;
  }
  lowest = -reduce_block(-lowest, Max());
  highest = reduce_block(highest, Max());
  const float slope = gate_slope(lowest, highest, reduce_block(sum, Sum()), size);
  for (int at = threadIdx.x; at < size; at += kThreads) values[at] = gate<Math>(values[at], slope);
}

template <class T>
__global__ void apply_gates(const T* x, T* y, Tiling tiling, float* workspace) {
  const Tile tile(tiling, workspace);
  float values[kRowsPerWarp][kColumnsPerLane];
  tile.load(tiling, x, values);
  float channel_gates[kRowsPerWarp], position_gates[kColumnsPerLane];
#pragma unroll
  for (int row = 0; row < kRowsPerWarp; ++row) {
    channel_gates[row] = tile.holds(tiling, row, 0) ? tile.channel_sums[tile.channel(row)] : 0.0f;
  }
#pragma unroll
  for (int column = 0; column < kColumnsPerLane; ++column) {
    position_gates[column] =
        tile.holds(tiling, 0, column) ? tile.position_sums[tile.position(column)] : 0.0f;
  }
#pragma unroll
  for (int row = 0; row < kRowsPerWarp; ++row) {
#pragma unroll
    for (int column = 0; column < kColumnsPerLane; ++column) {
      if (tile.holds(tiling, row, column)) {
        y[tile.index(tiling, row, column)] =
            static_cast<T>(attend(values[row][column], channel_gates[row], position_gates[column]));
      }
    }
  }
}

template <class T>
cudaError_t run(const void* x, void* y, MapShape shape, float* workspace, cudaStream_t stream) {
  const Tiling tiling = tiling_of(shape);
  const int64_t tiles = shape.images * tiling.tiles_down * tiling.tiles_across;
  if (tiles == 0) return cudaSuccess;
  const T* const from = static_cast<const T*>(x);
  if (auto error = launch(sum_logarithms<T>, tiles, stream, from, tiling, workspace)) return error;
  if (auto error = launch(make_gates, 2 * shape.images, stream, tiling, workspace)) return error;
  return launch(apply_gates<T>, tiles, stream, from, static_cast<T*>(y), tiling, workspace);
}

}  // namespace

int64_t attention_workspace_floats(MapShape shape) {
  return shape.images * tiling_of(shape).image_floats;
}

cudaError_t attention(const void* x, void* y, MapShape shape, Element element, float* workspace,
                      cudaStream_t stream) {
  if (shape.channels > INT_MAX / 2 || shape.positions > INT_MAX / 2) return cudaErrorInvalidValue;
  return (element == Element::kHalf ? run<__half> : run<float>)(x, y, shape, workspace, stream);
}

}  // namespace rtdefect::cuda
