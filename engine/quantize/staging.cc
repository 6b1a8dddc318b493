#include "weft/engine/quantize/staging.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <system_error>
#include <tuple>
#include <utility>

#include "weft/engine/quantize/checkpoint_files.h"

namespace weft::quantize {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& path, int cause = errno) {
  throw std::system_error(cause, std::generic_category(), "cannot write " + path.string());
}

bool is_there(const fs::path& path) {
  return fs::exists(fs::symlink_status(path));
}

bool is_mount_point(const fs::path& path) {
  struct statx status{};
  return statx(AT_FDCWD, path.c_str(), 0, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

void sync_folder(const fs::path& folder) {
  OpenFile(folder, O_RDONLY | O_DIRECTORY).sync();
}

// A new folder takes the place of an existing one. This finds what would fail only at the end.
void check_replaceable(const fs::path& folder) {
  if (std::error_code gone; fs::equivalent(folder, ".", gone)) {
    throw std::runtime_error(folder.string() +
                             " is the current folder, and replacing it would leave your shell in a "
                             "deleted one\n  run the command from another folder");
  }
  if (access(folder.c_str(), W_OK | X_OK) != 0) cannot_write(folder);
  if (access(folder.parent_path().c_str(), W_OK | X_OK) != 0) {
    throw std::runtime_error(
        fmt::format("{} cannot be replaced, because {} is not writable\n  name a folder inside it",
                    folder.string(), folder.parent_path().string()));
  }
}

// As far as this user and the file system allow.
void copy_access(const fs::path& from, const fs::path& to) {
  struct stat status{};
  if (stat(from.c_str(), &status) != 0) return;
  std::ignore = chown(to.c_str(), -1, status.st_gid);
  std::ignore = chown(to.c_str(), status.st_uid, -1);
  std::ignore = chmod(to.c_str(), (status.st_mode & ALLPERMS) | S_IRWXU);
}

}  // namespace

OpenFile::OpenFile(const fs::path& path, int flags)
    : path_(path), descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) cannot_write(path_);
}

OpenFile::~OpenFile() {
  close(descriptor_);
}

void OpenFile::reserve(std::uint64_t bytes) {
  // Where the file system cannot, a write finds the lack later.
  if (TEMP_FAILURE_RETRY(fallocate(descriptor_, 0, 0, static_cast<off_t>(bytes))) == 0) return;
  if (errno != EOPNOTSUPP) cannot_write(fmt::format("{} bytes to {}", bytes, path_.string()));
}

void OpenFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (done < 0) cannot_write(path_);
    bytes = bytes.subspan(done);
    offset += done;
  }
}

void OpenFile::sync() {
  // Some file systems cannot sync a folder.
  if (fsync(descriptor_) != 0 && errno != EINVAL) cannot_write(path_);
  // Writes to a removed file succeed, and its name may by now be that of another run's.
  struct stat status{};
  if (fstat(descriptor_, &status) == 0 && status.st_nlink == 0) cannot_write(path_, ENOENT);
}

bool OpenFile::try_lock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat status{};
  return fstat(descriptor_, &status) == 0 && status.st_nlink > 0;
}

Staging::Staging(const fs::path& out, bool overwrite) : overwrite_(overwrite) {
  try {
    out_ = fs::weakly_canonical(fs::absolute(out));
    if (!out_.has_filename()) out_ = out_.parent_path();
    check_place();
    if (is_there(out_)) check_replaceable(out_);
    hidden_ = out_.parent_path() / ("." + out_.filename().string() + ".weft-partial");
    fs::create_directories(hidden_);
  } catch (const fs::filesystem_error& error) {
    cannot_write(out, error.code().value());
  }
  if (!files_.emplace_back(hidden_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).try_lock()) {
    throw std::runtime_error("another `weft quantize` is writing " + out_.string());
  }
  try {
    std::error_code failure;
    clear(failure);
    if (!failure) fs::create_directory(folder(), failure);
    if (failure) cannot_write(hidden_, failure.value());
    check_place();  // clear() may have put a checkpoint back.
    copy_access(out_, folder());
  } catch (...) {
    discard();
    throw;
  }
}

