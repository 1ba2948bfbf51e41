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

// Closes whatever is still open when the process exits. Handlers run last first, so each line asks
// anew: its handler then runs before the destructors of the libraries that it has loaded.
void close_at_exit();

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
