#include "weft/server/rpc/api_messages.h"

namespace weft {
namespace {

v1::TokenLogprobs logprobs_of(const SampledToken& token) {
  v1::TokenLogprobs message;
  message.set_logprob(token.chosen.logprob);
  for (const TokenLogprob& alternative : token.top) {
    v1::Alternative& out = *message.add_top();
    out.set_token_id(alternative.token);
    out.set_logprob(alternative.logprob);
  }
  return message;
}

}  // namespace

Request from_api(const v1::GenerateRequest& message) {
  Request request;
  if (message.has_text()) {
    request.prompt = message.text();
  } else {
    request.prompt =
        std::vector(message.token_ids().ids().begin(), message.token_ids().ids().end());
  }
  if (message.has_logprobs()) request.logprobs = message.logprobs();

  const v1::Sampling& sampling = message.sampling();
  if (sampling.has_temperature()) request.temperature = sampling.temperature();
  if (sampling.has_top_k()) request.top_k = sampling.top_k();
  if (sampling.has_top_p()) request.top_p = sampling.top_p();
  if (sampling.has_seed()) request.seed = sampling.seed();

  const v1::Stopping& stopping = message.stopping();
  if (stopping.has_max_tokens()) request.max_tokens = stopping.max_tokens();
  request.stop.assign(stopping.stop().begin(), stopping.stop().end());
  request.stop_token_ids.assign(stopping.stop_token_ids().begin(), stopping.stop_token_ids().end());
  request.ignore_eos = stopping.ignore_eos();
  return request;
}

v1::GenerateResponse to_api(const Delta& delta, bool with_logprobs) {
  v1::GenerateResponse message;
  message.set_text(delta.text);
  for (const SampledToken& token : delta.tokens) {
    message.add_token_ids(token.chosen.token);
    if (with_logprobs) *message.add_logprobs() = logprobs_of(token);
  }
  if (delta.finish) {
    const bool stopped = delta.finish->reason == FinishReason::kStop;
    message.set_finish_reason(stopped ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH);
    message.mutable_usage()->set_prompt_tokens(delta.finish->prompt_tokens);
    message.mutable_usage()->set_completion_tokens(delta.finish->completion_tokens);
  }
  return message;
}

v1::ModelStatus to_api(const ServedModel& model) {
  v1::ModelStatus message;
  message.set_name(model.name);
  message.set_family(model.family);
  message.set_dtype(model.dtype);
  message.set_quantization(model.quantization);
  message.set_vocab_size(model.vocab_size);
  message.set_max_model_len(model.max_model_len);
  return message;
}

v1::ReplicaStatus to_api(const ReplicaStatus& status) {
  v1::ReplicaStatus message;
  for (const RankInfo& rank : status.ranks) {
    v1::RankStatus& out = *message.add_ranks();
    out.set_rank(message.ranks_size() - 1);
    out.set_device(rank.device);
    out.set_device_name(rank.device_name);
    out.set_pid(rank.pid);
  }
  message.set_waiting_requests(status.load.waiting);
  message.set_running_requests(status.load.running);
  message.set_kv_block_tokens(status.limits.kv_block_tokens);
  message.set_kv_blocks(status.limits.kv_blocks);
  message.set_kv_blocks_in_use(status.load.kv_blocks_in_use);
  message.set_preemptions(status.load.preemptions);
  for (const auto& [execution, count] : status.steps) {
    v1::StepCount& out = *message.add_steps();
    out.set_schedule(std::string(name_of(execution.schedule)));
    out.set_reduce(std::string(name_of(execution.reduce)));
    out.set_chunks(execution.chunks);
    out.set_graph(execution.graph);
    out.set_count(count);
  }
  for (const auto& [tokens, tactic] : status.tactics) {
    v1::Tactic& out = *message.add_tactics();
    out.set_min_tokens(tokens);
    out.set_schedule(std::string(name_of(tactic.schedule)));
    out.set_chunks(tactic.chunks);
    out.set_reduce(std::string(name_of(tactic.reduce)));
    out.set_spare_sms(tactic.spare_sms);
  }
  return message;
}

}  // namespace weft
