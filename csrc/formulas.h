// The arithmetic of attention and of the decision, shared by the CPU and CUDA kernels.
//
// T is a float or a vector of floats. Math supplies max, exp and expm1 for it.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define RTDEFECT_INLINE __device__ __forceinline__
#else
// Internal linkage: the linker must never pick an AVX-512 copy for the portable kernels.
#define RTDEFECT_INLINE static inline
#endif

namespace rtdefect {

// A batch of dense NCHW feature maps.
struct MapShape {
  int64_t images;
  int64_t channels;
  int64_t positions;  // height x width
};

// Into the group of positive numbers under multiplication; zero maps to its identity.
template <class Math, class T>
RTDEFECT_INLINE T into_group(T x) {
  return 1.0f + Math::max(x, T{});
}

// (z - mean)^2, from ln z and ln mean. expm1 keeps the difference of two close values accurate.
template <class Math, class T>
RTDEFECT_INLINE T squared_deviation(T log_z, float log_mean, float mean) {
  const T deviation = mean * Math::expm1(log_z - log_mean);
  return deviation * deviation;
}

// The factor that all `count` gates share, from the range and sum of their squared deviations.
RTDEFECT_INLINE float gate_slope(float lowest, float highest, float sum, int64_t count) {
  return sum / static_cast<float>(count > 1 ? count - 1 : 1) / (highest - lowest + 1e-6f);
}

template <class Math, class T>
RTDEFECT_INLINE T gate(T deviation_squared, float slope) {
  return 1.0f / (1.0f + Math::exp(-deviation_squared * slope));
}

template <class T>
RTDEFECT_INLINE T attend(T x, float channel_gate, T position_gate) {
  return x * (1.0f + channel_gate * position_gate);
}

constexpr int32_t kNotInspectedCode = 0;
constexpr int32_t kUnknownCode = 65535;

// The class table as the kernels read it. Means are already logarithms where `logarithmic` is set.
struct Classes {
  const float* means;       // count x width
  const float* thresholds;  // count; a frame further than this from its nearest mean is unknown
  const int32_t* codes;     // count
  int32_t count;
  int32_t width;
  int32_t ok_index;  // the defect-free class, or -1
  int32_t logarithmic;
  float temperature;
};

struct Verdict {
  int32_t code;
  int32_t nearest;  // row of the class table
  float score;
  float novelty;  // distance over threshold
  bool unknown;
};

// A class's term in the softmax over -distance / temperature. The nearest class's term is 1.
template <class Math, class T>
RTDEFECT_INLINE T softmax_term(T distance, float nearest_distance, float temperature) {
  return Math::exp((nearest_distance - distance) / temperature);
}

// Fails safe: a distance that is not a number is not inspected, and an unknown frame is never ok.
RTDEFECT_INLINE Verdict judge(const Classes& classes, int32_t nearest, float distance,
                              float softmax_sum) {
  if (!(distance < 1e30f)) return {kNotInspectedCode, 0, 0.0f, 0.0f, true};
  const float novelty = distance / classes.thresholds[nearest];
  const bool unknown = novelty > 1.0f;
  const bool hidden = unknown && nearest == classes.ok_index;
  return {hidden ? kUnknownCode : classes.codes[nearest], nearest, 1.0f / softmax_sum, novelty,
          unknown};
}

}  // namespace rtdefect
