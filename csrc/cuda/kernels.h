// The CUDA kernels. Each is queued on the caller's stream, allocates nothing and never waits, so a
// CUDA graph can capture it. Every pointer is to device memory.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "formulas.h"

namespace rtdefect::cuda {

enum class Element { kFloat, kHalf };  // of the arrays; sums are always FP32

int64_t attention_workspace_floats(MapShape shape);

// y may be x.
cudaError_t attention(const void* x, void* y, MapShape shape, Element element, float* workspace,
                      cudaStream_t stream);

// A value that is not positive gives distances that are not finite.
cudaError_t log_distance(const void* queries, int query_count, const void* means, int mean_count,
                         int width, Element element, float* distances, cudaStream_t stream);

// `classes` is read when the kernel runs, so the table can change under a captured graph.
cudaError_t decide(const float* queries, int query_count, const Classes* classes, Verdict* verdicts,
                   cudaStream_t stream);

// 8-bit grey frames with any strides, in bytes.
struct FrameView {
  const uint8_t* pixels;
  int count, height, width;
  int64_t frame_stride, row_stride, column_stride;
};

// As rtdefect.data.frames.resize does on the host, to within one grey level.
cudaError_t resize(FrameView frames, uint8_t* resized, int height, int width, cudaStream_t stream);

}  // namespace rtdefect::cuda
