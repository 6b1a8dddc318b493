// Small arrays that travel to the device in one copy.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <stdexcept>
#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/engine/step/step.h"

namespace weft {

// The device side is one buffer, since the stream orders its uses. The host side is one per step in
// flight, so a mailbox may be sent once a step. Arrays of the same sizes get the same addresses.
class Mailbox {
 public:
  // What put() takes at most for so many values.
  template <typename T>
  static constexpr std::size_t bytes_for(std::size_t count) {
    return (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
  }

  Mailbox(Device& device, std::size_t bytes) : device_(device.allocate(bytes)), capacity_(bytes) {
    for (Buffer& buffer : host_) buffer = device.allocate_host(bytes);
  }

  // Returns where the values will be on the device.
  template <typename T>
  const T* put(const std::vector<T>& values) {
    const std::size_t offset = used_;
    used_ += bytes_for<T>(values.size());
    if (used_ > capacity_) throw std::logic_error("a step's arrays exceed their mailbox");
    std::ranges::copy(std::as_bytes(std::span(values)), host_.front().get() + offset);
    return reinterpret_cast<const T*>(device_.get() + offset);
  }

  void send(Stream& stream) {
    stream.copy(device_.get(), host_.front().get(), used_);
    std::ranges::rotate(host_, host_.begin() + 1);
    discard();
  }

  void discard() { used_ = 0; }

 private:
  static constexpr std::size_t kAlignment = 16;

  std::array<Buffer, kMaxStepsInFlight> host_;
  Buffer device_;
  std::size_t capacity_;
  std::size_t used_ = 0;
};

}  // namespace weft
