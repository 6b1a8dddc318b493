#include <algorithm>
#include <cstdint>
#include <vector>

#include "targets.h"
#include "weft/engine/weights/tensor_source.h"
#include "weft/tests/support/safetensors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

std::string with_data(const std::string& header) {
  return test::safetensors(header, std::vector<float>(12));
}

std::string file_of(const std::string& tensor) {
  return with_data("{\"" + tensor + R"(":{"dtype":"F32","shape":[12],"data_offsets":[0,48]}})");
}

struct Folders : test::TempFolder {
  Folders() {
    write("sharded/a.safetensors", file_of("m.a"));
    write("sharded/more/b.safetensors", file_of("m.b"));
    write("a.safetensors", file_of("outside"));
  }
};

// A config that agrees with the header is the one that lets it get furthest.
void read_tensor(TensorSource& source, const std::string& name, const StoredTensor& stored) {
  const auto size = [&](std::size_t axis) {
    return axis < stored.shape.size() ? std::clamp<std::int64_t>(stored.shape[axis], 1, 1 << 24)
                                      : 1;
  };
  const int rows = static_cast<int>(size(0));
  const int cols = static_cast<int>(size(1));
  using enum TensorSpec::Kind;
  const TensorView view =
      source.open({name, rows, cols, stored.shape.size() == 1 ? kBias : kMatrix});
  demand(view.stored.bytes() == stored.data.size(), "a tensor lies within its bytes");
  std::vector<float> values(std::size_t{1} * rows * cols);
  view.read({0, rows}, {0, cols}, Matrix::dense(values.data(), DType::kF32, rows, cols));
}

std::string open_with(const fs::path& file, std::string_view content) {
  static const Folders folders;
  // Replacing a file's content makes some file systems write it out at once.
  fs::remove(folders.path() / file);
  const fs::path folder = folders.write(file, content).parent_path();
  return outcome_of<std::runtime_error>([&] {
    const auto source = open_safetensors(folder);
    demand(folder.filename() != "sharded" || !source->has("outside"),
           "an index names no file outside its folder");
    for (const auto& [name, stored] : source->tensors_of("m")) {
      read_tensor(*source, "m." + name, stored);
    }
  });
}

}  // namespace

std::string safetensors(std::string_view input) {
  std::string outcomes = open_with("single/model.safetensors", input);
  outcomes += open_with("single/model.safetensors", with_data(std::string(input)));
  return outcomes += open_with("sharded/model.safetensors.index.json", input);
}

}  // namespace weft::fuzz
