// A checkpoint that is written in a hidden folder beside its place, and takes that place at once or
// not at all.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <mutex>
#include <span>
#include <string>

namespace weft::quantize {

class OpenFile {
 public:
  // `flags` are those of open().
  OpenFile(const std::filesystem::path& path, int flags);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  // Takes the disk space now, so that a lack of it shows before the long work.
  void reserve(std::uint64_t bytes);
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void sync();
  // False if another process holds the lock, or has removed the file. A lock ends with its process.
  bool try_lock() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

class Staging {
 public:
  // Throws unless `out` is absent, an empty folder or, with `overwrite`, a folder that holds a
  // checkpoint and nothing else. Clears away what a killed run left.
  Staging(const std::filesystem::path& out, bool overwrite);
  ~Staging() { discard(); }

  // Throws if taking the place would remove the model's files.
  void protect(const std::filesystem::path& model) const;

  std::filesystem::path folder() const { return hidden_ / "new"; }
  OpenFile& create(const std::filesystem::path& name);
  void create(const std::filesystem::path& name, std::string_view content);
  // Syncs all that was created, and moves the folder to its place.
  void commit();
  // Removes what is unfinished; no file can be created after it. Returns whether it came before
  // commit(). Any thread may call it.
  bool discard();

 private:
  // Whether there is a checkpoint to replace.
  bool check_place() const;
  void replace();
  void clear(std::error_code& failure) const;

  std::filesystem::path out_;
  bool overwrite_;
  std::filesystem::path hidden_;
  std::mutex mutex_;
  std::deque<OpenFile> files_;  // The first is the hidden folder, for its lock.
  bool committed_ = false;
  bool discarded_ = false;
};

}  // namespace weft::quantize
