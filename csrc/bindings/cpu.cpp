// rtdefect.ops._cpu: checks NumPy arrays, releases the GIL and calls the CPU kernels.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "cpu/dispatch.h"

namespace py = pybind11;
using namespace py::literals;

namespace rtdefect::cpu {
namespace {

using FloatArray = py::array_t<float, py::array::c_style>;
using CodeArray = py::array_t<int32_t, py::array::c_style>;

void expect(bool holds, const char* complaint) {
  if (!holds) throw py::value_error(complaint);
}

// Uninitialised floats that start on a cache line.
class Scratch {
 public:
  explicit Scratch(int64_t floats) : storage_(new float[floats + kWidestVector]) {}
  float* data() const {
    const auto address = reinterpret_cast<uintptr_t>(storage_.get());
    return storage_.get() + (-address % 64) / sizeof(float);
  }

 private:
  std::unique_ptr<float[]> storage_;
};

// Releases the GIL unless the work takes about a microsecond: winning the GIL back from a busy
// thread can take milliseconds.
class Unlocked {
 public:
  explicit Unlocked(int64_t operations) {
    if (operations > 16384) released_.emplace();
  }

 private:
  std::optional<py::gil_scoped_release> released_;
};

void attention(const Kernels& kernels, const FloatArray& x, FloatArray& y) {
  expect(x.ndim() == 4 && y.ndim() == 4 && std::equal(x.shape(), x.shape() + 4, y.shape()),
         "attention takes an NCHW input and an output of the same shape");
  const MapShape shape{x.shape(0), x.shape(1), x.shape(2) * x.shape(3)};
  float* const to = y.mutable_data();
  const Scratch scratch(attention_scratch_floats(shape));
  const Unlocked unlocked(x.size());
  kernels.attention(x.data(), to, shape, scratch.data());
}

// Returns None where a value is not positive and finite; the caller finds and names it.
py::object log_distance(const Kernels& kernels, const FloatArray& queries,
                        const FloatArray& means) {
  expect(queries.ndim() == 2 && means.ndim() == 2 && queries.shape(1) == means.shape(1),
         "log_distance takes QxD queries and CxD means");
  FloatArray result({queries.shape(0), means.shape(0)});
  float* const to = result.mutable_data();
  const Scratch scratch(padded(queries.size()) + means.size());
  float* const log_queries = scratch.data();
  float* const log_means = log_queries + padded(queries.size());
  bool valid;
  {
    const Unlocked unlocked(queries.shape(0) * means.size());
    valid = kernels.logarithm(queries.data(), log_queries, queries.size()) &&
            kernels.logarithm(means.data(), log_means, means.size());
    if (valid) {
      kernels.distances(log_queries, queries.shape(0), log_means, means.shape(0), means.shape(1),
                        to);
    }
  }
  return valid ? py::object(result) : py::none();
}

// A class table bound to the decision kernel. It keeps the table's arrays alive.
class Decider {
 public:
  Decider(const Kernels& kernels, FloatArray means, FloatArray thresholds, CodeArray codes,
          int32_t ok_index, bool logarithmic, float temperature)
      : decide_(kernels.decide), means_(means), thresholds_(thresholds), codes_(codes) {
    expect(means.ndim() == 2 && means.size() > 0 && thresholds.size() == means.shape(0) &&
               codes.size() == means.shape(0),
           "a decider takes CxD means, C thresholds and C codes");
    classes_ = {means.data(),
                thresholds.data(),
                codes.data(),
                static_cast<int32_t>(means.shape(0)),
                static_cast<int32_t>(means.shape(1)),
                ok_index,
                logarithmic,
                temperature};
  }

  py::array operator()(const FloatArray& queries) const {
    expect(queries.ndim() == 2 && queries.shape(1) == classes_.width,
           "queries must be QxD, as wide as the means");
    const int64_t count = queries.shape(0);
    py::array verdicts(verdict_type_, count);
    auto* const to = static_cast<Verdict*>(verdicts.mutable_data());
    const Scratch scratch(decide_scratch_floats(count, classes_));
    const Unlocked unlocked(count * classes_.count * classes_.width);
    decide_(queries.data(), count, classes_, to, scratch.data());
    return verdicts;
  }

 private:
  Decide* decide_;
  FloatArray means_, thresholds_;
  CodeArray codes_;
  Classes classes_;
  py::dtype verdict_type_ = py::dtype::of<Verdict>();
};

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  PYBIND11_NUMPY_DTYPE(Verdict, code, nearest, score, novelty, unknown);
  module.attr("VERDICT") = py::dtype::of<Verdict>();
  module.attr("NOT_INSPECTED_CODE") = kNotInspectedCode;
  module.attr("UNKNOWN_CODE") = kUnknownCode;
  module.def("has_int8_dot_product", has_int8_dot_product);

  py::class_<Kernels>(module, "Kernels")
      .def_readonly("name", &Kernels::name)
      .def("attention", attention, "x"_a, "y"_a.noconvert())
      .def("log_distance", log_distance, "queries"_a, "means"_a);
  py::class_<Decider>(module, "Decider")
      .def(py::init<const Kernels&, FloatArray, FloatArray, CodeArray, int32_t, bool, float>(),
           "kernels"_a, "means"_a, "thresholds"_a, "codes"_a, "ok_index"_a, "logarithmic"_a,
           "temperature"_a)
      .def("__call__", &Decider::operator(), "queries"_a);

  py::dict runnable;
  for (const Kernels& kernels : runnable_kernels()) runnable[kernels.name] = kernels;
  module.attr("RUNNABLE") = runnable;
}

}  // namespace rtdefect::cpu
