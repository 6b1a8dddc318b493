#include "weft/server/frontend/grammar_cache.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace weft {
namespace {

int quarter_of_the_cores(unsigned least) {
  return static_cast<int>(std::clamp(std::thread::hardware_concurrency() / 4, least, 8U));
}

RequestError overloaded() {
  return {RequestError::Kind::kOverloaded,
          "the server is overloaded: too many grammars wait to be compiled; try again later"};
}

}  // namespace

GrammarCache::GrammarCache(GrammarCompiler compiler, GrammarCacheOptions options)
    : compiler_(std::move(compiler)), options_(options) {}

void GrammarCache::get(GrammarSpec spec, std::stop_token cancelled, Callback done) {
  const std::optional<Outcome> outcome =
      find_or_wait(std::move(spec), {std::move(cancelled), done});
  if (outcome) std::exchange(done, nullptr)(*outcome);
}

void GrammarCache::close() {
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  if (usual_threads_) usual_threads_->close();
  if (slow_thread_) slow_thread_->close();
}

std::optional<GrammarCache::Outcome> GrammarCache::find_or_wait(GrammarSpec spec, Waiter waiter) {
  std::string key = key_of(spec);
  const std::lock_guard lock(mutex_);
  if (is_closed_) return std::nullopt;
  if (const auto place = places_.find(key); place != places_.end()) {
    kept_.splice(kept_.begin(), kept_, place->second);
    return kept_.front().grammar;
  }
  if (waiting_.size() >= options_.max_waiting && !waiting_.contains(key)) return overloaded();
  const auto [waiters, is_first] = waiting_.try_emplace(key);
  waiters->second.push_back(std::move(waiter));
  if (!is_first) return std::nullopt;

  if (!usual_threads_) {
    usual_threads_.emplace("weft-grammar", quarter_of_the_cores(2), TaskQueue::Priority::kLow);
    slow_thread_.emplace("weft-slow-gram", 1, TaskQueue::Priority::kLow);
  }
  usual_threads_->post([this, key = std::move(key), spec = std::move(spec)] {
    attempt(key, [&] { return start(key, spec); });
  });
  return std::nullopt;
}

void GrammarCache::attempt(const std::string& key,
                           const std::function<std::optional<Outcome>()>& stage) {
  std::vector<Waiter> waiters;  // Before the lock, since a request may end as it is dropped.
  std::unique_lock lock(mutex_);
  if (is_closed_ || is_abandoned(key)) {
    waiters = std::move(waiting_.extract(key).mapped());
    return;
  }
  lock.unlock();

  std::optional<Outcome> outcome;
  try {
    outcome = stage();
  } catch (const GrammarError& error) {
    outcome = RequestError{RequestError::Kind::kInvalid, error.what(), error.field()};
  } catch (const std::exception& error) {
    outcome = RequestError{RequestError::Kind::kInternal, error.what()};
  }
  if (!outcome) return;

  lock.lock();
  if (outcome->index() == 0) keep(key, std::get<0>(*outcome));
  waiters = std::move(waiting_.extract(key).mapped());
  if (is_closed_) return;
  lock.unlock();
  for (const Waiter& waiter : waiters) {
    if (!waiter.cancelled.stop_requested()) waiter.done(*outcome);
  }
}

std::optional<GrammarCache::Outcome> GrammarCache::start(const std::string& key,
                                                         const GrammarSpec& spec) {
  Translation translation = compiler_.translate(spec);
  if (!translation.is_slow_to_compile) return compiler_.compile(translation);

  std::vector<std::vector<Waiter>> gone;  // Before the lock, as in attempt().
  const std::lock_guard lock(mutex_);
  std::erase_if(slow_waiting_, [&](const Slow& slow) {
    if (!is_abandoned(slow.key)) return false;
    gone.push_back(std::move(waiting_.extract(slow.key).mapped()));
    return true;
  });
  if (slow_waiting_.size() >= options_.max_slow_waiting) return overloaded();
  slow_waiting_.push_back({key, std::move(translation)});
  slow_thread_->post([this] { compile_next_slow(); });
  return std::nullopt;
}

void GrammarCache::compile_next_slow() {
  std::unique_lock lock(mutex_);
  if (slow_waiting_.empty()) return;
  const Slow slow = std::move(slow_waiting_.front());
  slow_waiting_.pop_front();
  lock.unlock();
  attempt(slow.key, [&] { return compiler_.compile(slow.translation, quarter_of_the_cores(1)); });
}

bool GrammarCache::is_abandoned(const std::string& key) const {
  const auto is_gone = [](const Waiter& waiter) { return waiter.cancelled.stop_requested(); };
  return std::ranges::all_of(waiting_.at(key), is_gone);
}

void GrammarCache::keep(const std::string& key,
                        const std::shared_ptr<const CompiledGrammar>& grammar) {
  const std::size_t bytes = key.size() + grammar->bytes();
  if (bytes > options_.max_bytes) return;
  for (kept_bytes_ += bytes; kept_bytes_ > options_.max_bytes; kept_.pop_back()) {
    kept_bytes_ -= kept_.back().bytes;
    places_.erase(kept_.back().key);
  }
  kept_.push_front({key, grammar, bytes});
  places_.emplace(kept_.front().key, kept_.begin());
}

}  // namespace weft
