#include "weft/server/frontend/mask_maker.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <latch>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

#include "weft/engine/grammar/translate.h"

namespace weft {
namespace {

// Waking a thread takes about as long as so many masks.
constexpr int kRowsPerThread = 4;

struct Row {
  int slot = 0;
  std::span<const std::uint32_t> bits{};  // Empty if its job failed.
  std::vector<std::uint32_t> ids{};       // In their place, if that is shorter.
  std::size_t hash = 0;

  std::span<const std::uint32_t> allowed() const { return ids.empty() ? bits : ids; }
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(allowed().data()), allowed().size_bytes()};
  }
};

// Empty if they are too many to be worth listing.
std::vector<std::uint32_t> ids_in(std::span<const std::uint32_t> bits) {
  std::vector<std::uint32_t> ids;
  for (std::uint32_t word = 0; word < bits.size(); ++word) {
    for (std::uint32_t rest = bits[word]; rest != 0; rest &= rest - 1) {
      if (ids.size() >= bits.size() / 2) return {};
      ids.push_back(word * 32 + std::countr_zero(rest));
    }
  }
  return ids;
}

Row row_for(const MaskRequest& request) {
  Row row{.slot = request.slot, .bits = request.allowed()};
  row.ids = ids_in(row.bits);
  row.hash = std::hash<std::string_view>()(row.bytes());
  return row;
}

// A helper that wakes after the step is over finds nothing left, and so touches no request.
struct Work {
  explicit Work(std::span<const MaskRequest> all)
      : requests(all), rows(all.size()), unfinished(std::ssize(all)) {}

  void run() {
    for (std::size_t i = next++; i < requests.size(); i = next++) {
      const JobId job = requests[i].job;
      try {
        if (!has_failed(job)) rows[i] = row_for(requests[i]);
      } catch (const GrammarError& error) {
        fail(job, {error.what(), error.field()});
      } catch (const std::exception& error) {
        fail(job, {error.what()});
      }
      unfinished.count_down();
    }
  }

  bool has_failed(JobId job) {
    const std::lock_guard lock(mutex);
    return failures.contains(job);
  }

  void fail(JobId job, MaskMaker::Failure failure) {
    const std::lock_guard lock(mutex);
    failures.emplace(job, std::move(failure));
  }

  std::span<const MaskRequest> requests;
  std::vector<Row> rows;
  std::atomic<std::size_t> next = 0;
  std::latch unfinished;
  std::mutex mutex;
  std::map<JobId, MaskMaker::Failure> failures;
};

}  // namespace

// A step waits for its masks. Unless cached, 256 in strings of limited length take 40 ms of one
// core, against a step of 7 ms on an H100. The other cores are for the ranks and the answers.
int MaskMaker::usual_threads() {
  return static_cast<int>(std::clamp(std::thread::hardware_concurrency() * 3 / 4, 1U, 16U));
}

MaskMaker::Masks MaskMaker::make(const MaskRequests& requests) {
  const auto work = std::make_shared<Work>(requests.rows);
  const int helpers = std::min<int>(threads_, std::ssize(requests.rows) / kRowsPerThread) - 1;
  if (helpers > 0 && !helpers_) helpers_.emplace("weft-masks", threads_ - 1);
  for (int i = 0; i < helpers; ++i) helpers_->post([work] { work->run(); });
  work->run();
  work->unfinished.wait();

  Masks masks{.sample = {.id = requests.step}, .failures = std::move(work->failures)};
  std::vector<const Row*> made;
  for (const Row& row : work->rows) {
    if (!row.bits.empty()) made.push_back(&row);
  }
  std::ranges::sort(made, {}, &Row::hash);
  for (const Row* before = nullptr; const Row* row : made) {
    TokenMask& mask = masks.sample.masks.emplace_back(TokenMask{row->slot});
    if (before != nullptr && before->bytes() == row->bytes()) continue;
    mask.allowed.assign(row->allowed().begin(), row->allowed().end());
    before = row;
  }
  return masks;
}

}  // namespace weft
