#include "cpu/dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#define RTDEFECT_KERNELS(isa)                                            \
  namespace isa {                                                        \
  Attention attention;                                                   \
  Logarithm logarithm;                                                   \
  Distances distances;                                                   \
  Decide decide;                                                         \
  constexpr Kernels kAll{#isa, attention, logarithm, distances, decide}; \
  }

namespace rtdefect::cpu {

RTDEFECT_KERNELS(portable)
#ifdef __x86_64__
RTDEFECT_KERNELS(avx2)
RTDEFECT_KERNELS(avx512)
#endif

std::vector<Kernels> runnable_kernels() {
  std::vector<Kernels> runnable;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
    runnable.push_back(avx512::kAll);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    runnable.push_back(avx2::kAll);
  }
#endif
  runnable.push_back(portable::kAll);
  return runnable;
}

bool has_int8_dot_product() {
#if defined(__x86_64__)
  // AVX-VNNI is read from CPUID because older compilers have no name for it.
  unsigned eax = 0, ebx, ecx, edx;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return __builtin_cpu_supports("avx512vnni") || (eax & 1u << 4) != 0;
#elif defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace rtdefect::cpu
