// Which builds of the kernels this processor can run.
#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace rtdefect::cpu {

struct Kernels {
  const char* name;
  Attention* attention;
  Logarithm* logarithm;
  Distances* distances;
  Decide* decide;
};

// Fastest first; the portable build is always there.
std::vector<Kernels> runnable_kernels();

// Whether the processor multiplies and adds 8-bit integers in one instruction (VNNI or SDOT).
bool has_int8_dot_product();

}  // namespace rtdefect::cpu
