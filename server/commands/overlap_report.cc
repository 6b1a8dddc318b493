#include "weft/server/commands/overlap_report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ostream>
#include <set>
#include <utility>

#include "weft/client/commands/table.h"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

struct Gains {
  explicit Gains(const OverlapRow& row)
      : link_seconds(row.uncut_seconds - row.compute_seconds),
        speedup(row.baseline_seconds / row.seconds),
        from_seam(row.baseline_seconds / row.uncut_seconds),
        from_overlap(row.uncut_seconds / row.seconds),
        hidden(link_seconds > 0 ? (row.uncut_seconds - row.seconds) / link_seconds : 0),
        ideal(row.baseline_seconds / std::max(row.compute_seconds, link_seconds)) {}

  double link_seconds;
  double speedup;
  double from_seam;
  double from_overlap;
  double hidden;
  double ideal;
};

void print(const Json& json, int indent, std::ostream& out) {
  out << json.dump(indent, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace

void print_text(const OverlapReport& report, std::ostream& out) {
  print_table({{"model", fmt::format("{}, {}", report.model, report.format)},
               {"ranks", fmt::format("{} x {}", report.ranks, report.device)},
               {"link", report.link},
               {"steps", report.decode ? "decode, from a graph" : "prefill"}},
              out);
  TextTable table{
      {"tokens", "tactic", "ms", "speed-up", "seam", "overlap", "hidden", "ideal", "pace", ""}};
  for (int tokens = 0; const OverlapRow& row : report.rows) {
    if (std::exchange(tokens, row.tokens) != row.tokens) table.emplace_back();
    const Gains gains(row);
    const auto times = [](double factor) { return fmt::format("{:.2f}x", factor); };
    table.push_back(
        {std::to_string(row.tokens), describe(row.tactic), fmt::format("{:.3f}", 1e3 * row.seconds),
         times(gains.speedup), times(gains.from_seam), times(gains.from_overlap),
         fmt::format("{:.0f}%", 100 * gains.hidden), times(gains.ideal),
         row.pace ? fmt::format("{:.0f}%", 100 * *row.pace) : "", row.chosen ? "auto" : ""});
  }
  out << '\n';
  print_table(table, out);
}

void print_json(const OverlapReport& report, std::ostream& out) {
  Json json{{"model", report.model},  {"format", report.format},     {"device", report.device},
            {"ranks", report.ranks},  {"modelled", report.modelled}, {"link", report.link},
            {"decode", report.decode}};
  for (const OverlapRow& row : report.rows) {
    const Gains gains(row);
    json["rows"].push_back({{"tokens", row.tokens},
                            {"overlap", name_of(row.tactic.schedule)},
                            {"chunks", row.tactic.chunks},
                            {"reduce", name_of(row.tactic.reduce)},
                            {"gemm", name_of(row.tactic.gemm)},
                            {"gemm_sms", row.tactic.gemm_sms},
                            {"tail_sms", row.tactic.tail_sms},
                            {"auto", row.chosen},
                            {"ms", 1e3 * row.seconds},
                            {"speedup", gains.speedup},
                            {"speedup_from_seam", gains.from_seam},
                            {"speedup_from_overlap", gains.from_overlap},
                            {"hidden", gains.hidden},
                            {"ideal_speedup", gains.ideal},
                            {"pace", row.pace ? Json(*row.pace) : Json()}});
  }
  print(json, 2, out);
}

void print_trace(const OverlapReport& report, std::ostream& out) {
  constexpr std::string_view kKinds[] = {"body", "tail", "seam"};
  Json events = Json::array();
  const auto name = [&](const char* what, int process, int thread, const std::string& text) {
    events.push_back({{"ph", "M"},
                      {"name", what},
                      {"pid", process},
                      {"tid", thread},
                      {"args", {{"name", text}}}});
  };
  int process = 0;
  const auto add = [&](const OverlapRow& row, const std::vector<Activity>& timeline,
                       const std::string& link) {
    if (timeline.empty()) return;
    name("process_name", ++process, 0,
         fmt::format("{} tokens: {} (link: {})", row.tokens, describe(row.tactic), link));
    std::set<int> threads;
    for (const Activity& activity : timeline) {
      const bool collective = activity.stream == Activity::kCollectiveStream;
      const int thread = collective ? kMaxChunks + 1 : activity.stream + 1;
      if (threads.insert(thread).second) {
        name("thread_name", process, thread,
             collective ? "collective" : fmt::format("compute {}", activity.stream));
      }
      events.push_back({{"ph", "X"},
                        {"name", kKinds[static_cast<int>(activity.kind)]},
                        {"pid", process},
                        {"tid", thread},
                        {"ts", 1e6 * activity.begin_seconds},
                        {"dur", 1e6 * (activity.end_seconds - activity.begin_seconds)},
                        {"args", {{"stage", activity.stage}, {"cut", activity.cut}}}});
    }
  };
  for (const OverlapRow& row : report.rows) {
    add(row, row.timeline, report.link);
    add(row, row.timeline_alone, report.link + ", collectives skipped");
  }
  print({{"traceEvents", events}}, -1, out);
}

}  // namespace weft
