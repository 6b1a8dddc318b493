#include "weft/engine/hub/cache.h"

#include <fmt/core.h>
#include <unistd.h>

#include <fstream>
#include <stdexcept>

#include "weft/engine/weights/weight_file.h"

namespace weft::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string_view model) {
  std::string name = "models--";
  for (const char c : model) name += c == '/' ? "--" : std::string(1, c);
  return name;
}

// With a slash, an ETag could make a blob a folder. A link made through the link to that folder
// would then lie at another depth than its target assumes, and point out of the cache.
fs::path directly_inside(const fs::path& folder, std::string_view name) {
  if (name.find('/') == std::string_view::npos) return inside(folder, name);
  throw std::runtime_error(fmt::format("refusing the name '{}', which would not lie directly in {}",
                                       name, folder.string()));
}

// Others see the old file or the new one, and never a part of it.
template <typename Create>
void replace(const fs::path& file, Create create) {
  fs::create_directories(file.parent_path());
  const fs::path draft = fmt::format("{}.{}.tmp", file.string(), gettid());
  fs::remove(draft);
  create(draft);
  fs::rename(draft, file);
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

fs::path inside(const fs::path& folder, std::string_view name) {
  if (!stays_inside(name)) {
    throw std::runtime_error(
        fmt::format("refusing the name '{}', which would leave {}", name, folder.string()));
  }
  return folder / name;
}

Cache::Cache(const fs::path& root, std::string_view model)
    : folder_(fs::absolute(root) / folder_name(model)),
      locks_(fs::absolute(root) / ".locks" / folder_name(model)) {}

fs::path Cache::snapshot(std::string_view commit) const {
  return directly_inside(folder_ / "snapshots", commit);
}

fs::path Cache::blob(std::string_view etag) const {
  return directly_inside(folder_ / "blobs", etag);
}

fs::path Cache::lock(std::string_view etag) const {
  return directly_inside(locks_, etag) += ".lock";
}

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  std::string commit = revision;
  if (!is_commit(commit)) std::ifstream(inside(folder_ / "refs", revision)) >> commit;
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void Cache::record(const std::string& revision, const std::string& commit) const {
  // A cache that is up to date may be read-only.
  if (commit_of(revision) == commit) return;
  replace(inside(folder_ / "refs", revision), [&](const fs::path& draft) {
    if (!(std::ofstream(draft) << commit << std::flush)) {
      throw fs::filesystem_error("cannot write", draft, {errno, std::generic_category()});
    }
  });
}

void Cache::link(std::string_view commit, std::string_view name, std::string_view etag) const {
  const fs::path file = inside(snapshot(commit), name);
  // Relative, so that the cache can be moved or mounted elsewhere.
  const fs::path target = blob(etag).lexically_relative(file.parent_path());
  replace(file, [&](const fs::path& draft) { fs::create_symlink(target, draft); });
}

}  // namespace weft::hub
