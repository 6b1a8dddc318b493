#include "weft/engine/quantize/safetensors_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "weft/engine/quantize/checkpoint_files.h"

namespace weft::quantize {

std::uint64_t PlannedTensor::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), static_cast<std::uint64_t>(element_bytes),
                         std::multiplies());
}

SafetensorsWriter::SafetensorsWriter(Staging& staging,
                                     std::span<const std::vector<PlannedTensor>> bundles,
                                     std::uint64_t max_bytes) {
  std::vector<std::vector<PlannedTensor>> shards;
  for (std::uint64_t filled = 0; const std::vector<PlannedTensor>& bundle : bundles) {
    std::uint64_t size = 0;
    for (const PlannedTensor& tensor : bundle) size += tensor.bytes();
    if (shards.empty() || filled + size > max_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().insert(shards.back().end(), bundle.begin(), bundle.end());
    filled += size;
    bytes_ += size;
  }
  if (shards.size() == 1) {
    start_file(staging.create(kWeightsFile), shards.front());
    return;
  }
  std::vector<std::string> entries;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    start_file(staging.create(name), shards[i]);
    for (const PlannedTensor& tensor : shards[i]) {
      entries.push_back(fmt::format(R"(    "{}": "{}")", tensor.name, name));
    }
  }
  staging.create(
      kIndexFile,
      fmt::format(
          "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{\n{}\n  }}\n}}\n",
          bytes_, fmt::join(entries, ",\n")));
}

void SafetensorsWriter::append(const std::string& tensor, std::span<const std::byte> bytes) {
  Cursor& cursor = cursors_.at(tensor);
  cursor.file->write(cursor.offset, bytes);
  cursor.offset += bytes.size();
}

void SafetensorsWriter::start_file(OpenFile& file, std::vector<PlannedTensor> tensors) {
  // The format allows no gaps, so this order and the header's padding are what aligns the data.
  std::ranges::stable_sort(tensors, std::greater(), &PlannedTensor::element_bytes);
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::uint64_t end = 0;
  for (const PlannedTensor& tensor : tensors) {
    header +=
        fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", tensor.name,
                    tensor.dtype, fmt::join(tensor.shape, ","), end, end + tensor.bytes());
    end += tensor.bytes();
  }
  header += '}';
  header.append(-header.size() % 8, ' ');

  const std::uint64_t header_bytes = header.size();
  std::uint64_t offset = sizeof header_bytes + header_bytes;
  file.reserve(offset + end);
  file.write(0, std::as_bytes(std::span(&header_bytes, 1)));
  file.write(sizeof header_bytes, std::as_bytes(std::span(header)));
  for (const PlannedTensor& tensor : tensors) {
    cursors_[tensor.name] = {&file, offset};
    offset += tensor.bytes();
  }
}

}  // namespace weft::quantize
