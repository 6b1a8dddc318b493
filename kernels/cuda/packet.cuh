// Eight 16-bit floats, the 16 bytes that a thread moves at once, and their float32 values.
#pragma once

#include <type_traits>

#include "weft/kernels/cuda/launch.cuh"
#include "weft/kernels/cuda/row_layout.h"

namespace weft::cuda {

using Packet = uint4;

// As many raw int32 sums.
struct SumPacket {
  Packet halves[2];
};

template <typename Element>
using PacketOf = std::conditional_t<std::is_same_v<Element, std::int32_t>, SumPacket, Packet>;

struct Floats {
  float values[kPacketSize];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

// Applies `f` to corresponding elements.
template <typename F, typename... Operands>
__device__ Floats map(F f, const Operands&... operands) {
  Floats result;
#pragma unroll
  for (int i = 0; i < kPacketSize; ++i) result[i] = f(operands[i]...);
  return result;
}

// total = f(total, element), for each element in order.
template <typename F>
__device__ float fold(F f, float total, const Floats& floats) {
#pragma unroll
  for (int i = 0; i < kPacketSize; ++i) total = f(total, floats[i]);
  return total;
}

__device__ inline Floats operator+(const Floats& a, const Floats& b) {
  return map([](float x, float y) { return x + y; }, a, b);
}

__device__ inline Floats operator*(const Floats& a, const Floats& b) {
  return map([](float x, float y) { return x * y; }, a, b);
}

__device__ inline Floats operator*(const Floats& a, float factor) {
  return map([=](float x) { return x * factor; }, a);
}

template <typename Element>
__device__ Floats widen(PacketOf<Element> packet) {
  const auto* elements = reinterpret_cast<const Element*>(&packet);
  Floats floats;
#pragma unroll
  for (int i = 0; i < kPacketSize; ++i) floats[i] = static_cast<float>(elements[i]);
  return floats;
}

template <typename Half>
__device__ Packet narrow(const Floats& floats) {
  Packet packet;
#pragma unroll
  for (int i = 0; i < kPacketSize / 2; ++i) {
    const float2 pair{floats[2 * i], floats[2 * i + 1]};
    if constexpr (std::is_same_v<Half, __half>) {
      reinterpret_cast<__half2*>(&packet)[i] = __float22half2_rn(pair);
    } else {
      reinterpret_cast<__nv_bfloat162*>(&packet)[i] = __float22bfloat162_rn(pair);
    }
  }
  return packet;
}

// A row of a matrix of `Element`s, as an array of `Unit`s.
template <typename Element, typename Unit = Packet>
__device__ Unit* row_of(const Matrix& matrix, int row) {
  return reinterpret_cast<Unit*>(static_cast<Element*>(matrix.data) + row * matrix.stride);
}

// Checker::aligned, for an operand that may be absent.
inline void check_packets(const Checker& checker, std::string_view name, const Matrix& matrix) {
  if (matrix.data != nullptr) checker.aligned(name, matrix);
}

}  // namespace weft::cuda
