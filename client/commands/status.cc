#include "weft/client/commands/status.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <ostream>
#include <stdexcept>
#include <string>

#include "weft/client/client.h"
#include "weft/client/commands/table.h"

namespace weft {
namespace {

std::string to_json(const v1::GetStatusResponse& status) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(status, &json, options).ok()) {
    throw std::runtime_error("cannot write the server's status as JSON");
  }
  return json;
}

// Of a Tactic or a StepCount.
std::string describe(const auto& way) {
  return fmt::format("overlap {}{}, reduce {}", way.schedule(),
                     way.chunks() > 1 ? fmt::format(" in {} chunks", way.chunks()) : "",
                     way.reduce());
}

void add_replica(int index, const v1::ReplicaStatus& replica, TextTable& table) {
  table.emplace_back();
  table.push_back({"replica", fmt::format("{}, {}, {} restarts so far", index,
                                          replica.ready() ? "up" : "down", replica.restarts())});
  for (const v1::RankStatus& rank : replica.ranks()) {
    table.push_back({fmt::format("rank {}", rank.rank()),
                     fmt::format("{} ({}), pid {}{}", rank.device(), rank.device_name(), rank.pid(),
                                 rank.host().empty() ? "" : " on " + rank.host())});
  }
  table.push_back({"requests", fmt::format("{} running, {} waiting, {} preempted so far",
                                           replica.running_requests(), replica.waiting_requests(),
                                           replica.preemptions())});
  table.push_back(
      {"KV cache", fmt::format("{} of {} blocks in use, {} tokens each", replica.kv_blocks_in_use(),
                               replica.kv_blocks(), replica.kv_block_tokens())});
  table.push_back(
      {"prefix cache",
       fmt::format("{} idle blocks kept, {} of {} tokens found so far", replica.kv_blocks_cached(),
                   replica.prefix_hit_tokens(), replica.prefix_query_tokens())});
  if (replica.swap_blocks() > 0) {
    table.push_back(
        {"swap space", fmt::format("{} of {} blocks in use by {} requests, {} swaps so far",
                                   replica.swap_blocks_in_use(), replica.swap_blocks(),
                                   replica.swapped_requests(), replica.swaps())});
  }
  for (const v1::Tactic& tactic : replica.tactics()) {
    std::string text = fmt::format("from {} tokens{}, {}", tactic.min_tokens(),
                                   tactic.graph() ? " in a graph" : "", describe(tactic));
    if (tactic.gemm() != "auto") text += fmt::format(", {} GEMM", tactic.gemm());
    if (tactic.gemm_sms() > 0) text += fmt::format(", {} SMs", tactic.gemm_sms());
    if (tactic.tail_sms() > 0) text += fmt::format(", MLP tail on {}", tactic.tail_sms());
    table.push_back({"tactic", text});
  }
  for (const v1::StepCount& steps : replica.steps()) {
    table.push_back({"steps", fmt::format("{} with {}{}", steps.count(), describe(steps),
                                          steps.graph() ? ", from a graph" : "")});
  }
}

}  // namespace

void run_status(const Client& client, const StatusOptions& options, std::ostream& out) {
  const v1::GetStatusResponse status = client.status();
  if (options.json) {
    out << to_json(status);
    return;
  }
  const v1::ModelStatus& model = status.model();
  std::string quantization = model.quantization();
  for (int i = 0; const std::string& scheme : model.quantization_schemes()) {
    quantization += (i++ == 0 ? ": " : "; ") + scheme;
  }
  TextTable table = {
      {"server",
       fmt::format("weft {}, {}", status.version(), status.ready() ? "ready" : "not ready")},
      {"model", fmt::format("{} ({})", model.name(), model.family())},
      {"dtype", model.dtype()},
      {"quantization", quantization},
      {"KV dtype", model.kv_cache_dtype()},
      {"deterministic", model.deterministic() ? "yes" : "no"},
      {"vocabulary", fmt::format("{} tokens", model.vocab_size())},
      {"max length", fmt::format("{} tokens", model.max_model_len())},
      {"chat template", model.has_chat_template() ? "yes" : "none"},
      {"tool calls", model.tool_call_parser().empty() ? "none" : model.tool_call_parser()},
      {"reasoning", model.reasoning_parser().empty() ? "none" : model.reasoning_parser()},
      {"open requests",
       fmt::format("{} of at most {}", status.open_requests(), status.max_open_requests())},
      {"tokens so far",
       fmt::format("{} in, {} out", status.prompt_tokens(), status.generation_tokens())}};
  for (int i = 0; i < status.replicas_size(); ++i) add_replica(i, status.replicas(i), table);
  print_table(table, out);
}

}  // namespace weft
