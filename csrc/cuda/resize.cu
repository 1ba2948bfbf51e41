// Resizing frames that are already on the GPU. A thread makes one pixel.
#include "cuda/block.cuh"
#include "cuda/kernels.h"

namespace rtdefect::cuda {
namespace {

// The stretch of a source axis that one output pixel averages. Shrinking, that is the pixel's own
// footprint. Enlarging, it is one source pixel wide, which makes the average bilinear.
struct Window {
  float start, end;

  __device__ Window(int at, int from_size, int to_size) {
    const float scale = static_cast<float>(from_size) / to_size;
    const float centre = (at + 0.5f) * scale, half = fmaxf(scale, 1.0f) / 2;
    start = fmaxf(centre - half, 0.0f);
    end = fminf(centre + half, static_cast<float>(from_size));
  }
  __device__ float overlap(int pixel) const {
    return fminf(end, pixel + 1.0f) - fmaxf(start, static_cast<float>(pixel));
  }
};

__global__ void resize_frames(FrameView frames, uint8_t* resized, int height, int width) {
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t frame = at / (height * width);
  if (frame >= frames.count) return;
  const int pixel = static_cast<int>(at - frame * height * width);
  const Window rows(pixel / width, frames.height, height);
  const Window columns(pixel % width, frames.width, width);

  float sum = 0.0f;
  for (int row = static_cast<int>(rows.start); row < rows.end; ++row) {
    const uint8_t* const line =
        frames.pixels + frame * frames.frame_stride + row * frames.row_stride;
    for (int column = static_cast<int>(columns.start); column < columns.end; ++column) {
      sum += rows.overlap(row) * columns.overlap(column) * line[column * frames.column_stride];
    }
  }
  const float area = (rows.end - rows.start) * (columns.end - columns.start);
  resized[at] = static_cast<uint8_t>(fminf(sum / area + 0.5f, 255.0f));
}

}  // namespace

cudaError_t resize(FrameView frames, uint8_t* resized, int height, int width, cudaStream_t stream) {
  const int64_t blocks = blocks_for(int64_t{frames.count} * height * width, kThreads);
  return launch(resize_frames, blocks, stream, frames, resized, height, width);
}

}  // namespace rtdefect::cuda
