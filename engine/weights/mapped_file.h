// A file mapped read-only, so that only the parts that are used are read.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace weft {

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view text() const { return {static_cast<const char*>(mapping_.get()), size_}; }

 private:
  std::shared_ptr<void> mapping_;
  std::size_t size_ = 0;
};

}  // namespace weft