void Staging::protect(const fs::path& model) const {
  const auto holds = [this](const fs::path& path) {
    std::error_code absent;
    return fs::equivalent(out_, path, absent);
  };
  bool endangered = holds(model);
  for (const fs::directory_entry& entry : fs::directory_iterator(model)) {
    std::error_code broken;
    endangered = endangered || holds(fs::canonical(entry, broken).parent_path());
  }
  if (!endangered) return;
  throw std::runtime_error(
      fmt::format("{} holds the model that is to be quantized\n  name another OUT", out_.string()));
}

OpenFile& Staging::create(const fs::path& name) {
  const std::scoped_lock lock(mutex_);
  if (discarded_) cannot_write(out_, ECANCELED);
  if (name.has_parent_path()) mkdir((folder() / name.parent_path()).c_str(), 0777);
  return files_.emplace_back(folder() / name, O_WRONLY | O_CREAT | O_EXCL);
}

void Staging::create(const fs::path& name, std::string_view content) {
  create(name).write(0, std::as_bytes(std::span(content)));
}

void Staging::commit() {
  for (OpenFile& file : files_) file.sync();
  const std::scoped_lock lock(mutex_);
  if (discarded_) cannot_write(out_, ECANCELED);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder())) {
    if (entry.is_directory()) sync_folder(entry);
  }
  sync_folder(folder());
  // Hours may have passed since the first check. A rename never replaces more than an empty folder.
  if (check_place()) {
    replace();
  } else if (std::rename(folder().c_str(), out_.c_str()) != 0) {
    cannot_write(out_);
  }
  committed_ = true;
  sync_folder(out_.parent_path());
}

bool Staging::discard() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(discarded_, true)) {
    std::error_code left_to_the_next_run;
    clear(left_to_the_next_run);
    fs::remove(hidden_, left_to_the_next_run);
  }
  return !committed_;
}

bool Staging::check_place() const {
  if (!is_there(out_)) return false;
  const auto refusal = [this](std::string_view problem) {
    return std::runtime_error(fmt::format("{} {}", out_.string(), problem));
  };
  if (!fs::is_directory(out_)) throw refusal("exists and is not a folder\n  name another OUT");
  if (is_mount_point(out_)) {
    throw refusal("is a mount point, which no folder can replace\n  name a folder inside it");
  }
  if (fs::is_empty(out_)) return false;
  if (!fs::exists(out_ / kConfigFile) ||
      !(fs::exists(out_ / kWeightsFile) || fs::exists(out_ / kIndexFile))) {
    throw refusal("is neither empty nor a checkpoint\n  name another OUT");
  }
  if (!overwrite_) throw refusal("already holds a checkpoint\n  --overwrite replaces it");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(out_)) {
    const fs::path name = entry.path().lexically_relative(out_);
    if (entry.is_symlink()) {
      throw refusal(fmt::format(
          "holds {} as a link, as a snapshot in the hub's cache does\n  name another OUT",
          name.string()));
    }
    if (entry.is_directory() ? name == kTemplatesFolder : is_checkpoint_file(name)) continue;
    throw refusal(
        fmt::format("also holds {}, which --overwrite would delete\n"
                    "  move that away, or name another OUT",
                    name.string()));
  }
  return true;
}

void Staging::replace() {
  if (renameat2(AT_FDCWD, folder().c_str(), AT_FDCWD, out_.c_str(), RENAME_EXCHANGE) == 0) return;
  // NFS cannot exchange. If it ends between these two, clear() puts the old one back.
  if (std::rename(out_.c_str(), (hidden_ / "old").c_str()) != 0 ||
      std::rename(folder().c_str(), out_.c_str()) != 0) {
    cannot_write(out_);
  }
}

void Staging::clear(std::error_code& failure) const {
  const fs::path old = hidden_ / "old";
  // A script may have made an empty OUT since.
  if (fs::exists(old, failure) && fs::exists(folder(), failure) &&
      (!fs::exists(out_, failure) || fs::is_empty(out_, failure))) {
    fs::rename(old, out_, failure);
  }
  if (!failure) fs::remove_all(old, failure);
  if (!failure) fs::remove_all(folder(), failure);
}

}  // namespace weft::quantize
