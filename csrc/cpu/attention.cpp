// Intrinsic-mean attention in two passes over each image: statistics, then scaling.
//
// The statistics are means of logarithms. A sum of logarithms is the logarithm of a product, so
// the first pass only multiplies, and moves the exponent aside before the product can overflow.
#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace rtdefect::cpu::RTDEFECT_ISA {
namespace {

constexpr int kFactors = 4;  // between rescalings: room for activations up to 2^31

// mantissa * 2^exponent in each lane, for factors of at least one.
struct Product {
  Floats mantissa = splat(1.0f);
  Ints exponent{};

  void rescale() {
    exponent += ((Ints)mantissa >> 23) - 127;
    mantissa = (Floats)(((Ints)mantissa & 0x007fffff) | 0x3f800000);
  }
  Floats log() const { return to_floats(exponent) * kLn2 + Math::log(mantissa); }
};

// One running product per position, as two arrays padded to whole vectors.
struct PositionProducts {
  float* mantissas;
  float* exponents;

  Product get(int64_t at) const { return {load(mantissas + at), (Ints)load(exponents + at)}; }
  void set(int64_t at, const Product& product) const {
    store(mantissas + at, product.mantissa);
    store(exponents + at, (Floats)product.exponent);
  }
};

// Multiplies `Rows` channels into the position products, and writes each channel's mean logarithm.
template <int Rows>
void gather(const float* x, int64_t positions, PositionProducts by_position, float* channel_logs) {
  Product by_channel[Rows];
  const auto step = [&](int64_t at, int count) {
    Product position = by_position.get(at);
    for (int row = 0; row < Rows; ++row) {
      const Floats p = into_group<Math>(load(x + row * positions + at, count));
      by_channel[row].mantissa *= p;
      position.mantissa *= p;
    }
    position.rescale();
    by_position.set(at, position);
  };
  int64_t at = 0;
  for (; at + kFactors * kLanes <= positions; at += kFactors * kLanes) {
    for (int factor = 0; factor < kFactors; ++factor) step(at + factor * kLanes, kLanes);
    for (int row = 0; row < Rows; ++row) by_channel[row].rescale();
  }
  for_each_vector(positions - at, [&](int64_t offset, int count) { step(at + offset, count); });
  for (int row = 0; row < Rows; ++row) {
    channel_logs[row] = sum_of(by_channel[row].log()) / static_cast<float>(positions);
  }
}

// Turns mean logarithms into gates, in place.
void make_gates(float* values, int64_t size) {
  // Summed as offsets from the first, so that a long run of large values loses nothing.
  Floats offsets{};
  for_each_vector(size, [&](int64_t at, int count) {
    offsets += keep_first(count, load(values + at, count) - values[0], 0.0f);
  });
  const float log_mean = values[0] + sum_of(offsets) / static_cast<float>(size);
  const float mean = Math::exp(splat(log_mean))[0];

  Floats lowest = splat(kInfinity), highest{}, sum{};
  for_each_vector(size, [&](int64_t at, int count) {
    const Floats e = squared_deviation<Math>(load(values + at, count), log_mean, mean);
    store(values + at, e, count);
    lowest = Math::min(lowest, keep_first(count, e, kInfinity));
    highest = Math::max(highest, keep_first(count, e, 0.0f));
    sum += keep_first(count, e, 0.0f);
  });
  const float slope = gate_slope(min_of(lowest), max_of(highest), sum_of(sum), size);
  for_each_vector(size, [&](int64_t at, int count) {
    store(values + at, gate<Math>(load(values + at, count), slope), count);
  });
}

void attend_image(const float* x, float* y, int64_t channels, int64_t positions, float* scratch) {
  const PositionProducts products{scratch, scratch + padded(positions)};
  float* const position_gates = products.mantissas;
  float* const channel_gates = scratch + 2 * padded(positions);

  for (int64_t at = 0; at < positions; at += kLanes) products.set(at, {});
  int64_t channel = 0;
  for (; channel + kFactors <= channels; channel += kFactors) {
    gather<kFactors>(x + channel * positions, positions, products, channel_gates + channel);
  }
  for (; channel < channels; ++channel) {
    gather<1>(x + channel * positions, positions, products, channel_gates + channel);
  }
  for (int64_t at = 0; at < positions; at += kLanes) {
    store(position_gates + at, products.get(at).log() / static_cast<float>(channels));
  }
  make_gates(channel_gates, channels);
  make_gates(position_gates, positions);

  // Last channel first: those are the ones that the first pass left in cache.
  while (channel-- > 0) {
    const float channel_gate = channel_gates[channel];
    const float* const from = x + channel * positions;
    float* const to = y + channel * positions;
    for_each_vector(positions, [=](int64_t at, int count) {
      store(to + at, attend(load(from + at, count), channel_gate, load(position_gates + at)),
            count);
    });
  }
}

}  // namespace

void attention(const float* x, float* y, MapShape shape, float* scratch) {
  const int64_t size = shape.channels * shape.positions;
  for (int64_t image = 0; size > 0 && image < shape.images; ++image) {
    attend_image(x + image * size, y + image * size, shape.channels, shape.positions, scratch);
  }
}

}  // namespace rtdefect::cpu::RTDEFECT_ISA
