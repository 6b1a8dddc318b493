#include "weft/kernels/cuda/early_loads.h"

#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {
namespace {

double peak_bytes_per_ns() {
  constexpr std::string_view kWhat = "reading the GPU's memory bandwidth";
  int device = 0;
  int kilohertz = 0;
  int bus_bits = 0;
  ensure(cudaGetDevice(&device), kWhat);
  ensure(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, device), kWhat);
  ensure(cudaDeviceGetAttribute(&bus_bits, cudaDevAttrGlobalMemoryBusWidth, device), kWhat);
  const int bytes_per_clock = 2 * bus_bits / 8;
  return 1e-6 * kilohertz * bytes_per_clock;
}

}  // namespace

int early_load_period_ns(std::int64_t bytes) {
  // Asking for the clock is slow, and a process drives one kind of GPU.
  static const double peak = peak_bytes_per_ns();
  return peak > 0 ? static_cast<int>(static_cast<double>(bytes) / peak) : 0;
}

}  // namespace weft::cuda
