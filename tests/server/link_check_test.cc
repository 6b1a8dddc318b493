// What the front-end does about links that are missing or broken, with workers that only talk.
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <thread>

#include "weft/server/common/version.h"
#include "weft/server/launcher/private_socket.h"
#include "weft/server/rpc/worker_group.h"
#include "weft/tests/support/errors.h"
#include "weft/wire/worker.grpc.pb.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using Stage = wire::Command::BodyCase;

constexpr int kRanks = 3;

// What rank 1 does wrong.
struct Fault {
  Stage problem_at = Stage::BODY_NOT_SET;
  Stage hang_at = Stage::BODY_NOT_SET;
};

void answer(const wire::Command& command, int rank, const Fault& fault, wire::Report& report) {
  if (command.has_new_group()) report.mutable_group_id();
  if (command.has_verify_group()) report.mutable_verified();
  wire::PeerState* state = nullptr;
  if (command.has_load()) {
    // Only links that are there and do not work would make NCCL hang.
    EXPECT_EQ(command.load().group().avoid_peer_access(), fault.problem_at == Stage::kVerifyPeers);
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

void act_as_worker(const std::string& address, int rank, const Fault& fault) {
  const auto stub =
      wire::Coordinator::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()));
  grpc::ClientContext context;
  const auto stream = stub->Join(&context);
  wire::Report hello;
  hello.set_rank(rank);
  hello.mutable_hello()->set_version(kVersion);
  hello.mutable_hello()->set_sm_count(rank == 1 ? 114 : 132);
  stream->Write(hello);
  for (wire::Command command; stream->Read(&command);) {
    if (rank == 1 && fault.hang_at == command.body_case()) continue;
    wire::Report report;
    report.set_epoch(command.epoch());
    answer(command, rank, fault, report);
    stream->Write(report);
  }
}

Hardware bring_up(const Fault& fault, std::optional<Reduce> reduce = {}) {
  const PrivateSocket socket;
  std::vector<std::jthread> workers(kRanks);
  const bool hangs = fault.hang_at != Stage::BODY_NOT_SET;
  WorkerGroup group(socket.address(), kRanks, 1, {.communicator = hangs ? 2s : 60s});
  for (int rank = 0; rank < kRanks; ++rank) {
    workers[rank] = std::jthread(act_as_worker, socket.address(), rank, fault);
  }
  group.gather();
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
                testing::AllOf(HasSubstr("rank 1 did not finish its first all-reduce within 2 s"),
                               HasSubstr("NCCL_P2P_DISABLE=1")));
  }
}

}  // namespace
}  // namespace weft::test
