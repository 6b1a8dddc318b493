// Compiles grammars on threads of their own, once for all who ask, and keeps the latest.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "weft/engine/grammar/compiler.h"
#include "weft/server/common/task_queue.h"
#include "weft/server/frontend/request.h"

namespace weft {

struct GrammarCacheOptions {
  std::size_t max_bytes = 256 << 20;
  std::size_t max_waiting = 1024;  // Different grammars, not requests.
  std::size_t max_slow_waiting = 16;
};

// Any thread may call. It starts no thread and reads no vocabulary before its first grammar.
class GrammarCache {
 public:
  using Outcome = std::variant<std::shared_ptr<const CompiledGrammar>, RequestError>;
  using Callback = std::function<void(const Outcome&)>;

  explicit GrammarCache(GrammarCompiler compiler, GrammarCacheOptions options = {});
  ~GrammarCache() { close(); }

  // `done` must not throw. It runs once at most: inside this call for a grammar that is kept, and
  // never after close(). A grammar that all have cancelled is not started.
  void get(GrammarSpec spec, std::stop_token cancelled, Callback done);
  // Waits for the compiles that are running, and drops the others.
  void close();

 private:
  struct Waiter {
    std::stop_token cancelled;
    Callback done;
  };

  struct Kept {
    std::string key;
    std::shared_ptr<const CompiledGrammar> grammar;
    std::size_t bytes = 0;
  };

  struct Slow {
    std::string key;
    Translation translation;
  };

  std::optional<Outcome> find_or_wait(GrammarSpec spec, Waiter waiter);
  // Runs a stage of a compile, unless nobody waits for it. An outcome goes to all who do.
  void attempt(const std::string& key, const std::function<std::optional<Outcome>()>& stage);
  std::optional<Outcome> start(const std::string& key, const GrammarSpec& spec);
  void compile_next_slow();
  // With the lock held.
  bool is_abandoned(const std::string& key) const;
  void keep(const std::string& key, const std::shared_ptr<const CompiledGrammar>& grammar);

  const GrammarCompiler compiler_;
  const GrammarCacheOptions options_;

  std::mutex mutex_;
  bool is_closed_ = false;
  std::unordered_map<std::string, std::vector<Waiter>> waiting_;
  std::deque<Slow> slow_waiting_;
  std::list<Kept> kept_;  // The last used first.
  std::unordered_map<std::string_view, std::list<Kept>::iterator> places_;
  std::size_t kept_bytes_ = 0;

  // The few that take seconds have a thread to themselves, and so hold up no other.
  std::optional<TaskQueue> usual_threads_;
  std::optional<TaskQueue> slow_thread_;
};

}  // namespace weft
