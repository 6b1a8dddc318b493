#include "weft/client/load/http_pool.h"

#include <curl/curl.h>
#include <fmt/core.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <span>
#include <stdexcept>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "weft/client/address.h"

namespace weft::load {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kEventsPerWait = 256;
// The standard streams, the loop's own, and the resolver's.
constexpr rlim_t kOtherFiles = 32;

void allow_connections(int count) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  if (count + kOtherFiles <= files.rlim_max) return;
  throw std::runtime_error(
      fmt::format("{} connections at once exceed this process's limit of {} open files\n"
                  "  lower --max-concurrency, or raise `ulimit -Hn`",
                  count, files.rlim_max));
}

// libcurl does not copy `pem`.
void set_pem(CURL* curl, CURLoption option, const std::string& pem) {
  curl_blob blob{const_cast<char*>(pem.data()), pem.size(), CURL_BLOB_NOCOPY};
  if (!pem.empty()) curl_easy_setopt(curl, option, &blob);
}

void set_tls(CURL* curl, const ClientTls& tls) {
  curl_easy_setopt(curl, CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
  // With the system's folder of authorities, libcurl would trust those beside the given ones, and
  // would parse the system's bundle anew for each connection.
  curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  if (!tls.ca_certs.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, nullptr);
  set_pem(curl, CURLOPT_CAINFO_BLOB, tls.ca_certs);
  set_pem(curl, CURLOPT_SSLCERT_BLOB, tls.certificate);
  set_pem(curl, CURLOPT_SSLKEY_BLOB, tls.key);
}

class Transfer {
 public:
  Transfer(HttpRequest request, curl_slist* headers, double timeout_s, const ClientTls& tls)
      : request_(std::move(request)) {
    CURL* const curl = handle();
    if (curl == nullptr) throw std::bad_alloc();
    curl_easy_setopt(curl, CURLOPT_URL, request_.url.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(std::ceil(timeout_s * 1e3)));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail_);
    set_tls(curl, tls);
    if (is_local_address(host_of_url(request_.url))) curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (!request_.body.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request_.body.c_str());
  }

  CURL* handle() const { return curl_.get(); }

  void end(CURLcode result) {
    // libcurl's longer message has times and sizes, which would set equal failures apart. But only
    // that one says what is wrong with a handshake.
    const bool is_of_tls = std::string_view(detail_).find("SSL") != std::string_view::npos;
    if (error_.empty() && result != CURLE_OK)
      error_ = is_of_tls ? detail_ : curl_easy_strerror(result);
    request_.on_end(status(), error_);
  }

 private:
  long status() const {
    long code = 0;
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  // Exceptions must not pass through libcurl.
  static size_t on_bytes(char* data, size_t size, size_t count, void* opaque) {
    auto& self = *static_cast<Transfer*>(opaque);
    try {
      self.request_.on_bytes(self.status(), {data, size * count});
      return size * count;
    } catch (const std::exception& error) {
      self.error_ = error.what();
      return 0;
    }
  }

  HttpRequest request_;
  std::string error_;
  char detail_[CURL_ERROR_SIZE] = {};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

// The sockets that libcurl waits for.
class Sockets {
 public:
  Sockets() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (epoll_ < 0) throw std::system_error(errno, std::generic_category(), "epoll_create1");
  }
  Sockets(const Sockets&) = delete;
  Sockets& operator=(const Sockets&) = delete;
  ~Sockets() { close(epoll_); }

  static int watch(CURL* /*curl*/, curl_socket_t socket, int wanted, void* opaque, void* /*own*/) {
    const int epoll = static_cast<Sockets*>(opaque)->epoll_;
    epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
    if (wanted == CURL_POLL_REMOVE) return 0;
    epoll_event event{};
    event.data.fd = socket;
    if ((wanted & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
    if ((wanted & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
    return epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
  }

  std::span<const epoll_event> wait(long timeout_ms) {
    const int count = epoll_wait(epoll_, ready_, kEventsPerWait, static_cast<int>(timeout_ms));
    return {ready_, static_cast<size_t>(std::max(count, 0))};
  }

 private:
  int epoll_;
  epoll_event ready_[kEventsPerWait] = {};
};

void check(CURLMcode code) {
  if (code != CURLM_OK)
    throw std::runtime_error(fmt::format("libcurl: {}", curl_multi_strerror(code)));
}

}  // namespace

class HttpPool::Loop {
 public:
  explicit Loop(const HttpPoolOptions& options) : timeout_s_(options.timeout_s), tls_(options.tls) {
    if (!multi_) throw std::bad_alloc();
    // Without the second, libcurl would wait for leave to send a large body.
    for (const char* header : {"Content-Type: application/json", "Expect:"}) add_header(header);
    for (const std::string& header : options.headers) add_header(header.c_str());
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &Sockets::watch);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, &sockets_);
  }

  ~Loop() {
    for (const auto& [curl, transfer] : transfers_) curl_multi_remove_handle(multi_.get(), curl);
  }

  void send(HttpRequest request) {
    auto transfer =
        std::make_unique<Transfer>(std::move(request), headers_.get(), timeout_s_, tls_);
    CURL* const curl = transfer->handle();
    transfers_.emplace(curl, std::move(transfer));
    check(curl_multi_add_handle(multi_.get(), curl));
  }

  int wait(Clock::time_point until) {
    long timer_ms = -1;
    check(curl_multi_timeout(multi_.get(), &timer_ms));
    const long left_ms =
        std::max(0L, std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count());
    int count = 0;
    for (const epoll_event& event :
         sockets_.wait(timer_ms < 0 ? left_ms : std::min(left_ms, timer_ms))) {
      check(curl_multi_socket_action(multi_.get(), event.data.fd, 0, &count));
    }
    check(curl_multi_socket_action(multi_.get(), CURL_SOCKET_TIMEOUT, 0, &count));

    int ended = 0;
    for (; const CURLMsg* message = curl_multi_info_read(multi_.get(), &count); ++ended) {
      const CURLcode result = message->data.result;
      const auto transfer = transfers_.extract(message->easy_handle);
      curl_multi_remove_handle(multi_.get(), transfer.key());
      transfer.mapped()->end(result);
    }
    return ended;
  }

 private:
  void add_header(const char* header) {
    headers_.reset(curl_slist_append(headers_.release(), header));
    if (!headers_) throw std::bad_alloc();
  }

  double timeout_s_;
  ClientTls tls_;
  Sockets sockets_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::unordered_map<CURL*, std::unique_ptr<Transfer>> transfers_;
};

std::string host_of_url(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  char* host = nullptr;
  if (!(url.starts_with("http://") || url.starts_with("https://")) ||
      curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parsed.get(), CURLUPART_HOST, &host, 0) != CURLUE_OK) {
    throw std::invalid_argument(url + " is not a URL that begins with http:// or https://");
  }
  const std::unique_ptr<char, void (*)(void*)> owner(host, curl_free);
  return host;
}

HttpPool::HttpPool(const HttpPoolOptions& options) {
  [[maybe_unused]] static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  allow_connections(options.connections);
  loop_ = std::make_unique<Loop>(options);
}

HttpPool::~HttpPool() = default;

void HttpPool::send(HttpRequest request) {
  loop_->send(std::move(request));
}

int HttpPool::wait(Clock::time_point until) {
  return loop_->wait(until);
}

}  // namespace weft::load
