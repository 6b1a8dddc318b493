// Holds an answer between the front-end, which never waits, and a client, which may be slow.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "weft/server/frontend/limits.h"
#include "weft/server/frontend/quota.h"
#include "weft/server/frontend/request.h"

namespace weft {

// What is new in an answer. The last one has a usage or an error.
struct Progress {
  std::vector<Delta> deltas{};  // At most one for each choice, in order of index.
  std::optional<Usage> usage{};
  std::optional<RequestError> error{};

  bool is_last() const { return usage || error; }
};

// The memory that it takes.
std::size_t bytes_of(const Delta& delta);
std::size_t bytes_of_token(std::size_t alternatives);

enum class Delivery : std::uint8_t {
  // One Progress, with every choice or with an error.
  kWhole,
  // The first Progress comes, perhaps empty, once the request has passed every check. So an API
  // that sends nothing before it can still refuse the request. Each later one holds what came
  // meanwhile, up to a few hundred kilobytes.
  kStream,
};

// Any thread may call. An answer that outgrows `capacity` is dropped, and ends with an error.
class AnswerBuffer {
 public:
  // `wake` says that take() has something: it is called once at first, and once more after each
  // take() that had nothing. It runs with no lock held, on a thread that serves all requests or
  // inside Frontend::generate, and must not block. It can outlast cancel(), so it should hold its
  // reader weakly.
  AnswerBuffer(Delivery delivery, std::function<void()> wake,
               std::size_t capacity = kMaxBufferedBytes);

  // For the API.
  std::optional<Progress> take();
  // Stops the work, at any stage. Harmless after the end.
  void cancel() { cancel_.request_stop(); }

  // For the front-end. After finish() or fail(), all of these do nothing.
  void accept();
  void add(Delta delta);
  void finish(Delta last, const Usage& usage);
  void fail(RequestError error);
  // The error to end with, if `delta` would not fit.
  std::optional<RequestError> overflow_from(const Delta& delta) const;
  // Throws InvalidField if the echoes could never fit. Those of one prompt come all at once.
  void require_room_for_echo(std::size_t of_one_prompt, std::size_t of_all) const;
  std::stop_token cancelled() const { return cancel_.get_token(); }
  // Keeps the share for as long as the buffer lasts.
  void keep(Quota::Share share) { share_ = std::move(share); }

 private:
  // What one take() returns.
  struct Batch {
    std::map<int, Delta> choices{};
    std::size_t bytes = 0;
  };

  template <typename Change>
  void update(Change change);
  void append(Delta delta);
  bool has_news() const;

  const Delivery delivery_;
  const std::function<void()> wake_;
  const std::size_t capacity_;
  std::stop_source cancel_;
  Quota::Share share_;

  mutable std::mutex mutex_;
  std::deque<Batch> batches_;
  std::size_t bytes_ = 0;
  std::optional<Progress> end_;  // Without deltas.
  bool end_taken_ = false;
  bool reader_waits_ = true;
};

}  // namespace weft
