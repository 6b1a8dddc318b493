#include "weft/engine/hub/http.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <exception>
#include <memory>
#include <new>

namespace weft::hub {
namespace {

constexpr int kMaxRedirects = 10;
// However long a server may take to answer, a machine without a network should find out soon.
constexpr long kConnectTimeoutSeconds = 10;

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) {
    throw std::runtime_error(fmt::format("'{}' is not a URL; check HF_ENDPOINT", url));
  }
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return std::string(text != nullptr ? text : "");
  };
  return part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST) + ":" + part(CURLUPART_PORT);
}

// One request to one URL.
class Exchange {
 public:
  Exchange(const Request& request, Response& response) : request_(request), response_(response) {
    if (!curl_) throw std::bad_alloc();
  }

  // Returns the URL that the response redirects to, if any.
  std::string perform(const std::string& url, const Settings& settings) {
    const std::string origin = origin_of(url);
    configure(url, settings);
    if (!settings.token.empty() && origin == origin_of(settings.endpoint)) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
    }

    const CURLcode result = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (result != CURLE_OK) {
      throw Unreachable(fmt::format("cannot reach {}: {}", origin,
                                    error_[0] != '\0' ? error_ : curl_easy_strerror(result)));
    }
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    if (response_.status >= 500 || response_.status == 429) {
      throw Unreachable(fmt::format("{} answered with HTTP {}", origin, response_.status));
    }
    char* target = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &target);
    return target != nullptr ? target : "";
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    if (const CURLcode code = curl_easy_setopt(curl_.get(), option, value); code != CURLE_OK) {
      throw std::runtime_error(fmt::format("libcurl refuses option {}: {}",
                                           static_cast<int>(option), curl_easy_strerror(code)));
    }
  }

  void configure(const std::string& url, const Settings& settings) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "weft");
    set(CURLOPT_NOBODY, request_.on_body ? 0L : 1L);
    // Sizes and ranges must be those of the file itself.
    set(CURLOPT_ACCEPT_ENCODING, "identity");
    // CURLOPT_RESUME_FROM would fail where a server answers with the whole file.
    if (request_.from_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request_.from_byte).c_str());
    if (!settings.ca_bundle.empty()) set(CURLOPT_CAINFO, settings.ca_bundle.c_str());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request_.timeout.count()));
    set(CURLOPT_ERRORBUFFER, error_);
    set(CURLOPT_HEADERFUNCTION, &forward<&Exchange::on_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &forward<&Exchange::on_body>);
    set(CURLOPT_WRITEDATA, this);
  }

  // Exceptions must not pass through libcurl.
  template <void (Exchange::*kHandler)(std::string_view)>
  static size_t forward(char* data, size_t size, size_t count, void* opaque) {
    auto* self = static_cast<Exchange*>(opaque);
    try {
      (self->*kHandler)({data, size * count});
      return size * count;
    } catch (...) {
      self->failure_ = std::current_exception();
      return 0;
    }
  }

  void on_header(std::string_view line) {
    const size_t colon = line.find(':');
    const size_t start = line.find_first_not_of(" \t\r\n", colon + 1);
    if (colon == std::string_view::npos || start == std::string_view::npos) return;
    std::string name(line.substr(0, colon));
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    response_.headers[name] = line.substr(start, line.find_last_not_of(" \t\r\n") + 1 - start);
  }

  void on_body(std::string_view data) {
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &response_.status);
    if (response_.ok()) request_.on_body(response_, data);
  }

  const Request& request_;
  Response& response_;
  std::exception_ptr failure_;
  char error_[CURL_ERROR_SIZE] = {};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Response send(const Request& request, const Settings& settings) {
  [[maybe_unused]] static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  Response response;
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    std::erase_if(response.headers, [](const auto& item) { return !item.first.starts_with("x-"); });
    url = Exchange(request, response).perform(url, settings);
    const bool described = !request.on_body && response.headers.contains("x-linked-size");
    if (url.empty() || described) return response;
  }
  throw std::runtime_error(request.url + " redirects without end");
}

std::string url_escape(std::string_view text, std::string_view keep) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) || c == '-' || c == '.' ||
                       c == '_' || c == '~' || keep.find(c) != std::string_view::npos;
    result += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return result;
}

}  // namespace weft::hub
