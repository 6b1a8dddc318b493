// Groups whose ranks are processes, as a server's are. The test is rank 0, and starts its own
// program again for each other rank.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iterator>
#include <optional>
#include <thread>

#include "peer_test.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {
namespace {

class Processes : public PeerTest {
 protected:
  static constexpr int kRanks = 3;

  void SetUp() override {
    PeerTest::SetUp();
    if (IsSkipped()) return;
    if (const char* rank = std::getenv(kRankVariable)) {
      rank_ = std::stoi(rank);
      board_ = std::getenv(kBoardVariable);
      return;
    }
    board_ = folder_.emplace().path();
    for (int rank = 1; rank < kRanks; ++rank) start(rank);
  }

  void TearDown() override {
    PeerTest::TearDown();
    for (const pid_t child : children_) {
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0) << "another rank failed";
    }
  }

  int rank() const { return rank_; }

  // Waits for all ranks, and returns what each has given.
  std::vector<std::string> gather(const std::string& own = {}) {
    const auto note = [&, round = std::to_string(rounds_++)](int rank) {
      return board_ / (round + "." + std::to_string(rank));
    };
    const auto draft = note(rank_).concat(".draft");
    std::ofstream(draft, std::ios::binary) << own;
    std::filesystem::rename(draft, note(rank_));

    const auto deadline = std::chrono::steady_clock::now() + 3 * kPatience;
    std::vector<std::string> all(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      while (!std::filesystem::exists(note(rank))) {
        if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("a rank is lost");
        std::this_thread::sleep_for(2ms);
      }
      std::ifstream file(note(rank), std::ios::binary);
      all[rank].assign(std::istreambuf_iterator(file), {});
    }
    return all;
  }

  Team join_team(std::chrono::milliseconds patience, StreamRole role = StreamRole::kCompute) {
    Team team;
    team.groups.resize(kRanks);
    team.streams.resize(kRanks);
    team.groups[rank_] = device().make_peer_group({rank_, kRanks, 1 << 20, 4, patience});
    team.streams[rank_] = device().make_stream(role);
    team.groups[rank_]->connect(gather(team.groups[rank_]->handle()));
    gather();
    return team;
  }

  std::unique_ptr<Communicator> join_communicator() {
    // NCCL takes ranks on one card only if they seem to be on different hosts.
    setenv("NCCL_HOSTID", std::to_string(rank_).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    const std::string id = gather(rank_ == 0 ? device().new_group_id() : "")[0];
    return device().join({.id = id, .rank = rank_, .size = kRanks, .avoid_peer_access = true});
  }

 private:
  static constexpr const char* kRankVariable = "WEFT_TEST_RANK";
  static constexpr const char* kBoardVariable = "WEFT_TEST_BOARD";

  void start(int rank) {
    std::string program = std::filesystem::read_symlink("/proc/self/exe");
    std::string filter = std::string("--gtest_filter=Processes.") +
                         testing::UnitTest::GetInstance()->current_test_info()->name();
    std::string brief = "--gtest_brief=1";
    char* const arguments[] = {program.data(), filter.data(), brief.data(), nullptr};
    std::string rank_setting = kRankVariable + ("=" + std::to_string(rank));
    std::string board_setting = kBoardVariable + ("=" + board_.string());
    std::vector<char*> environment{rank_setting.data(), board_setting.data()};
    for (char** setting = environ; *setting != nullptr; ++setting) environment.push_back(*setting);
    environment.push_back(nullptr);
    pid_t child = 0;
    ASSERT_EQ(posix_spawn(&child, arguments[0], nullptr, nullptr, arguments, environment.data()),
              0);
    children_.push_back(child);
  }

  int rank_ = 0;
  std::optional<TempFolder> folder_;
  std::filesystem::path board_;
  int rounds_ = 0;
  std::vector<pid_t> children_;
};

TEST_F(Processes, PeersSumEachOthersMemory) {
  for (const StreamRole role : {StreamRole::kCompute, StreamRole::kCollective}) {
    Team team = join_team(kPatience, role);
    team.run([](int /*rank*/, PeerGroup& group, Stream& on) { group.verify(on, kPatience); });
    for (const Shots shots : {Shots::kOne, Shots::kTwo}) {
      for (const bool registered : {false, true}) {
        expect_plain_sum(team, {DType::kF16, 7, 2051, shots, registered, coin()}, one_of({0, 1}));
        expect_fused_sum(team, {DType::kBF16, 9, 592, shots, registered, coin()});
        expect_fused_sum(team, {DType::kF16, 3, 18432, shots, registered, coin()});
      }
    }
  }
}

TEST_F(Processes, PeersOutliveARankThatHasReleasedItsMemory) {
  Team team = join_team(300ms);
  if (rank() == 0) team.groups[0].reset();
  gather();
  if (rank() == 0) return;
  EXPECT_THAT(error_of([&] { team.groups[rank()]->verify(stream(), 2s); }),
              HasSubstr("gave up waiting for rank 0"));
  EXPECT_EQ(download(upload(std::vector{7}), 1), std::vector{7});
}

TEST_F(Processes, ACommunicatorReducesScattersAndGathersEqualShares) {
  constexpr int kCols = 333;
  const auto group = join_communicator();
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    for (const int count : {0, kRanks, 7 * kRanks}) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << ", " << count << " rows");
      std::vector<float> values(count * kCols);
      std::vector<double> sums(values.size());
      for (int i = 0; i < std::ssize(values); ++i) {
        values[i] = (rank() + 1) * (i % 37);
        sums[i] = (1 + 2 + 3) * (i % 37);
      }
      const Matrix at_once = matrix_of(values, dtype, count, kCols);
      group->all_reduce(at_once, stream());
      EXPECT_EQ(read(at_once), sums);

      const Matrix in_shares = matrix_of(values, dtype, count, kCols);
      group->reduce_scatter(in_shares, stream());
      const std::vector<double> own = read(group->own_share(in_shares));
      EXPECT_TRUE(all_close(own, std::span(sums).subspan(rank() * own.size(), own.size()), 0, 0));
      group->all_gather(in_shares, stream());
      EXPECT_EQ(read(in_shares), sums);
    }
  }
  gather();
}

TEST_F(Processes, ACommunicatorReducesAndBroadcastsUnequalShares) {
  const auto group = join_communicator();
  EXPECT_EQ(std::getenv("NCCL_P2P_DISABLE") != nullptr, on_cuda());

  constexpr int kRows = 5;
  constexpr int kCols = 333;
  std::vector<float> values(kRows * kCols);
  std::vector<double> sums(values.size());
  for (int i = 0; i < std::ssize(values); ++i) {
    values[i] = (rank() + 1) * (i % 37);
    sums[i] = (1 + 2 + 3) * (i % 37);
  }
  const Matrix rows = matrix_of(values, DType::kBF16, kRows, kCols);
  const Rooted shares[] = {
      {rows.slice_rows({0, 4}), 2}, {rows.slice_rows({4, 4}), 1}, {rows.slice_rows({4, 5}), 0}};
  group->reduce(shares, stream());
  group->broadcast(shares, stream());
  EXPECT_EQ(read(rows), sums);
  gather();
}

}  // namespace
}  // namespace weft::test
