#include "weft/engine/hub/hub.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>
#include <optional>
#include <ostream>
#include <set>
#include <stdexcept>
#include <string_view>

#include "weft/engine/hub/cache.h"
#include "weft/engine/hub/download.h"
#include "weft/engine/hub/remote.h"
#include "weft/engine/hub/settings.h"
#include "weft/engine/weights/weight_file.h"

namespace weft {
namespace hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

// Fetched if the model has it.
bool is_companion(std::string_view name) {
  return name == "generation_config.json" || name == "tokenizer.json" ||
         name == "tokenizer_config.json" || name == "special_tokens_map.json" ||
         name == "chat_template.jinja" || name == "chat_template.json" ||
         name == "quantize_config.json" || name == "quant_config.json" ||
         name == "hf_quant_config.json" ||
         (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja"));
}

// NAME or ORG/NAME, by the hub's rules. "--" would be taken for a slash in the cache.
bool is_hub_name(std::string_view name) {
  return stays_inside(name) && std::ranges::count(name, '/') <= 1 && !name.starts_with('.') &&
         name.find("--") == std::string_view::npos && name.find('~') == std::string_view::npos &&
         url_escape(name, "/") == name;
}

// Only what the index names: some models also ship a second copy of their weights.
std::set<std::string> shards_in(const fs::path& index) {
  std::set<std::string> shards;
  try {
    const auto json = nlohmann::json::parse(std::ifstream(index));
    for (const auto& shard : json.at("weight_map")) shards.insert(shard.get<std::string>());
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(fmt::format("{} is damaged: {}", index.string(), error.what()));
  }
  for (const std::string& shard : shards) {
    if (!stays_inside(shard) || !shard.ends_with(".safetensors")) {
      throw std::runtime_error(fmt::format(
          "{} names '{}', which is not a safetensors file of the model", index.string(), shard));
    }
  }
  return shards;
}

// The revision's snapshot, if it has all that a model cannot do without.
std::optional<fs::path> find_cached(const ModelSource& source, const Cache& cache) {
  const std::optional<std::string> commit = cache.commit_of(source.revision);
  if (!commit) return std::nullopt;
  const fs::path folder = cache.snapshot(*commit);
  const auto has = [&](const std::string& name) { return fs::exists(folder / name); };
  const auto has_weights = [&] {
    if (has(kWeights)) return true;
    if (has(kIndex)) return std::ranges::all_of(shards_in(folder / kIndex), has);
    return has(autogptq_weight_file(folder).value_or(kWeights));
  };
  const bool complete = has(kConfig) && (!source.weights || has_weights());
  return complete ? std::optional(folder) : std::nullopt;
}

fs::path fetch(const ModelSource& source, const Remote& remote, const Listing& listing,
               const Cache& cache, const Settings& settings) {
  const auto require = [&](bool present, std::string_view what) {
    if (present) return;
    throw std::runtime_error(fmt::format(
        "{} has no {}\n  Weft reads checkpoints in the format of transformers, with safetensors "
        "weights",
        source.name, what));
  };
  const auto get = [&](const std::string& name) {
    download(remote, cache, listing.commit, name, settings);
  };
  if (is_commit(source.revision) && listing.commit != source.revision) {
    throw std::runtime_error(
        fmt::format("{} answered for the commit {} of {} with another one\n  check HF_ENDPOINT",
                    settings.endpoint, source.revision, source.name));
  }
  const auto& files = listing.files;
  require(files.contains(kConfig), kConfig);
  const bool usual_names = files.contains(kWeights) || files.contains(kIndex);
  require(!source.weights || usual_names || files.contains("quantize_config.json"), kWeights);

  fs::path folder = cache.snapshot(listing.commit);
  // The config comes after its companions, so that find_cached takes no snapshot that lacks one.
  for (const std::string& name : files) {
    if (is_companion(name)) get(name);
  }
  get(kConfig);
  if (source.weights && !usual_names) {
    const std::string name = autogptq_weight_file(folder).value_or(kWeights);
    require(files.contains(name) && stays_inside(name), name);
    get(name);
  } else if (source.weights && files.contains(kWeights)) {
    get(kWeights);
  } else if (source.weights) {
    get(kIndex);
    const std::set<std::string> shards = shards_in(folder / kIndex);
    for (const std::string& shard : shards) require(files.contains(shard), shard);
    for (const std::string& shard : shards) get(shard);
  }
  // Last, so that an update that breaks off leaves the revision at its complete snapshot.
  cache.record(source.revision, listing.commit);
  return folder;
}

fs::path locate_by_name(const ModelSource& source, const Settings& settings) {
  const Cache cache(settings.cache, source.name);
  if (settings.offline) {
    if (auto folder = find_cached(source, cache)) return *folder;
    throw std::runtime_error(
        fmt::format("'{}' is not a folder, and the cache in {} has no complete copy of it\n"
                    "  unset HF_HUB_OFFLINE to download it",
                    source.name, settings.cache.string()));
  }

  const Remote remote(source.name, settings);
  Listing listing;
  try {
    listing = remote.list(source.revision);
  } catch (const std::runtime_error& error) {
    // A refusal counts too: a private model stays usable where its token is not set.
    const std::optional<fs::path> folder = find_cached(source, cache);
    if (!folder) throw;
    *settings.log << fmt::format("using the cached copy of {}: {}\n", source.name, error.what());
    return *folder;
  }
  return fetch(source, remote, listing, cache, settings);
}

}  // namespace

fs::path locate(const ModelSource& source, const Settings& settings) {
  std::error_code failure;
  const fs::file_status status = fs::status(source.name, failure);
  if (fs::is_directory(status)) return source.name;
  if (fs::exists(status)) {
    throw std::invalid_argument(fmt::format(
        "'{}' is a file; name the folder that holds the model's config.json", source.name));
  }
  if (!is_hub_name(source.name)) {
    throw std::invalid_argument(
        fmt::format("cannot open the folder '{}': {}\n  name a folder, or a Hugging Face model as "
                    "ORG/NAME",
                    source.name, failure.message()));
  }
  if (!stays_inside(source.revision)) {
    throw std::invalid_argument(
        fmt::format("the revision '{}' is not a branch, tag or commit", source.revision));
  }

  try {
    return locate_by_name(source, settings);
  } catch (const Unreachable& error) {
    throw std::runtime_error(
        fmt::format("'{}' is not a folder, and downloading it failed: {}\n"
                    "  check the network and try again; the download will resume",
                    source.name, error.what()));
  } catch (const fs::filesystem_error& error) {
    throw std::runtime_error(fmt::format(
        "cannot use {} in the cache: {}\n  set HF_HOME to a folder that you can write to",
        error.path1().string(), error.code().message()));
  }
}

}  // namespace hub

std::filesystem::path locate_model(const ModelSource& source) {
  return hub::locate(source, hub::settings_from_environment());
}

}  // namespace weft
