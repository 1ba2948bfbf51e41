// Starting or joining Python, and entering it from any thread.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string>

#include "capi/rtdefect.h"

namespace rtdefect::capi {

struct Failure : std::runtime_error {
  Failure(rtdefect_status code, const std::string& text) : runtime_error(text), status(code) {}
  rtdefect_status status;
};

void start(const char* environment);

// The module rtdefect.capi.bridge. Throws unless `start` has succeeded.
pybind11::handle bridge();

// Holds the GIL.
class Entered {
 public:
  Entered();
  ~Entered() { PyGILState_Release(state_); }
  Entered(const Entered&) = delete;

 private:
  PyGILState_STATE state_;
};

}  // namespace rtdefect::capi
