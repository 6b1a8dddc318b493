// Many reductions in a row among skewed ranks, each on other data and each checked.
#include <cstring>

#include "peer_test.h"

namespace weft::test {
namespace {

constexpr int kWidth = 1024;
constexpr int kMostRows = 70;
constexpr int kPoolElements = 2 * kMostRows * kWidth;
constexpr int kRoundsPerBatch = 250;
constexpr std::size_t kRowBytes = kWidth * size_of(DType::kBF16);

// Each rank reduces a window of its pool, so the result is that window of the pools' sum.
struct Round {
  int window = 0;  // Its first element.
  int rows = 0;
  int result_row = 0;
  Shots shots = Shots::kOne;
  bool registered = false;
  bool fused = false;
};

AddNorm copying(const Matrix& from, const Matrix& to, const Matrix& spare) {
  return {.branch = from,
          .residual = to,
          .outputs = {{{{}, {spare.slice_rows({0, from.rows})}}}},
          .output_count = 1};
}

struct RankMemory {
  Matrix pool;
  Matrix unregistered;
  Matrix spare;
  Matrix results;
};

class Marathon {
 public:
  Marathon(Device& device, Team team, unsigned seed)
      : device_(device), team_(std::move(team)), random_(seed) {
    for (int rank = 0; rank < team_.size(); ++rank) {
      memory_.push_back(
          {matrix(2 * kMostRows), matrix(kMostRows), matrix(kMostRows), matrix(kMostResultRows)});
      graphs_.emplace_back();
    }
    fill_pools();
    // Loads the operator before any rank waits for another.
    const Matrix row = memory_[0].pool.slice_rows({0, 1});
    team_.streams[0]->launch(copying(row, row, memory_[0].spare));
    team_.streams[0]->synchronize();
  }

  // Draws a batch of rounds and each rank's delays, and captures them.
  void plan() {
    rounds_.clear();
    for (int result_row = 0; std::ssize(rounds_) < kRoundsPerBatch;) {
      const int rows = rounds_.size() % 50 == 0 ? kMostRows : 1 + below(4);
      rounds_.push_back({below(kPoolElements / 16) * 8, rows, result_row,
                         below(2) == 0 ? Shots::kOne : Shots::kTwo, below(2) == 0, below(2) == 0});
      result_row += rows;
    }
    for (int rank = 0; rank < team_.size(); ++rank) {
      Stream& stream = *team_.streams[rank];
      graphs_[rank] =
          device_.capture(stream, [this, rank, seed = random_()] { enqueue(rank, seed); });
      stream.synchronize();
    }
  }

  void run_batch(bool as_graph) {
    const std::vector<std::uint16_t> sums = fill_pools();
    const unsigned seed = random_();
    team_.run([&](int rank, PeerGroup& /*group*/, Stream& /*stream*/) {
      as_graph ? graphs_[rank]->replay() : enqueue(rank, seed + rank);
    });
    for (int rank = 0; rank < team_.size(); ++rank) {
      const Matrix& results = memory_[rank].results;
      team_.streams[rank]->copy(host_.get(), results.data, results.bytes());
      team_.streams[rank]->synchronize();
      for (const Round& round : rounds_) {
        const std::byte* result = host_.get() + round.result_row * kRowBytes;
        ASSERT_EQ(std::memcmp(result, &sums[round.window], round.rows * kRowBytes), 0)
            << "rank " << rank << ", round " << &round - rounds_.data();
      }
    }
  }

 private:
  static constexpr int kMostResultRows = 4 * kRoundsPerBatch + kRoundsPerBatch / 50 * kMostRows;

  int below(int end) { return static_cast<int>(random_() % end); }

  Matrix matrix(int rows) {
    void* data = buffers_.emplace_back(device_.allocate(rows * kRowBytes)).get();
    return Matrix::dense(data, DType::kBF16, rows, kWidth);
  }

