// A real request path over fake ranks, with a tokenizer in which token i is the letter 'A' + i.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <future>
#include <thread>
#include <utility>

#include "weft/server/frontend/frontend.h"
#include "weft/tests/engine/scheduler/fake_model.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {

inline constexpr SchedulerOptions kFakeLimits{.max_model_len = 4096,
                                              .max_num_seqs = 4,
                                              .max_num_batched_tokens = 16,
                                              .kv_blocks = 512,
                                              .kv_block_tokens = 32};

inline std::string letters(const std::vector<TokenId>& tokens) {
  std::string text;
  for (const TokenId token : tokens) text += static_cast<char>('A' + token);
  return text;
}

inline ServedModel fake_served_model() {
  std::string vocab;
  for (TokenId id = 0; id < kFakeVocab; ++id) {
    vocab += fmt::format(R"({}"\u{:04x}": {})", id == 0 ? "" : ",", 'A' + id, id);
  }
  const TempFolder folder;
  folder.write("tokenizer.json", R"({"decoder": {"type": "Fuse"}, "model": {"type": "BPE",
                                     "merges": [], "vocab": {)" +
                                     vocab + "}}}");
  return {.name = "fake",
          .vocab_size = kFakeVocab,
          .max_model_len = kFakeLimits.max_model_len,
          .max_logprobs = 20,
          .tokenizer = Tokenizer(folder.path())};
}

// The bound only turns a hang into a failure.
template <typename Condition>
bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

// Two ranks that answer each step at once.
class FakeRanks : public Ranks {
 public:
  explicit FakeRanks(const SchedulerOptions& limits = kFakeLimits)
      : model_(limits.kv_blocks, limits.kv_block_tokens), replica(*this, limits) {}

  std::vector<RankInfo> describe() const final { return {{"cpu"}, {"cpu"}}; }

  void send(const Forward* forward, const Sample* sample) final {
    EXPECT_NE(forward == nullptr, !unsampled_) << "the halves of steps must take turns";
    if (forward != nullptr) unsampled_ = *forward;
    if (sample == nullptr) return;
    const Forward step = std::exchange(unsampled_, std::nullopt).value();
    EXPECT_EQ(sample->id, step.id);
    halved_steps += forward == nullptr;
    StepResult result = model_.run(step, sample->masks);
    if (on_step) on_step(step);
    replica.receive(0, result);
    if (second_rank == Rank::kWrong) ++result.tokens.at(0).chosen.token;
    if (second_rank != Rank::kSilent) replica.receive(1, result);
    ++steps;
  }

  void fail(const std::string& cause) final { failure.set_value(cause); }

  bool is_idle() const {
    const SchedulerStats load = replica.status().load;
    return load.waiting + load.running + load.kv_blocks_in_use == 0;
  }

  enum class Rank : std::uint8_t { kSound, kWrong, kSilent };
  std::atomic<Rank> second_rank = Rank::kSound;
  std::atomic<int> steps = 0;
  std::atomic<int> halved_steps = 0;
  std::promise<std::string> failure;
  std::function<void(const Forward&)> on_step;

 private:
  FakeModel model_;
  std::optional<Forward> unsampled_;

 public:
  Replica replica;
};

class FakeReplica final : public FakeRanks {
 public:
  explicit FakeReplica(ServedModel model = fake_served_model(), const FrontendOptions& options = {})
      : frontend(std::move(model), router, options) {
    router.seat(0, replica);
  }
  ~FakeReplica() override { give_up("the test is over"); }

  // As a server does whose restarts have run out.
  void give_up(const std::string& cause) {
    router.vacate(0, /*by_loss=*/true);
    router.close(cause);
  }

  Router router{1};
  Frontend frontend;
};

}  // namespace weft::test
