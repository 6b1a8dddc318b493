// Computes SiLU(x) * up on the CPU, and fails unless it is right.
#include <array>
#include <cmath>
#include <iostream>

#include "weft/engine/backend/arena.h"
#include "weft/engine/backend/cpu/cpu_device.h"

int main() try {
  constexpr int kWidth = 4;
  constexpr weft::DType kFloat = weft::DType::kF32;
  std::array<float, kWidth> x{-2, -1, 1, 2};
  std::array<float, kWidth> up{1, 2, 3, 4};

  const auto device = weft::make_cpu_device({});
  const auto stream = device->make_stream(weft::StreamRole::kCompute);
  weft::Arena arena(*device, 1 << 20);
  const weft::Rows out = arena.rows(kFloat, 1, kWidth);
  stream->launch(weft::Activate{.function = weft::Activation::kSilu,
                                .x = weft::Matrix::dense(x.data(), kFloat, 1, kWidth),
                                .up = weft::Matrix::dense(up.data(), kFloat, 1, kWidth),
                                .out = out});
  stream->synchronize();

  for (int i = 0; i < kWidth; ++i) {
    const float found = static_cast<const float*>(out.values.data)[i];
    const float expected = x[i] / (1 + std::exp(-x[i])) * up[i];
    if (std::abs(found - expected) < 1e-4F) continue;
    std::cerr << "error: column " << i << " is " << found << ", not " << expected << '\n';
    return 1;
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
