// Vectors of RTDEFECT_LANES floats, on the compiler's vector extensions.
#pragma once

#include <cstdint>
#include <cstring>

#if RTDEFECT_LANES > 4
#include <immintrin.h>
#endif

namespace rtdefect::cpu::RTDEFECT_ISA {

constexpr int kLanes = RTDEFECT_LANES;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

constexpr float kLn2 = 0.69314718056f;
constexpr float kInfinity = __builtin_inff();

inline Floats splat(float value) { return value - Floats{}; }
inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// All bits set in the first `count` lanes.
inline Ints first_lanes(int count) {
  Ints lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane < count;
}

// Loads the first `count` lanes and zeroes the rest, touching no memory past them.
inline Floats load(const float* from, int count = kLanes) {
  Floats values{};
  if (count == kLanes) {
    std::memcpy(&values, from, sizeof values);
    return values;
  }
#if RTDEFECT_LANES == 16
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif RTDEFECT_LANES == 8
  return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
  for (int i = 0; i < count; ++i) values[i] = from[i];
  return values;
#endif
}

inline void store(float* to, Floats values, int count = kLanes) {
  if (count == kLanes) {
    std::memcpy(to, &values, sizeof values);
    return;
  }
#if RTDEFECT_LANES == 16
  _mm512_mask_storeu_ps(to, (1u << count) - 1, values);
#else
  for (int i = 0; i < count; ++i) to[i] = values[i];
#endif
}

// Calls step(offset, count) for each vector of `size` floats; only the last can be partial.
template <class Step>
[[gnu::always_inline]] inline void for_each_vector(int64_t size, Step step) {
  int64_t offset = 0;
  for (; offset + kLanes <= size; offset += kLanes) step(offset, kLanes);
  if (offset < size) step(offset, static_cast<int>(size - offset));
}

inline Floats keep_first(int count, Floats values, float others) {
  return count == kLanes ? values : first_lanes(count) ? values : splat(others);
}

// Combines all lanes by folding the upper half onto the lower until one is left.
template <int Lanes = kLanes, class Vector, class Combine>
inline float reduce(Vector values, Combine combine) {
  if constexpr (Lanes == 2) {
    return combine(values[0], values[1]);
  } else {
    typedef float Half __attribute__((vector_size(2 * Lanes)));
    Half halves[2];
    std::memcpy(halves, &values, sizeof values);
    return reduce<Lanes / 2>(combine(halves[0], halves[1]), combine);
  }
}

inline float sum_of(Floats values) {
  return reduce(values, [](auto a, auto b) { return a + b; });
}
inline float min_of(Floats values) {
  return reduce(values, [](auto a, auto b) { return a < b ? a : b; });
}
inline float max_of(Floats values) { return -min_of(-values); }

struct Math {
  static Floats max(Floats a, Floats b) { return a > b ? a : b; }
  static Floats min(Floats a, Floats b) { return a < b ? a : b; }

  static Floats exp(Floats x) {
    const Split e = split_exp(x);
    return e.power + e.power * e.rest;
  }

  static Floats expm1(Floats x) {
    const Split e = split_exp(x);
    return (e.power - 1.0f) + e.power * e.rest;
  }

  // For positive, finite, normal x.
  static Floats log(Floats x) {
    constexpr int32_t kSqrtHalfBits = 0x3f3504f3;
    const Ints exponent = ((Ints)x - kSqrtHalfBits) >> 23;
    const Floats mantissa = (Floats)((Ints)x - exponent * (1 << 23));  // in [sqrt 1/2, sqrt 2)
    const Floats s = (mantissa - 1.0f) / (mantissa + 1.0f);            // ln m = 2 artanh s
    const Floats t = s * s;
    const Floats series = 2.0f + t * (2.0f / 3 + t * (2.0f / 5 + t * (2.0f / 7 + t * (2.0f / 9))));
    return to_floats(exponent) * kLn2 + s * series;
  }

 private:
  struct Split {  // e^x = power * (1 + rest), where power is a power of two
    Floats power, rest;
  };

  static Split split_exp(Floats x) {
    constexpr float kRounder = 12582912.0f;  // adding 1.5 * 2^23 rounds to an integer
    constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
    x = min(max(x, splat(-80.0f)), splat(80.0f));
    const Floats n = (x * (1.0f / kLn2) + kRounder) - kRounder;
    const Floats r = (x - n * kLn2High) - n * kLn2Low;
    Floats series = splat(1.0f / 5040);
    for (const float term : kTaylorTerms) series = series * r + term;
    return {(Floats)((__builtin_convertvector(n, Ints) + 127) << 23), series * r};
  }

  static constexpr float kTaylorTerms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f};
};

}  // namespace rtdefect::cpu::RTDEFECT_ISA
