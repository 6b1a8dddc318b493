#include "weft/engine/executor/layout.h"

#include <algorithm>
#include <numeric>

#include "weft/kernels/core/lookup.h"

namespace weft {
namespace {

void append(const Span& span, std::span<const BlockId> blocks, StepLayout& layout) {
  const int context = span.position + span.size();
  layout.segments.push_back({.first_row = layout.rows(),
                             .rows = span.size(),
                             .context = context,
                             .first_block = static_cast<int>(layout.block_table.size())});
  layout.block_table.insert(layout.block_table.end(), blocks.begin(),
                            blocks.begin() + ceil_div(context, kKvBlockTokens));
  if (span.tokens.empty()) layout.tokens.push_back(fed_back_token(span.slot));
  layout.tokens.insert(layout.tokens.end(), span.tokens.begin(), span.tokens.end());
  for (int position = span.position; position < context; ++position) {
    layout.positions.push_back(position);
    layout.cache_slots.push_back(blocks[position / kKvBlockTokens] * kKvBlockTokens +
                                 position % kKvBlockTokens);
  }
}

}  // namespace

void StepLayout::pad_to(int padded_rows) {
  while (rows() < padded_rows) {
    segments.push_back({.first_row = rows(), .rows = 1});
    logit_rows.push_back(rows());
    tokens.push_back(0);
    positions.push_back(0);
    cache_slots.push_back(-1);
  }
}

std::vector<Segment> StepLayout::segments_in(Range chunk) const {
  std::vector<Segment> parts;
  for (const Segment& segment : segments) {
    const int segment_end = segment.first_row + segment.rows;
    const int begin = std::max(segment.first_row, chunk.begin);
    const int end = std::min(segment_end, chunk.end);
    if (begin >= end) continue;
    parts.push_back({.first_row = begin - chunk.begin,
                     .rows = end - begin,
                     .context = segment.context - (segment_end - end),
                     .first_block = segment.first_block});
  }
  return parts;
}

int StepLayout::decode_count_in(Range chunk) const {
  const bool cuts_a_segment = std::ranges::none_of(
      segments, [&](const Segment& segment) { return segment.first_row == chunk.begin; });
  if (cuts_a_segment) return 0;
  const std::vector<Segment> parts = segments_in(chunk);
  const auto first_long = std::ranges::find_if(parts, [](const Segment& s) { return s.rows > 1; });
  return static_cast<int>(first_long - parts.begin());
}

StepLayout lay_out(const Forward& step, const SlotTable& slots) {
  const std::vector<Span>& spans = step.spans;
  std::vector<std::size_t> order(spans.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](std::size_t i) { return spans[i].size() == 1; });

  StepLayout layout;
  std::vector<int> last_row(spans.size());
  for (const std::size_t i : order) {
    append(spans[i], slots[spans[i].slot].blocks, layout);
    last_row[i] = layout.rows() - 1;
  }
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (spans[i].sample) layout.logit_rows.push_back(last_row[i]);
  }
  for (const Scoring& scoring : step.scorings) {
    const auto span = std::ranges::find(spans, scoring.slot, &Span::slot);
    const int last_position = span->position + span->size() - 1;
    int row = last_row[span - spans.begin()] - (last_position - scoring.position);
    for (std::size_t i = 0; i < scoring.following.size(); ++i) layout.scored_rows.push_back(row++);
  }
  return layout;
}

}  // namespace weft
