#include "weft/engine/weights/fingerprint.h"

#include <algorithm>
#include <string>

#include "weft/engine/weights/mapped_file.h"
#include "weft/engine/weights/quantization.h"
#include "weft/engine/weights/tensor_source.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// Over all files. Each may cost a seek, and they find a change to 2% of the weights 99 times in
// 100.
constexpr std::size_t kSamples = 256;
constexpr std::size_t kSampleBytes = 4 << 10;
constexpr std::size_t kHeadBytes = 64 << 10;

// FNV-1a, since std::hash may differ between two builds.
class Hash {
 public:
  void add(std::string_view bytes) {
    for (const unsigned char byte : bytes) value_ = (value_ ^ byte) * 0x100000001B3;
  }
  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0xCBF29CE484222325;
};

void add_samples(std::string_view file, std::size_t samples, Hash& hash) {
  hash.add(std::to_string(file.size()));
  hash.add(file.substr(0, kHeadBytes));
  const std::size_t stride = std::max(file.size() / samples, kSampleBytes);
  for (std::size_t at = kHeadBytes; at < file.size(); at += stride) {
    hash.add(file.substr(at, kSampleBytes));
  }
}

}  // namespace

std::uint64_t checkpoint_fingerprint(const fs::path& folder, bool with_weights) {
  Hash hash;
  hash.add(MappedFile(folder / "config.json").text());
  for (const std::string_view name : kQuantizationFiles) {
    if (fs::is_regular_file(folder / name)) hash.add(MappedFile(folder / name).text());
  }
  if (!with_weights) return hash.value();
  const std::set<fs::path> files = weight_files(folder);
  for (const fs::path& file : files) {
    add_samples(MappedFile(file).text(), kSamples / files.size() + 1, hash);
  }
  return hash.value();
}

}  // namespace weft
