// One model's part of the cache, laid out as huggingface_hub does, so the two share downloads:
//
//   models--ORG--NAME/refs/REVISION          holds a commit
//   models--ORG--NAME/snapshots/COMMIT/FILE  links to a blob
//   models--ORG--NAME/blobs/ETAG
//   .locks/models--ORG--NAME/ETAG.lock
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace weft::hub {

bool is_commit(std::string_view text);

// `folder / name`, for a name that others chose. Throws if it would leave the folder.
std::filesystem::path inside(const std::filesystem::path& folder, std::string_view name);

class Cache {
 public:
  Cache(const std::filesystem::path& root, std::string_view model);

  std::filesystem::path snapshot(std::string_view commit) const;
  std::filesystem::path blob(std::string_view etag) const;
  std::filesystem::path lock(std::string_view etag) const;

  // The commit that `revision` is, or last stood for.
  std::optional<std::string> commit_of(const std::string& revision) const;

  void record(const std::string& revision, const std::string& commit) const;
  void link(std::string_view commit, std::string_view name, std::string_view etag) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace weft::hub
