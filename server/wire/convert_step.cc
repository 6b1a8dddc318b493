#include "weft/server/wire/convert_step.h"

#include <stdexcept>

namespace weft {
namespace {

template <typename T>
std::vector<T> vector_of(const google::protobuf::RepeatedField<T>& field) {
  return {field.begin(), field.end()};
}

template <typename T>
void append(const std::vector<T>& values, google::protobuf::RepeatedField<T>* field) {
  field->Add(values.begin(), values.end());
}

// Pairs travel as two packed lists.
template <typename Pair>
void append_pairs(const std::vector<Pair>& pairs, auto* firsts, auto* seconds) {
  for (const auto& [first, second] : pairs) {
    firsts->Add(first);
    seconds->Add(second);
  }
}

template <typename Pair>
std::vector<Pair> pairs_of(const auto& firsts, const auto& seconds) {
  if (firsts.size() != seconds.size()) {
    throw std::runtime_error("a step or its result has paired lists of unequal lengths");
  }
  std::vector<Pair> pairs;
  pairs.reserve(firsts.size());
  for (int i = 0; i < firsts.size(); ++i) pairs.push_back({firsts[i], seconds[i]});
  return pairs;
}

void write(const Admission& admission, wire::Admission& out) {
  const SamplingParams& sampling = admission.sampling;
  out.set_slot(admission.slot);
  out.set_temperature(sampling.temperature);
  out.set_top_k(sampling.top_k);
  out.set_top_p(sampling.top_p);
  out.set_seed(sampling.seed);
  out.set_top_logprobs(sampling.top_logprobs);
  out.set_min_p(sampling.min_p);
  out.set_presence_penalty(sampling.presence_penalty);
  out.set_frequency_penalty(sampling.frequency_penalty);
  out.set_repetition_penalty(sampling.repetition_penalty);
  append_pairs(sampling.logit_bias, out.mutable_biased_tokens(), out.mutable_biases());
  append(admission.prompt, out.mutable_prompt());
  append(admission.output, out.mutable_output());
  append(admission.stop_tokens, out.mutable_stop_tokens());
  out.set_min_length(admission.min_length);
}

Admission read(const wire::Admission& in) {
  return {.slot = in.slot(),
          .sampling = {.temperature = in.temperature(),
                       .top_k = in.top_k(),
                       .top_p = in.top_p(),
                       .seed = in.seed(),
                       .top_logprobs = in.top_logprobs(),
                       .min_p = in.min_p(),
                       .presence_penalty = in.presence_penalty(),
                       .frequency_penalty = in.frequency_penalty(),
                       .repetition_penalty = in.repetition_penalty(),
                       .logit_bias = pairs_of<TokenBias>(in.biased_tokens(), in.biases())},
          .prompt = vector_of(in.prompt()),
          .output = vector_of(in.output()),
          .stop_tokens = vector_of(in.stop_tokens()),
          .min_length = in.min_length()};
}

void write(const Span& span, wire::Span& out) {
  out.set_slot(span.slot);
  out.set_position(span.position);
  append(span.tokens, out.mutable_tokens());
  append(span.new_blocks, out.mutable_new_blocks());
  out.set_sample(span.sample);
}

Span read(const wire::Span& in) {
  return {in.slot(), in.position(), vector_of(in.tokens()), vector_of(in.new_blocks()),
          in.sample()};
}

void write(const Scoring& scoring, wire::Scoring& out) {
  out.set_slot(scoring.slot);
  out.set_position(scoring.position);
  append(scoring.following, out.mutable_following());
  out.set_top_logprobs(scoring.top_logprobs);
}

Scoring read(const wire::Scoring& in) {
  return {in.slot(), in.position(), vector_of(in.following()), in.top_logprobs()};
}

void write(const std::vector<BlockCopy>& copies, wire::BlockCopies& out) {
  append_pairs(copies, out.mutable_sources(), out.mutable_targets());
}

std::vector<BlockCopy> read(const wire::BlockCopies& in) {
  return pairs_of<BlockCopy>(in.sources(), in.targets());
}

void write(const TokenMask& mask, wire::TokenMask& out) {
  out.set_slot(mask.slot);
  append(mask.allowed, out.mutable_allowed());
}

TokenMask read(const wire::TokenMask& in) {
  return {in.slot(), vector_of(in.allowed())};
}

void write(const SampledToken& token, wire::SampledToken& out) {
  out.set_slot(token.slot);
  out.set_token(token.chosen.token);
  out.set_logprob(token.chosen.logprob);
  append_pairs(token.top, out.mutable_top_tokens(), out.mutable_top_logprobs());
}

SampledToken read(const wire::SampledToken& in) {
  return {in.slot(),
          {in.token(), in.logprob()},
          pairs_of<TokenLogprob>(in.top_tokens(), in.top_logprobs())};
}

void write_each(const auto& values, auto* messages) {
  for (const auto& value : values) write(value, *messages->Add());
}

auto read_each(const auto& messages) {
  std::vector<decltype(read(messages[0]))> values;
  values.reserve(messages.size());
  for (const auto& message : messages) values.push_back(read(message));
  return values;
}

}  // namespace

wire::Forward to_wire(const Forward& step) {
  wire::Forward message;
  message.set_id(step.id);
  write_each(step.admissions, message.mutable_admissions());
  write_each(step.spans, message.mutable_spans());
  write_each(step.scorings, message.mutable_scorings());
  write(step.copies, *message.mutable_copies());
  write(step.swap_outs, *message.mutable_swap_outs());
  write(step.swap_ins, *message.mutable_swap_ins());
  return message;
}

Forward from_wire(const wire::Forward& message) {
  return {.id = message.id(),
          .admissions = read_each(message.admissions()),
          .spans = read_each(message.spans()),
          .scorings = read_each(message.scorings()),
          .copies = read(message.copies()),
          .swap_outs = read(message.swap_outs()),
          .swap_ins = read(message.swap_ins())};
}

wire::Sample to_wire(const Sample& step) {
  wire::Sample message;
  message.set_id(step.id);
  write_each(step.masks, message.mutable_masks());
  return message;
}

Sample from_wire(const wire::Sample& message) {
  return {.id = message.id(), .masks = read_each(message.masks())};
}

wire::StepResult to_wire(const StepResult& result) {
  wire::StepResult message;
  message.set_id(result.id);
  write_each(result.tokens, message.mutable_tokens());
  write_each(result.scores, message.mutable_scores());
  message.set_schedule(static_cast<std::uint32_t>(result.execution.schedule));
  message.set_chunks(result.execution.chunks);
  message.set_graph(result.execution.graph);
  message.set_reduce(static_cast<std::uint32_t>(result.execution.reduce));
  return message;
}

StepResult from_wire(const wire::StepResult& message) {
  return {.id = message.id(),
          .tokens = read_each(message.tokens()),
          .execution = {.schedule = static_cast<Schedule>(message.schedule()),
                        .chunks = message.chunks(),
                        .graph = message.graph(),
                        .reduce = static_cast<Reduce>(message.reduce())},
          .scores = read_each(message.scores())};
}

}  // namespace weft
