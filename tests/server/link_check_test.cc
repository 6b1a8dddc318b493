// What the front-end does about links that are missing or broken, with workers that only talk.
#include "weft/server/rpc/worker_group.h"
#include "weft/tests/support/errors.h"
#include "weft/wire/worker.pb.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Stage = wire::Command::BodyCase;

constexpr int kRanks = 3;

// What rank 1 does wrong.
struct Fault {
  Stage problem_at = Stage::BODY_NOT_SET;
  Stage hang_at = Stage::BODY_NOT_SET;
  bool is_stale = false;
};

void answer(const wire::Command& command, int rank, const Fault& fault, wire::Report& report) {
  if (command.has_new_group()) report.mutable_group_id();
  if (command.has_verify_group()) report.mutable_verified();
  if (command.has_join_group()) {
    // Only links that are there and do not work would make NCCL hang.
    EXPECT_EQ(command.join_group().avoid_peer_access(), fault.problem_at == Stage::kVerifyPeers);
    report.mutable_verified();
  }
  wire::PeerState* state = nullptr;
  if (command.has_load()) {
    report.mutable_loaded()->set_peer_handle("handle " + std::to_string(rank));
  } else if (command.has_make_peers()) {
    EXPECT_EQ(command.make_peers().rank(), rank);
    state = report.mutable_peer_state();
    state->set_handle("handle " + std::to_string(rank));
  } else if (command.has_connect_peers()) {
    EXPECT_THAT(command.connect_peers().handles(),
                testing::ElementsAre("handle 0", "handle 1", "handle 2"));
    state = report.mutable_peer_state();
  } else if (command.has_verify_peers()) {
    state = report.mutable_peer_state();
    state->set_peer_tokens(rank == 1 ? 64 : 256);
  }
  if (rank == 1 && fault.problem_at == command.body_case()) state->set_problem("no way through");
}

class Talker final : public WorkerLink {
 public:
  Talker(int rank, const Fault& fault)
      : rank_(rank), fault_(fault), info_{.sm_count = rank == 1 ? 114 : 132} {}

  const WorkerInfo& info() const override { return info_; }
  bool is_open() const override { return true; }
  void listen(Listener listener) override { listener_ = std::move(listener); }
  void dismiss() override {}

  void send(const wire::Command& command) override {
    if (rank_ == 1 && fault_.hang_at == command.body_case()) return;
    wire::Report report;
    report.set_epoch(command.epoch() - (rank_ == 1 && fault_.is_stale ? 1 : 0));
    answer(command, rank_, fault_, report);
    listener_.on_report(report);
  }

 private:
  int rank_;
  Fault fault_;
  WorkerInfo info_;
  Listener listener_;
};

Hardware bring_up(const Fault& fault, std::optional<Reduce> reduce = {}) {
  WorkerLinks workers(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) workers[rank] = std::make_shared<Talker>(rank, fault);
  WorkerGroup group(workers, {.joining = 100ms, .communicator = 200ms});
  return group.load({.overlap = {.reduce = reduce}}, {}).hardware;
}

TEST(LinkCheck, AGroupHasWhatItsWeakestRankHas) {
  const Hardware hardware = bring_up({});
  EXPECT_EQ(hardware.peer_tokens, 64);
  EXPECT_EQ(hardware.sm_count, 114);
}

TEST(LinkCheck, WithoutPeerAccessAutoFallsBackAndANamedSeamIsRefused) {
  for (const Stage stage : {Stage::kMakePeers, Stage::kConnectPeers, Stage::kVerifyPeers}) {
    EXPECT_EQ(bring_up({.problem_at = stage}).peer_tokens, 0);
    EXPECT_THAT(error_of([&] { bring_up({.problem_at = stage}, Reduce::kPeer); }),
                HasSubstr("--reduce peer cannot work on rank 1: no way through"));
  }
}

TEST(LinkCheck, AFirstAllReduceThatNeverEndsIsAnErrorWithARemedy) {
  for (const Stage stage : {Stage::kVerifyPeers, Stage::kVerifyGroup}) {
    EXPECT_THAT(error_of([&] { bring_up({.hang_at = stage}); }),
                testing::AllOf(HasSubstr("rank 1 did not finish its first all-reduce within 0.2 s"),
                               HasSubstr("NCCL_P2P_DISABLE=1")));
  }
  EXPECT_THAT(error_of([&] { bring_up({.hang_at = Stage::kJoinGroup}); }),
              HasSubstr("rank 1 did not finish joining the others within 0.1 s"));
}

TEST(LinkCheck, AReportFromAnEarlierEpochEndsTheGroup) {
  EXPECT_THAT(error_of([&] { bring_up({.is_stale = true}); }),
              HasSubstr("rank 1 failed: its epoch is"));
}

}  // namespace
}  // namespace weft::test
