#include "weft/engine/hub/remote.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <charconv>
#include <optional>
#include <utility>

namespace weft::hub {
namespace {

// The hub allows 100,000 files in a repository, and lists each in about 100 bytes.
constexpr size_t kMaxListingBytes = 64 << 20;

std::string first_header(const Response& response, const char* preferred, const char* other) {
  return response.header(response.headers.contains(preferred) ? preferred : other);
}

}  // namespace

Remote::Remote(std::string model, const Settings& settings)
    : model_(std::move(model)), settings_(settings) {}

Listing Remote::list(const std::string& revision) const {
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, model_, url_escape(revision));
  std::string body;
  const auto collect = [&](const Response&, std::string_view data) {
    body += data;
    if (body.size() > kMaxListingBytes) throw Unreachable(url + " answers without end");
  };
  const Response response =
      send({.url = url, .timeout = settings_.metadata_timeout, .on_body = collect}, settings_);
  if (!response.ok()) explain(response, fmt::format("revision '{}'", revision));

  try {
    const auto json = nlohmann::json::parse(body);
    Listing listing{.commit = json.at("sha").get<std::string>()};
    for (const auto& file : json.at("siblings")) {
      listing.files.insert(file.at("rfilename").get<std::string>());
    }
    return listing;
  } catch (const nlohmann::json::exception&) {
    // Such as the sign-in page of a public network.
    throw Unreachable(url + " did not answer with a list of files");
  }
}

RemoteFile Remote::describe(const std::string& commit, const std::string& name) const {
  RemoteFile file{.name = name,
                  .url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, model_,
                                     url_escape(commit), url_escape(name, "/"))};
  const Response response =
      send({.url = file.url, .timeout = settings_.metadata_timeout}, settings_);
  if (!response.ok() && !response.redirects()) explain(response, name);

  file.etag = first_header(response, "x-linked-etag", "etag");
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  const std::string size = first_header(response, "x-linked-size", "content-length");
  const auto parsed = std::from_chars(size.data(), size.data() + size.size(), file.size);
  if (file.etag.empty() || parsed.ec != std::errc()) {
    throw std::runtime_error(file.url + " has no ETag or no size; check HF_ENDPOINT");
  }
  return file;
}

void Remote::read(const RemoteFile& file, uint64_t offset, const Sink& sink) const {
  std::optional<uint64_t> position;
  const auto pass_on = [&](const Response& response, std::string_view data) {
    if (!position) position = response.status == 206 ? offset : 0;
    sink(*position, data);
    *position += data.size();
  };
  // Each attempt starts at the hub, because the links that it hands out expire.
  const Response response = send({.url = file.url,
                                  .timeout = settings_.download_timeout,
                                  .from_byte = offset,
                                  .on_body = pass_on},
                                 settings_);
  if (!response.ok()) explain(response, file.name);
}

void Remote::explain(const Response& refusal, std::string_view subject) const {
  const std::string code = refusal.header("x-error-code");
  const char* token_hint = settings_.token.empty() ? "set HF_TOKEN to an access token"
                                                   : "check that your HF_TOKEN may read it";
  if (code == "GatedRepo") {
    throw std::runtime_error(fmt::format("{0} is gated\n  accept its terms at {1}/{0} and {2}",
                                         model_, settings_.endpoint, token_hint));
  }
  if (code == "RevisionNotFound" || code == "EntryNotFound") {
    throw std::runtime_error(fmt::format("{} has no {}", model_, subject));
  }
  // The hub answers alike for a model that is private and for one that does not exist.
  if (refusal.status == 401 || refusal.status == 403 || refusal.status == 404) {
    throw std::runtime_error(
        fmt::format("'{}' is neither a folder nor a model that {} offers (HTTP {} for {})\n"
                    "  check the spelling; if the model is private, {}",
                    model_, settings_.endpoint, refusal.status, subject, token_hint));
  }
  throw std::runtime_error(fmt::format("{} answered with HTTP {} for {} of {}", settings_.endpoint,
                                       refusal.status, subject, model_));
}

}  // namespace weft::hub
