#include "weft/tests/engine/scheduler/rig.h"

namespace weft::test {

Job job(JobId id, int prompt_tokens, int max_tokens) {
  return {.id = id,
          .prompt = fake_answer({}, id, prompt_tokens),
          .sampling = {.seed = id},
          .max_tokens = max_tokens};
}

std::vector<TokenId> expected_answer(const Job& job, int choice, int max_model_len) {
  // Users' seeded answers would change with this rule.
  const std::uint64_t seed = job.sampling.seed + choice * 0x9E3779B97F4A7C15;
  std::vector<TokenId> context = job.prompt;
  for (int i = 0; i < job.max_tokens && std::ssize(context) < max_model_len; ++i) {
    const std::span<const TokenId> stops = job.stop_tokens;
    context.push_back(
        fake_next_token(context, seed, stops.first(i < job.min_tokens ? stops.size() : 0)));
    if (std::ranges::count(stops, context.back()) > 0) break;
  }
  return {context.begin() + std::ssize(job.prompt), context.end()};
}

std::uint64_t equal_digests(std::span<const TokenId> /*tokens*/) {
  return 7;
}

Rig::Rig(const SchedulerOptions& options, TokenDigest digest)
    : scheduler(options, digest),
      options_(options),
      model_(options.kv_blocks, options.kv_block_tokens) {}

std::optional<Forward> Rig::launch() {
  std::optional<Forward> step = scheduler.schedule();
  if (!step) return step;
  expect_within_limits(*step);
  Launched launched{.result = model_.run(*step)};
  note_blocks(*step, launched);
  for (const Span& span : step->spans) {
    EXPECT_TRUE(launched.slots.insert(span.slot).second);
    computed_tokens += span.size();
  }
  copied_blocks += static_cast<int>(step->copies.size());
  for (const Launched& earlier : in_flight_) {
    for (const Admission& admission : step->admissions) {
      EXPECT_FALSE(earlier.slots.contains(admission.slot));
    }
    for (const BlockId block : launched.begun) EXPECT_FALSE(earlier.touched.contains(block));
  }
  in_flight_.push_back(std::move(launched));
  EXPECT_LE(in_flight_.size(), kMaxStepsInFlight);
  return step;
}

bool Rig::land() {
  if (in_flight_.empty()) return false;
  for (const JobOutput& output : scheduler.complete(in_flight_.front().result)) {
    Answer& so_far = answer(output.job, output.choice);
    EXPECT_FALSE(so_far.finish);
    if (so_far.tokens.empty()) {
      so_far.prompt_logprobs = output.prompt_logprobs;
    } else {
      EXPECT_FALSE(output.prompt_logprobs);
    }
    if (output.token) so_far.tokens.push_back(output.token->chosen.token);
    so_far.finish = output.finish;
    so_far.cached_prompt_tokens = output.cached_prompt_tokens;
  }
  in_flight_.pop_front();
  return true;
}

bool Rig::advance() {
  while (launch()) {
  }
  return land();
}

void Rig::drain() {
  for (int steps = 0; advance(); ++steps) ASSERT_LT(steps, 100'000);
  const SchedulerStats stats = scheduler.stats();
  EXPECT_EQ(stats.waiting, 0);
  EXPECT_EQ(stats.running, 0);
  EXPECT_EQ(stats.swapped, 0);
  EXPECT_EQ(stats.kv_blocks_in_use, 0);
  EXPECT_EQ(stats.swap_blocks_in_use, 0);
}

const Rig::Answer& Rig::run(const Job& job) {
  scheduler.add(job);
  drain();
  EXPECT_EQ(answer(job.id).tokens, expected_answer(job, 0, options_.max_model_len));
  return answer(job.id);
}

void Rig::expect_prompt_logprobs(const Job& job, int choice) {
  const auto& scores = answer(job.id, choice).prompt_logprobs;
  ASSERT_EQ(scores != nullptr, job.prompt_logprobs.has_value());
  if (!scores) return;
  ASSERT_EQ(scores->size(), job.prompt.size() - 1);
  for (std::size_t i = 1; const SampledToken& score : *scores) {
    EXPECT_EQ(score.chosen.token, job.prompt[i]);
    EXPECT_EQ(score.chosen.logprob, fake_score(std::span(job.prompt).first(i++)));
    EXPECT_EQ(std::ssize(score.top), *job.prompt_logprobs);
  }
}

void Rig::expect_within_limits(const Forward& step) const {
  int tokens = 0;
  for (const Span& span : step.spans) {
    tokens += span.size();
    EXPECT_LT(span.slot, options_.max_num_seqs);
    EXPECT_LE(span.position + span.size(), options_.max_model_len);
  }
  EXPECT_LE(tokens, options_.max_num_batched_tokens);
  for (const BlockCopy& copy : step.swap_outs) EXPECT_LT(copy.to, options_.swap_blocks);
  for (const Scoring& scoring : step.scorings) {
    const auto span = std::ranges::find(step.spans, scoring.slot, &Span::slot);
    EXPECT_TRUE(span != step.spans.end() && span->position <= scoring.position);
  }
}

// The ranks run a step's spans in any order, and then its copies in any order.
void Rig::note_blocks(const Forward& step, Launched& launched) const {
  const int size = options_.kv_block_tokens;
  std::map<BlockId, int> spans_of;
  std::vector<BlockId> written;
  for (const Span& span : step.spans) {
    for (int first = 0; const BlockId block : model_.blocks_of(span.slot)) {
      ++spans_of[block];
      launched.touched.insert(block);
      if (first + size > span.position) written.push_back(block);
      if (first >= span.position) launched.begun.insert(block);
      first += size;
    }
  }
  for (const BlockId block : written) EXPECT_EQ(spans_of[block], 1);

  for (const auto* reading : {&step.copies, &step.swap_outs}) {
    for (const BlockCopy& copy : *reading) launched.touched.insert(copy.from);
  }
  for (const auto* writing : {&step.copies, &step.swap_ins}) {
    for (const BlockCopy& copy : *writing) {
      EXPECT_TRUE(launched.touched.insert(copy.to).second);
      launched.begun.insert(copy.to);
    }
  }
  std::set<BlockId> on_host;
  for (const BlockCopy& copy : step.swap_ins) on_host.insert(copy.from);
  for (const BlockCopy& copy : step.swap_outs) EXPECT_TRUE(on_host.insert(copy.to).second);
}

}  // namespace weft::test
