// The jobs of one request on their way to a replica, or from a lost one to the next.
#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "weft/engine/grammar/grammar_spec.h"
#include "weft/engine/scheduler/job.h"

namespace weft {

// One thread at a time calls on_output().
class JobListener {
 public:
  virtual ~JobListener() = default;
  // Returns whether the choice should go on. Tokens already on their way may follow a `false`.
  virtual bool on_output(JobOutput output) = 0;
  // Any thread may call these three, and they stop the order. A retry may help only after an abort.
  virtual void on_abort(const std::string& cause) = 0;
  virtual void on_fault(const std::string& cause) = 0;
  // The request itself is at fault, in that field.
  virtual void on_invalid(const std::string& field, const std::string& cause) = 0;
};

// They all go to one replica, since they have one listener.
struct Order {
  struct Entry {
    Job job{};
    // The seats of the groups that were lost in a row while it ran, without its getting on.
    std::vector<int> losses{};
  };

  struct WantedGrammar {
    GrammarSpec spec{};
    std::vector<std::size_t> entries{};
  };

  std::vector<Entry> entries{};
  std::shared_ptr<JobListener> listener{};
  std::stop_token cancelled{};
  std::vector<WantedGrammar>
      wanted_grammars{};  // Until they are compiled, and their jobs have them.

  int open_choices() const {
    int choices = 0;
    for (const Entry& entry : entries) choices += entry.job.open_choices();
    return choices;
  }
  int least_model_len() const {
    int length = 0;
    for (const Entry& entry : entries) length = std::max(length, entry.job.least_model_len());
    return length;
  }
};

}  // namespace weft
