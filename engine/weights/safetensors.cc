#include <fmt/format.h>

#include <cstring>
#include <map>
#include <set>
#include <stdexcept>
#include <vector>

#include "weft/engine/weights/config.h"
#include "weft/engine/weights/mapped_file.h"
#include "weft/engine/weights/tensor_source.h"
#include "weft/engine/weights/weight_file.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Shape = std::vector<std::int64_t>;

constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

Shape stored_shape(const TensorSpec& tensor) {
  if (tensor.kind == TensorSpec::Kind::kMatrix) return {tensor.rows, tensor.cols};
  if (tensor.kind == TensorSpec::Kind::kTransposed) return {tensor.cols, tensor.rows};
  return {tensor.rows};
}

class Safetensors final : public TensorSource {
 public:
  explicit Safetensors(const fs::path& folder) : folder_(folder) {
    for (const fs::path& path : weight_files(folder)) add_file(path);
  }

  bool has(const std::string& name) const override { return entries_.contains(name); }
  bool is_made_up() const override { return false; }

  std::map<std::string, StoredTensor> tensors_of(const std::string& module) const override {
    const std::string prefix = module + ".";
    std::map<std::string, StoredTensor> tensors;
    for (auto entry = entries_.lower_bound(prefix);
         entry != entries_.end() && entry->first.starts_with(prefix); ++entry) {
      tensors.emplace(entry->first.substr(prefix.size()), entry->second);
    }
    return tensors;
  }

 private:
  struct Entry : StoredTensor {
    Config header;  // Of its file.
  };

  void add_file(const fs::path& path) {
    const std::string_view file = files_.emplace_back(path).text();
    const auto damaged = [&](std::string_view problem) {
      return std::runtime_error(
          fmt::format("{} {}\n  download or copy it again", path.string(), problem));
    };
    const auto require_bytes = [&](std::uint64_t needed) {
      if (needed <= file.size()) return;
      throw damaged(fmt::format("is cut off: it has {} bytes of at least {}", file.size(), needed));
    };
    if (file.starts_with("version https://git-lfs")) {
      throw damaged("is a Git LFS pointer, not the weights");
    }
    std::uint64_t header_bytes = 0;
    require_bytes(sizeof(header_bytes));
    std::memcpy(&header_bytes, file.data(), sizeof(header_bytes));
    if (header_bytes > kMaxHeaderBytes) throw damaged("is not a safetensors file");
    const std::uint64_t data_start = sizeof(header_bytes) + header_bytes;
    require_bytes(data_start);

    const Config header = Config::parse(file.substr(sizeof(header_bytes), header_bytes),
                                        "the header of " + path.string());
    std::multiset<Shape> extents;
    for (const std::string& name : header.keys()) {
      if (name == "__metadata__") continue;
      const std::optional<Config> fields = header.section(name);
      if (!fields) header.refuse(name, "is null");
      const auto extent = fields->get<Shape>("data_offsets");
      if (extent.size() != 2 || extent[0] < 0 || extent[1] < extent[0]) {
        fields->refuse("data_offsets", "is not a range of bytes");
      }
      require_bytes(data_start + extent[1]);
      extents.insert(extent);
      const Entry entry{{fields->get<std::string>("dtype"), fields->get<Shape>("shape"),
                         file.substr(data_start + extent[0], extent[1] - extent[0])},
                        header};
      if (!entries_.emplace(name, entry).second) header.refuse(name, "is in another file too");
    }
    std::int64_t covered = 0;
    for (const Shape& extent : extents) {
      if (extent[0] != covered) throw damaged("has tensors that overlap or leave a gap");
      covered = extent[1];
    }
    if (data_start + covered != file.size()) throw damaged("goes on past its last tensor");
  }

  Matrix view(const TensorSpec& tensor) override {
    const auto found = entries_.find(tensor.name);
    if (found == entries_.end()) {
      throw std::runtime_error(fmt::format("{} lacks the tensor {}, which config.json calls for",
                                           folder_.string(), tensor.name));
    }
    const Entry& entry = found->second;
    const Shape shape = stored_shape(tensor);
    if (entry.shape != shape) {
      entry.header.refuse(tensor.name,
                          fmt::format("has the shape [{}], but config.json implies [{}]",
                                      fmt::join(entry.shape, ", "), fmt::join(shape, ", ")));
    }
    static const std::map<std::string, DType> kDTypes{
        {"F32", DType::kF32}, {"F16", DType::kF16}, {"BF16", DType::kBF16}};
    const auto dtype = kDTypes.find(entry.dtype);
    if (dtype == kDTypes.end()) {
      entry.header.refuse(tensor.name, fmt::format("is {}, not F32, F16 or BF16", entry.dtype));
    }
    const Matrix matrix = Matrix::dense(const_cast<char*>(entry.data.data()), dtype->second,
                                        shape[0], shape.size() == 2 ? shape[1] : 1);
    if (matrix.bytes() != entry.data.size()) {
      entry.header.refuse(tensor.name, fmt::format("has {} bytes, but its shape needs {}",
                                                   entry.data.size(), matrix.bytes()));
    }
    return matrix;
  }

  fs::path folder_;
  std::vector<MappedFile> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace

// Never a glob: some checkpoints also ship a second, consolidated copy.
std::set<fs::path> weight_files(const fs::path& folder) {
  // A link whose target is gone counts, so that the error is about that file.
  const auto listed = [&](std::string_view name) {
    return fs::exists(fs::symlink_status(folder / name));
  };
  if (listed(kSingleFile)) return {folder / kSingleFile};
  if (!listed(kIndexFile)) {
    const std::optional<std::string> other = autogptq_weight_file(folder);
    if (other && listed(*other)) return {folder / *other};
    throw std::runtime_error(
        fmt::format("{} has neither {} nor {}\n  Weft reads safetensors only; --load-format dummy "
                    "runs without weights",
                    folder.string(), kSingleFile, kIndexFile));
  }
  const Config index = Config::read(folder / kIndexFile);
  const std::optional<Config> map = index.section("weight_map");
  if (!map) index.refuse("weight_map", "is missing");
  std::set<fs::path> files;
  for (const std::string& tensor : map->keys()) {
    const fs::path name = fs::path(map->get<std::string>(tensor)).lexically_normal();
    if (!stays_inside(name.native())) {
      map->refuse(tensor, "names no file inside the model's folder");
    }
    files.insert(folder / name);
  }
  return files;
}

std::unique_ptr<TensorSource> open_safetensors(const fs::path& folder) {
  return std::make_unique<Safetensors>(folder);
}

}  // namespace weft
