// Sums over ranks: in float32, and rounded once.
#pragma once

#include "weft/kernels/cuda/packet.cuh"

namespace weft::cuda {

template <typename Element>
class PacketSum {
 public:
  __device__ void add(const Packet& packet) {
    const auto* elements = reinterpret_cast<const Element*>(&packet);
#pragma unroll
    for (int i = 0; i < kElements; ++i) totals_[i] += static_cast<float>(elements[i]);
  }

  __device__ Packet rounded() const {
    Packet packet;
    auto* elements = reinterpret_cast<Element*>(&packet);
#pragma unroll
    for (int i = 0; i < kElements; ++i) elements[i] = static_cast<Element>(totals_[i]);
    return packet;
  }

 private:
  static constexpr int kElements = sizeof(Packet) / sizeof(Element);
  Floats totals_{};
};

// Elements as packets, of which the last may be partial and all may be unaligned.
template <typename Element>
struct Line {
  static constexpr int kElements = sizeof(Packet) / sizeof(Element);

  Element* data;
  int size;

  __host__ __device__ bool aligned() const {
    return reinterpret_cast<std::uintptr_t>(data) % sizeof(Packet) == 0;
  }
  __device__ bool whole(int place) const { return aligned() && (place + 1) * kElements <= size; }

  __device__ Packet load(int place) const {
    if (whole(place)) return reinterpret_cast<const Packet*>(data)[place];
    Packet packet{};
    each(place, [&](int i, Element& element) { reinterpret_cast<Element*>(&packet)[i] = element; });
    return packet;
  }

  __device__ void store(int place, Packet packet) const {
    if (whole(place)) {
      reinterpret_cast<Packet*>(data)[place] = packet;
      return;
    }
    each(place, [&](int i, Element& element) { element = reinterpret_cast<Element*>(&packet)[i]; });
  }

  template <typename F>
  __device__ void each(int place, F f) const {
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      if (place * kElements + i < size) f(i, data[place * kElements + i]);
    }
  }
};

}  // namespace weft::cuda
