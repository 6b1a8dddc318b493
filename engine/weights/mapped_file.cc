#include "weft/engine/weights/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace weft {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto fail = [&](std::error_code cause) {
    throw std::system_error(cause, "cannot read " + path.string());
  };
  // Also refuses folders, and pipes, whose open() would block.
  std::error_code error;
  size_ = std::filesystem::file_size(path, error);
  if (error) fail(error);
  if (size_ == 0) return;

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail({errno, std::generic_category()});
  void* data = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  error.assign(errno, std::generic_category());
  close(descriptor);
  if (data == MAP_FAILED) fail(error);
  mapping_.reset(data, [size = size_](void* mapped) { munmap(mapped, size); });
}

}  // namespace weft
