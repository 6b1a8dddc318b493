#include "weft/server/wire/convert_step.h"

#include <stdexcept>

namespace weft {
namespace {

template <typename T>
std::vector<T> vector_of(const google::protobuf::RepeatedField<T>& field) {
  return {field.begin(), field.end()};
}

}  // namespace

wire::Forward to_wire(const Forward& step) {
  wire::Forward message;
  message.set_id(step.id);
  for (const auto& [slot, sampling] : step.admissions) {
    wire::Admission& out = *message.add_admissions();
    out.set_slot(slot);
    out.set_temperature(sampling.temperature);
    out.set_top_k(sampling.top_k);
    out.set_top_p(sampling.top_p);
    out.set_seed(sampling.seed);
    out.set_top_logprobs(sampling.top_logprobs);
  }
  for (const Span& span : step.spans) {
    wire::Span& out = *message.add_spans();
    out.set_slot(span.slot);
    out.set_position(span.position);
    out.mutable_tokens()->Add(span.tokens.begin(), span.tokens.end());
    out.mutable_new_blocks()->Add(span.new_blocks.begin(), span.new_blocks.end());
    out.set_sample(span.sample);
  }
  return message;
}

Forward from_wire(const wire::Forward& message) {
  Forward step{.id = message.id()};
  for (const wire::Admission& admission : message.admissions()) {
    step.admissions.push_back({.slot = admission.slot(),
                               .sampling = {.temperature = admission.temperature(),
                                            .top_k = admission.top_k(),
                                            .top_p = admission.top_p(),
                                            .seed = admission.seed(),
                                            .top_logprobs = admission.top_logprobs()}});
  }
  for (const wire::Span& span : message.spans()) {
    step.spans.push_back({.slot = span.slot(),
                          .position = span.position(),
                          .tokens = vector_of(span.tokens()),
                          .new_blocks = vector_of(span.new_blocks()),
                          .sample = span.sample()});
  }
  return step;
}

wire::Sample to_wire(const Sample& step) {
  wire::Sample message;
  message.set_id(step.id);
  for (const TokenMask& mask : step.masks) {
    wire::TokenMask& out = *message.add_masks();
    out.set_slot(mask.slot);
    out.mutable_allowed()->Add(mask.allowed.begin(), mask.allowed.end());
  }
  return message;
}

Sample from_wire(const wire::Sample& message) {
  Sample step{.id = message.id()};
  for (const wire::TokenMask& mask : message.masks()) {
    step.masks.push_back({.slot = mask.slot(), .allowed = vector_of(mask.allowed())});
  }
  return step;
}

wire::StepResult to_wire(const StepResult& result) {
  wire::StepResult message;
  message.set_id(result.id);
  for (const SampledToken& token : result.tokens) {
    wire::SampledToken& out = *message.add_tokens();
    out.set_slot(token.slot);
    out.set_token(token.chosen.token);
    out.set_logprob(token.chosen.logprob);
    for (const TokenLogprob& alternative : token.top) {
      out.add_top_tokens(alternative.token);
      out.add_top_logprobs(alternative.logprob);
    }
  }
  message.set_schedule(static_cast<std::uint32_t>(result.execution.schedule));
  message.set_chunks(result.execution.chunks);
  message.set_graph(result.execution.graph);
  message.set_reduce(static_cast<std::uint32_t>(result.execution.reduce));
  return message;
}

StepResult from_wire(const wire::StepResult& message) {
  StepResult result{.id = message.id(),
                    .execution = {.schedule = static_cast<Schedule>(message.schedule()),
                                  .chunks = message.chunks(),
                                  .graph = message.graph(),
                                  .reduce = static_cast<Reduce>(message.reduce())}};
  for (const wire::SampledToken& token : message.tokens()) {
    if (token.top_tokens_size() != token.top_logprobs_size()) {
      throw std::runtime_error("a result has unequal numbers of tokens and log-probabilities");
    }
    SampledToken out{.slot = token.slot(), .chosen = {token.token(), token.logprob()}};
    for (int i = 0; i < token.top_tokens_size(); ++i) {
      out.top.push_back({token.top_tokens(i), token.top_logprobs(i)});
    }
    result.tokens.push_back(std::move(out));
  }
  return result;
}

}  // namespace weft
