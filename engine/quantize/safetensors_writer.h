// Writes safetensors files whose tensors are all known beforehand, a few rows at a time.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "weft/engine/quantize/staging.h"

namespace weft::quantize {

struct PlannedTensor {
  std::string name;        // Needs no escapes in JSON.
  std::string_view dtype;  // As safetensors spells it.
  int element_bytes = 0;
  std::vector<int> shape;

  std::uint64_t bytes() const;
};

class SafetensorsWriter {
 public:
  // Creates model.safetensors, or several files and their index, at their full sizes. The tensors
  // of a bundle share a file, which exceeds `max_bytes` of data only if one bundle does.
  SafetensorsWriter(Staging& staging, std::span<const std::vector<PlannedTensor>> bundles,
                    std::uint64_t max_bytes);

  // Of all the tensors.
  std::uint64_t bytes() const { return bytes_; }
  // Each call goes on where the last one for that tensor ended.
  void append(const std::string& tensor, std::span<const std::byte> bytes);

 private:
  struct Cursor {
    OpenFile* file = nullptr;
    std::uint64_t offset = 0;
  };

  void start_file(OpenFile& file, std::vector<PlannedTensor> tensors);

  std::map<std::string, Cursor> cursors_;
  std::uint64_t bytes_ = 0;
};

}  // namespace weft::quantize
