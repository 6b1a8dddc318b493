// Safetensors files written by hand.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::test {

template <typename T = float>
std::string safetensors(const std::string& header, const std::vector<T>& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header +
         std::string(reinterpret_cast<const char*>(data.data()), data.size() * sizeof(T));
}

}  // namespace weft::test