  // With integers whose sums bfloat16 holds. Returns those.
  std::vector<std::uint16_t> fill_pools() {
    std::vector<std::uint16_t> bits(256);
    for (int i = 0; i < 256; ++i) {
      const auto value = static_cast<float>(i);
      from_floats({&value, 1}, DType::kBF16, &bits[i]);
    }
    std::vector<std::uint16_t> sums(kPoolElements);
    auto* const pool = reinterpret_cast<std::uint16_t*>(host_.get());
    for (int rank = 0; rank < team_.size(); ++rank) {
      for (int i = 0, draw = 0; i < kPoolElements; ++i, draw >>= 5) {
        if (i % 6 == 0) draw = below(1 << 30);
        pool[i] = bits[draw % 32];
        sums[i] += draw % 32;
      }
      team_.streams[rank]->copy(memory_[rank].pool.data, pool, memory_[rank].pool.bytes());
      team_.streams[rank]->synchronize();
    }
    for (std::uint16_t& sum : sums) sum = bits[sum];
    return sums;
  }

  // The input is overwritten by the very next operator, as a model's would be.
  void enqueue(int rank, unsigned seed) {
    std::minstd_rand delays(seed);
    PeerGroup& group = *team_.groups[rank];
    Stream& stream = *team_.streams[rank];
    const RankMemory& own = memory_[rank];
    for (const Round& round : rounds_) {
      const auto rows_at = [&](void* data) {
        return Matrix::dense(data, DType::kBF16, round.rows, kWidth);
      };
      const Matrix in =
          rows_at(round.registered ? group.registered().data() : own.unregistered.data);
      const Matrix out = rows_at(own.results.row(round.result_row));
      stream.launch(copying(rows_at(static_cast<std::uint16_t*>(own.pool.data) + round.window), in,
                            own.spare));
      while (delays() % 3 == 0) {
        const Matrix idle = own.pool.slice_rows({0, static_cast<int>(delays() % kMostRows)});
        stream.launch(copying(idle, idle, own.spare));
      }
      round.fused ? group.all_reduce(copying(in, out, own.spare), round.shots, stream)
                  : group.all_reduce(in, out, round.shots, stream);
    }
  }

  Device& device_;
  std::vector<Buffer> buffers_;
  Buffer host_ = device_.allocate_host(kMostResultRows * kRowBytes);
  Team team_;
  std::mt19937 random_;
  std::vector<RankMemory> memory_;
  std::vector<Round> rounds_;
  std::vector<std::unique_ptr<Graph>> graphs_;
};

class PeerStress : public PeerTest {
 protected:
  Team team_of(int ranks, StreamRole role) {
    return connected({.size = ranks,
                      .registered_bytes = kMostRows * kRowBytes,
                      .max_sms = 8,
                      .patience = kPatience},
                     role);
  }

  void expect_right_in_every_round(int ranks, StreamRole role) {
    const int rounds = on_cuda() ? 100'000 : 1000;
    const int batches_per_plan = on_cuda() ? 50 : 1;
    Marathon marathon(device(), team_of(ranks, role), ranks);
    for (int batch = 0; batch < rounds / kRoundsPerBatch; ++batch) {
      const bool fresh = batch % batches_per_plan == 0;
      if (fresh) marathon.plan();
      ASSERT_NO_FATAL_FAILURE(marathon.run_batch(!fresh)) << "batch " << batch;
    }
  }
};

TEST_F(PeerStress, TwoSkewedRanksAreRightInEveryRound) {
  expect_right_in_every_round(2, StreamRole::kCompute);
}

TEST_F(PeerStress, FourSkewedRanksAreRightInEveryRoundOnFewSms) {
  expect_right_in_every_round(4, StreamRole::kCollective);
}

TEST_F(PeerStress, EightSkewedRanksAreRightInEveryRound) {
  expect_right_in_every_round(8, StreamRole::kCompute);
}

TEST_F(PeerStress, TwoGroupsAtOnceDoNotDisturbEachOther) {
  Marathon marathons[] = {{device(), team_of(2, StreamRole::kCollective), 1},
                          {device(), team_of(3, StreamRole::kCompute), 2}};
  for (Marathon& marathon : marathons) marathon.plan();
  on_ranks(2, [&](int group) {
    for (int batch = 0; batch < (on_cuda() ? 40 : 2); ++batch) marathons[group].run_batch(true);
    return true;
  });
}

}  // namespace
}  // namespace weft::test
