#include "weft/engine/hub/download.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <memory>
#include <ostream>
#include <thread>
#include <vector>

#include "weft/engine/hub/progress.h"

namespace weft::hub {
namespace {

namespace fs = std::filesystem;

// In a row, without getting any further.
constexpr int kMaxAttempts = 5;

// Open for appending. Throws fs::filesystem_error.
class File {
 public:
  explicit File(const fs::path& path) : path_(path) {
    fs::create_directories(path.parent_path());
    descriptor_ = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail("cannot open");
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  uint64_t size() const { return lseek(descriptor_, 0, SEEK_END); }

  void append(std::string_view data) const {
    while (!data.empty()) {
      const ssize_t written = write(descriptor_, data.data(), data.size());
      if (written < 0) fail("cannot write");
      data.remove_prefix(written);
    }
  }

  void clear() const {
    if (ftruncate(descriptor_, 0) != 0) fail("cannot truncate");
  }

  void sync() const {
    if (fsync(descriptor_) != 0) fail("cannot write");
  }

  // The kind of lock that huggingface_hub takes. It ends with this object, or with the process.
  bool try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }
  void lock() const {
    while (flock(descriptor_, LOCK_EX) != 0) {
      if (errno != EINTR) fail("cannot lock");
    }
  }

 private:
  [[noreturn]] void fail(const char* action) const {
    throw fs::filesystem_error(action, path_, {errno, std::generic_category()});
  }

  fs::path path_;
  int descriptor_;
};

std::string hex_digest(const EVP_MD* algorithm, std::string_view prefix, const fs::path& path) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  if (!context || EVP_DigestInit(context.get(), algorithm) != 1) {
    throw std::runtime_error("OpenSSL cannot hash " + path.string());
  }
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  std::ifstream stream(path, std::ios::binary);
  std::vector<char> block(1 << 20);
  while (stream.read(block.data(), std::ssize(block)).gcount() > 0) {
    EVP_DigestUpdate(context.get(), block.data(), stream.gcount());
  }
  std::vector<unsigned char> digest(EVP_MD_size(algorithm));
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

// A mirror may have ETags that are no hashes, and then only the size is checked.
bool has_expected_hash(const fs::path& path, const RemoteFile& file) {
  if (file.etag.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  if (file.etag.size() == 64) return hex_digest(EVP_sha256(), "", path) == file.etag;
  if (file.etag.size() != 40) return true;
  return hex_digest(EVP_sha1(), fmt::format("blob {}", file.size) + '\0', path) == file.etag;
}

// Repeats `attempt` while the hub is unreachable. A rise in `reached()` starts the count anew.
template <typename Attempt, typename Reached>
auto with_retries(const Settings& settings, Attempt attempt, Reached reached) {
  uint64_t furthest = reached();
  for (int failures = 1;; ++failures) {
    try {
      return attempt();
    } catch (const Unreachable&) {
      if (reached() > furthest) {
        furthest = reached();
        failures = 1;
      }
      if (failures == kMaxAttempts) throw;
      std::this_thread::sleep_for(settings.retry_delay * (1 << (failures - 1)));
    }
  }
}

// Appends what `path` lacks of the file.
void complete(const fs::path& path, const Remote& remote, const RemoteFile& file,
              const Settings& settings) {
  const File part(path);
  if (part.size() > file.size) part.clear();
  if (const uint64_t room = fs::space(path).available; room < file.size - part.size()) {
    throw std::runtime_error(
        fmt::format("{} needs {}, but {} has {} free\n  free some space, or set HF_HOME to a "
                    "folder on another disk",
                    file.name, format_size(file.size - part.size()), settings.cache.string(),
                    format_size(room)));
  }

  Progress progress(file.name, part.size(), file.size, settings);
  const auto store = [&](uint64_t offset, std::string_view data) {
    if (offset + data.size() > file.size) {
      throw std::runtime_error(file.url + " is longer than the hub announced");
    }
    if (offset == 0) part.clear();
    part.append(data);
    progress.update(offset + data.size());
  };
  const auto attempt = [&] {
    if (part.size() < file.size) remote.read(file, part.size(), store);
    if (part.size() < file.size) throw Unreachable(file.url + " ended early");
  };
  with_retries(settings, attempt, [&] { return part.size(); });
  part.sync();
}

void download_blob(const Remote& remote, const RemoteFile& file, const fs::path& blob,
                   const Settings& settings) {
  const fs::path part = blob.string() + ".incomplete";
  // The bytes of an earlier run may be the damaged ones, so a fresh download gets a chance.
  for (int chances = fs::exists(part) ? 2 : 1; chances > 0; --chances) {
    complete(part, remote, file, settings);
    if (has_expected_hash(part, file)) return fs::rename(part, blob);
    fs::remove(part);
  }
  throw std::runtime_error(fmt::format(
      "{} arrived damaged: its hash is not {}\n  try again, and check any proxy or mirror in use",
      file.name, file.etag));
}

}  // namespace

void download(const Remote& remote, const Cache& cache, const std::string& commit,
              const std::string& name, const Settings& settings) {
  if (fs::exists(inside(cache.snapshot(commit), name))) return;
  const RemoteFile file =
      with_retries(settings, [&] { return remote.describe(commit, name); }, [] { return 0U; });

  const File lock(cache.lock(file.etag));
  if (!lock.try_lock()) {
    *settings.log << fmt::format("waiting for another process that is downloading {}\n", name);
    lock.lock();
  }
  const fs::path blob = cache.blob(file.etag);
  if (!fs::exists(blob)) download_blob(remote, file, blob, settings);
  cache.link(commit, name, file.etag);
}

}  // namespace weft::hub
