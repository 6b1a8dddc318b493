#include "weft/engine/backend/cpu/shared_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace weft::cpu {
namespace {

// The path alone would lead to some other file once its owner has closed the descriptor.
std::string address_of(const std::string& path, int descriptor) {
  struct stat file{};
  fstat(descriptor, &file);
  return fmt::format("{} {}:{}", path, file.st_dev, file.st_ino);
}

int open_address(const std::string& address) {
  const std::string path = address.substr(0, address.find(' '));
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  const int error = descriptor < 0 ? errno : ESTALE;
  if (descriptor >= 0) {
    if (address_of(path, descriptor) == address) return descriptor;
    close(descriptor);
  }
  throw std::system_error(error, std::generic_category(),
                          fmt::format("CPU ranks must share a host, a user and a PID namespace: "
                                      "cannot open another rank's shared memory {}",
                                      path));
}

}  // namespace

SharedFile::SharedFile() : descriptor_(memfd_create("weft-collectives", MFD_CLOEXEC)) {
  if (descriptor_ < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot create shared memory");
  }
}

SharedFile::~SharedFile() {
  close(descriptor_);
}

std::string SharedFile::address() const {
  return address_of(fmt::format("/proc/{}/fd/{}", getpid(), descriptor_), descriptor_);
}

SharedMapping::SharedMapping(const std::string& address, std::size_t bytes) : bytes_(bytes) {
  const int descriptor = open_address(address);
  // Reserving the pages now turns a lack of memory into this error, not into SIGBUS later.
  int error = posix_fallocate(descriptor, 0, static_cast<off_t>(bytes));
  if (error == 0) data_ = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (error == 0 && data_ == MAP_FAILED) error = errno;
  close(descriptor);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(),
                            fmt::format("cannot get {} KiB of shared memory", bytes >> 10));
  }
}

SharedMapping::~SharedMapping() {
  munmap(data_, bytes_);
}

}  // namespace weft::cpu
