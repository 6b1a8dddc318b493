#include "mock_hub.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <array>
#include <optional>

namespace weft::test {
namespace {

bool is_large(const std::string& name) {
  return name.ends_with(".safetensors");
}

template <size_t kBytes, typename Hash>
std::string hex_hash(Hash hash, const std::string& data) {
  std::array<unsigned char, kBytes> digest{};
  hash(reinterpret_cast<const unsigned char*>(data.data()), data.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::optional<std::string> after(const std::string& prefix, const std::string& path) {
  return path.starts_with(prefix) ? std::optional(path.substr(prefix.size())) : std::nullopt;
}

}  // namespace

std::string etag_of(const std::string& name, const std::string& content) {
  if (is_large(name)) return hex_hash<SHA256_DIGEST_LENGTH>(SHA256, content);
  return hex_hash<SHA_DIGEST_LENGTH>(SHA1,
                                     fmt::format("blob {}{}{}", content.size(), '\0', content));
}

void MockHub::serve(const MockModel& model) {
  front.between_calls([&] { storage.between_calls([&] { model_ = model; }); });
}

LoopbackServer::Handler MockHub::handler() {
  return [this](const HttpCall& call) {
    HttpReply reply = route(call);
    model_.fault(call, reply);
    return reply;
  };
}

HttpReply MockHub::route(const HttpCall& call) const {
  if (const auto revision = after("/api/models/org/model/revision/", call.path)) {
    if (revision != "main" && revision != "refs%2Fpr%2F1" && revision != model_.commit) {
      return {.status = 404, .headers = {"X-Error-Code: RevisionNotFound"}};
    }
    std::vector<std::string> files;
    files.reserve(model_.files.size());
    for (const auto& file : model_.files) files.push_back(R"({"rfilename":")" + file.first + "\"}");
    return {.body = fmt::format(R"({{"sha":"{}","siblings":[{}]}})", model_.commit,
                                fmt::join(files, ","))};
  }
  if (const auto name = after("/org/model/resolve/" + model_.commit + "/", call.path)) {
    const std::string& file = model_.files.at(*name);
    HttpReply reply{
        .status = 302,
        .headers = {"Location: " + (is_large(*name) ? storage.url() : "") + "/files/" + *name,
                    "X-Linked-Etag: \"" + etag_of(*name, file) + "\""},
        .body = "Redirecting"};
    if (is_large(*name)) reply.headers.push_back(fmt::format("X-Linked-Size: {}", file.size()));
    return reply;
  }
  if (const auto name = after("/files/", call.path)) return content(*name, call);
  return {.status = 401, .headers = {"X-Error-Code: RepoNotFound"}};
}

HttpReply MockHub::content(const std::string& name, const HttpCall& call) const {
  const std::string& file = model_.files.at(name);
  if (call.from_byte == 0 || !model_.ranges)
    return {.headers = {"ETag: W/\"other\""}, .body = file};
  return {.status = 206, .body = file.substr(call.from_byte)};
}

}  // namespace weft::test
