#include "weft/engine/overlap/operator_tuner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "weft/engine/overlap/race.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

// Every rank's value of one number.
class Poll {
 public:
  Poll(const Group& group, Stream& stream)
      : communicator_(group.communicator),
        stream_(stream),
        on_device_(group.device.allocate(communicator_.size() * sizeof(float))),
        on_host_(group.device.allocate_host(communicator_.size() * sizeof(float))) {}

  std::span<const float> operator()(double own) const {
    const std::span values(reinterpret_cast<float*>(on_host_.get()), communicator_.size());
    values[communicator_.rank()] = static_cast<float>(own);
    stream_.copy(on_device_.get(), on_host_.get(), values.size_bytes());
    communicator_.all_gather(Matrix::dense(on_device_.get(), DType::kF32, communicator_.size(), 1),
                             stream_);
    stream_.copy(on_host_.get(), on_device_.get(), values.size_bytes());
    stream_.synchronize();
    return values;
  }

 private:
  Communicator& communicator_;
  Stream& stream_;
  Buffer on_device_;
  Buffer on_host_;
};

bool has_seam(Operator op, Reduce reduce) {
  return reduce == Reduce::kNccl || op == Operator::kProjectionMlp ||
         (op == Operator::kAllReduce && reduce == Reduce::kPeer);
}

// Whether the operator has the tactic, and not just another's twin.
bool offers(Operator op, const Tactic& tactic) {
  return has_seam(op, tactic.reduce) &&
         (op == Operator::kProjectionMlp || tactic.schedule != Schedule::kInterleave);
}

}  // namespace

Stopwatch timed(Stream& stream, std::function<void(const Tactic&)> run) {
  return [&stream, run = std::move(run)](const Tactic& tactic, int repeats) {
    run(tactic);  // Warms up, and lines the ranks up.
    stream.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) run(tactic);
    stream.synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
           repeats;
  };
}

Tactic tune_operator(const Group& group, Stream& stream, const OperatorTuning& tuning,
                     const Stopwatch& own_seconds) {
  check(tuning.options);
  Checker("tuning").that(has_seam(tuning.op, tuning.options.reduce.value_or(Reduce::kNccl)),
                         "options.reduce names a seam that the operator lacks");
  const Poll poll(group, stream);
  const bool peers_may_gain =
      group.peers != nullptr && group.peers->beats_communicator(tuning.rows * tuning.row_bytes);
  const Hardware hardware{
      .ranks = group.communicator.size(),
      .sm_count = static_cast<int>(std::ranges::min(poll(group.device.info().sm_count))),
      .peer_tokens = std::ranges::min(poll(peers_may_gain ? 1 : 0)) > 0 ? tuning.rows : 0};

  OverlapOptions options = tuning.options;
  if (hardware.ranks == 1) options.schedule = Schedule::kOff;
  std::vector<Tactic> field = candidates(options, tuning.rows, hardware);
  if (tuning.rows == 0) return field.front();
  const auto lacking = [&](const Tactic& tactic) { return !offers(tuning.op, tactic); };
  field.erase(std::remove_if(field.begin() + 1, field.end(), lacking), field.end());

  const auto finalists = race(field, hardware, [&](const Tactic& tactic, int repeats) {
    return std::ranges::max(poll(own_seconds(tactic, repeats)));
  });
  return finalists.empty() ? field.front() : finalists.front().tactic;
}

}  // namespace weft
