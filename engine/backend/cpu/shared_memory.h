// Memory that the ranks on one host share.
#pragma once

#include <cstddef>
#include <string>

namespace weft::cpu {

// An anonymous file that other processes of the same user open through /proc while this object
// lives. Unlike a file in /dev/shm it cannot be left behind, and it ignores that mount's size,
// which is 64 MB in a default container.
class SharedFile {
 public:
  SharedFile();
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  std::string address() const;

 private:
  int descriptor_;
};

// The first `bytes` of a SharedFile, which start as zeros.
class SharedMapping {
 public:
  SharedMapping(const std::string& address, std::size_t bytes);
  SharedMapping(const SharedMapping&) = delete;
  SharedMapping& operator=(const SharedMapping&) = delete;
  ~SharedMapping();

  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void* data_ = nullptr;
  std::size_t bytes_;
};

}  // namespace weft::cpu
