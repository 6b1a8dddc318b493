// Setting a peer group up, and what it does when a rank lets the others down.
#include <fstream>

#include "peer_test.h"
#include "weft/tests/support/capability.h"

namespace weft::test {
namespace {

using Clock = std::chrono::steady_clock;
using PeerFailures = PeerTest;

TEST_F(PeerFailures, VerifyPassesAndLeavesTheRegisteredMemoryAlone) {
  for (const int ranks : {1, 2, 8}) {
    Team team = connected({.size = ranks, .registered_bytes = 4096});
    const Matrix original = normal_matrix(DType::kF32, 1, 1024);
    const Matrix kept = registered_copy(original, *team.groups[0]);
    team.run([](int /*rank*/, PeerGroup& group, Stream& on) { group.verify(on, kPatience); });
    EXPECT_EQ(read(kept), read(original));
  }
}

TEST_F(PeerFailures, VerifyGivesUpOnARankThatStaysAwayAndTheStreamWorksOn) {
  Team team = connected({.size = 3, .patience = 1h});
  const auto errors = on_ranks(2, [&](int rank) {
    return error_of([&] { team.groups[rank]->verify(*team.streams[rank], 200ms); });
  });
  EXPECT_THAT(errors, testing::Each(HasSubstr("gave up waiting for rank 2")));

  Team next = connected({.size = 3, .patience = kPatience});
  next.streams = std::move(team.streams);
  expect_fused_sum(next, {DType::kBF16, 3, 64});
}

TEST_F(PeerFailures, VerifyNoticesAWrongSum) {
  Team team = connected({.size = 2, .patience = kPatience});
  // Rank 1 keeps in step with the trial's four reductions, but with other rows.
  const Matrix zeros = matrix_of(std::vector<float>(1 << 14), DType::kF32, 1, 1 << 14);
  const Matrix out = poisoned_matrix(zeros.dtype, zeros.rows, zeros.cols);
  team.run([&](int rank, PeerGroup& group, Stream& on) {
    if (rank == 0) {
      EXPECT_THAT(error_of([&] { group.verify(on, kPatience); }), HasSubstr("access is broken"));
      return;
    }
    for (const Shots shots : {Shots::kOne, Shots::kOne, Shots::kTwo, Shots::kTwo}) {
      group.all_reduce(zeros, out, shots, on);
    }
  });
}

TEST_F(PeerFailures, AMissingRankIsNamedOnEveryRankAndNothingWaitsAgain) {
  constexpr auto kShortPatience = 300ms;
  constexpr int kRounds = 100;
  for (const Shots shots : {Shots::kOne, Shots::kTwo}) {
    Team team = connected({.size = 3, .patience = kShortPatience});
    std::vector<AddNorm> ops(team.size());
    for (AddNorm& op : ops) {
      // On Hopper, a cluster of blocks.
      const Matrix rows = normal_matrix(DType::kBF16, 3, lacks_clusters() ? 16384 : 18432);
      op = {.branch = rows,
            .residual = rows,
            .outputs = {{{{}, poisoned_rows(DType::kI8, rows.rows, rows.cols)}}},
            .output_count = 1};
    }
    const auto failure_of = [&](int rank) {
      for (int round = 0; round < kRounds; ++round) {
        team.groups[rank]->all_reduce(ops[rank], shots, *team.streams[rank]);
      }
      team.streams[rank]->synchronize();
      return error_of([&] { team.groups[rank]->throw_if_failed(); });
    };
    const auto start = Clock::now();
    EXPECT_THAT(on_ranks(2, [&](int i) { return failure_of(2 * i); }),
                testing::Each(HasSubstr("gave up waiting for rank 1")));
    EXPECT_GE(Clock::now() - start, kShortPatience);
    // It finds the others' first signals, which no longer stand for anything.
    EXPECT_THAT(failure_of(1), HasSubstr("gave up waiting for rank 1"));
    EXPECT_LT(Clock::now() - start, kRounds * kShortPatience / 2);
  }
}

TEST_F(PeerFailures, ARankOutlivesTheOthers) {
  const std::size_t allocated = device().memory().allocated_bytes;
  Team team = connected({.size = 3, .registered_bytes = 256, .patience = 100ms});
  team.groups[0].reset();
  team.groups[2].reset();
  const Matrix row = Matrix::dense(team.groups[1]->registered().data(), DType::kF32, 1, 64);
  EXPECT_THAT(error_of([&] {
                team.run([&](int /*rank*/, PeerGroup& group, Stream& on) {
                  group.all_reduce(row, row, Shots::kAuto, on);
                });
              }),
              HasSubstr("gave up waiting"));
  team.groups[1].reset();
  EXPECT_EQ(device().memory().allocated_bytes, allocated);
}

TEST_F(PeerFailures, ConnectNamesWhatIsWrong) {
  const Team team = unconnected({.size = 2});
  const std::vector<std::string> handles = team.handles();
  const auto refusal_of = [&](const std::vector<std::string>& given) {
    return error_of([&] { team.groups[0]->connect(given); });
  };
  const auto refusal_beside = [&](const PeerOptions& options) {
    return refusal_of({handles[0], device().make_peer_group(options)->handle()});
  };
  EXPECT_THAT(refusal_of({handles[0]}), HasSubstr("one handle for each rank"));
  EXPECT_THAT(refusal_of({handles[1], handles[0]}), HasSubstr("rank order"));
  EXPECT_THAT(refusal_of({handles[0], ""}), HasSubstr("rank 1: its handle is not"));
  EXPECT_THAT(refusal_of(unconnected({.size = 2}).handles()), HasSubstr("another group's"));
  EXPECT_THAT(refusal_beside({.rank = 1, .size = 3}), HasSubstr("another size"));
  EXPECT_THAT(refusal_beside({.rank = 1, .size = 2, .registered_bytes = 8}),
              HasSubstr("registered memory"));
  EXPECT_THAT(refusal_beside({.rank = 1, .size = 2, .max_sms = 8}), HasSubstr("limit of SMs"));
  const std::string released = device().make_peer_group({.rank = 1, .size = 2})->handle();
  EXPECT_THAT(refusal_of({handles[0], released}), HasSubstr("rank 1 has left"));

  std::string host;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> host;
  std::string foreign = handles[1];
  foreign.replace(foreign.find(host), host.size(), "elsewhere");
  EXPECT_THAT(refusal_of({handles[0], foreign}), HasSubstr("another host"));

  EXPECT_FALSE(team.groups[0]->beats_communicator(1));
  EXPECT_THAT(error_of([&] { team.groups[0]->verify(stream(), 1s); }), HasSubstr("not connected"));
  EXPECT_THAT(error_of([&] { team.groups[0]->all_reduce({}, {}, Shots::kAuto, stream()); }),
              HasSubstr("not connected"));
  EXPECT_EQ(refusal_of(handles), "(no error)");
  EXPECT_TRUE(team.groups[0]->beats_communicator(1));
}

TEST_F(PeerFailures, BadOptionsAreRefusedByName) {
  const auto refusal_of = [&](const PeerOptions& options) {
    return error_of([&] {
      device().make_peer_group(options)->connect(std::vector<std::string>(options.size));
    });
  };
  EXPECT_THAT(refusal_of({.rank = 2, .size = 2}), HasSubstr("outside the group"));
  EXPECT_THAT(refusal_of({.registered_bytes = SIZE_MAX}), HasSubstr("registered_bytes"));
  EXPECT_THAT(refusal_of({.max_sms = -1}), HasSubstr("max_sms"));
  EXPECT_THAT(refusal_of({.patience = 0s}), HasSubstr("patience"));
  EXPECT_THAT(refusal_of({.size = 9}), HasSubstr("number of ranks is 9, not from 1 to 8"));
}

}  // namespace
}  // namespace weft::test
