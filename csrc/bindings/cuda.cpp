// rtdefect.ops._cuda: the CUDA kernels on raw addresses. Python checks the arrays behind them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <string>

#include "cuda/kernels.h"

namespace py = pybind11;
using namespace py::literals;

namespace rtdefect::cuda {
namespace {

using Address = uintptr_t;
using Triple = std::array<int64_t, 3>;

template <class Pointer>
Pointer as(Address address) {
  return reinterpret_cast<Pointer>(address);
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // so that a later call is not blamed for it
  const py::gil_scoped_acquire locked;
  const py::object kind = py::module_::import("rtdefect.errors").attr("InferenceError");
  py::set_error(kind,
                (std::string("a CUDA kernel failed with ") + cudaGetErrorName(error)).c_str());
  throw py::error_already_set();
}

cudaPointerAttributes attributes_of(Address address) {
  cudaPointerAttributes attributes;
  check(cudaPointerGetAttributes(&attributes, as<const void*>(address)));
  return attributes;
}

// Makes the GPU that holds an address current for a while, and leaves the caller's as it was.
class OnDeviceOf {
 public:
  explicit OnDeviceOf(Address address) {
    check(cudaGetDevice(&previous_));
    const cudaPointerAttributes attributes = attributes_of(address);
    moved_ = attributes.type == cudaMemoryTypeDevice && attributes.device != previous_;
    if (moved_) check(cudaSetDevice(attributes.device));
  }
  ~OnDeviceOf() {
    if (moved_) cudaSetDevice(previous_);
  }

 private:
  int previous_;
  bool moved_;
};

Element element_of(bool half) { return half ? Element::kHalf : Element::kFloat; }
MapShape map_shape(Triple shape) { return {shape[0], shape[1], shape[2]}; }

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.def(
      "attention_workspace_floats",
      [](Triple shape) { return attention_workspace_floats(map_shape(shape)); }, "shape"_a);
  module.def(
      "attention",
      [](Address x, Address y, Triple shape, bool half, Address workspace, Address stream) {
        const OnDeviceOf device(x);
        check(attention(as<const void*>(x), as<void*>(y), map_shape(shape), element_of(half),
                        as<float*>(workspace), as<cudaStream_t>(stream)));
      },
      "x"_a, "y"_a, "shape"_a, "half"_a, "workspace"_a, "stream"_a);
  module.def(
      "log_distance",
      [](Address queries, int query_count, Address means, int mean_count, int width, bool half,
         Address distances, Address stream) {
        if (attributes_of(queries).device != attributes_of(means).device) {
          throw py::value_error("queries and means are on different GPUs; put both on one");
        }
        const OnDeviceOf device(queries);
        check(log_distance(as<const void*>(queries), query_count, as<const void*>(means),
                           mean_count, width, element_of(half), as<float*>(distances),
                           as<cudaStream_t>(stream)));
      },
      "queries"_a, "query_count"_a, "means"_a, "mean_count"_a, "width"_a, "half"_a, "distances"_a,
      "stream"_a);
  module.def(
      "decide",
      [](Address queries, int query_count, Address classes, Address verdicts, Address stream) {
        check(decide(as<const float*>(queries), query_count, as<const Classes*>(classes),
                     as<Verdict*>(verdicts), as<cudaStream_t>(stream)));
      },
      "queries"_a, "query_count"_a, "classes"_a, "verdicts"_a, "stream"_a);
  module.def(
      "resize",
      [](Address pixels, std::array<int, 3> shape, Triple strides, Address resized, int height,
         int width, Address stream) {
        const FrameView frames{as<const uint8_t*>(pixels),
                               shape[0],
                               shape[1],
                               shape[2],
                               strides[0],
                               strides[1],
                               strides[2]};
        check(resize(frames, as<uint8_t*>(resized), height, width, as<cudaStream_t>(stream)));
      },
      "pixels"_a, "shape"_a, "strides"_a, "resized"_a, "height"_a, "width"_a, "stream"_a);

  // The bytes to copy to the device for `decide` to read.
  module.attr("CLASSES_BYTES") = sizeof(Classes);
  module.def(
      "pack_classes",
      [](Address means, Address thresholds, Address codes, int32_t count, int32_t width,
         int32_t ok_index, bool logarithmic, float temperature) {
        const Classes classes{as<const float*>(means),
                              as<const float*>(thresholds),
                              as<const int32_t*>(codes),
                              count,
                              width,
                              ok_index,
                              logarithmic,
                              temperature};
        return py::bytes(reinterpret_cast<const char*>(&classes), sizeof classes);
      },
      "means"_a, "thresholds"_a, "codes"_a, "count"_a, "width"_a, "ok_index"_a, "logarithmic"_a,
      "temperature"_a);
}

}  // namespace rtdefect::cuda
