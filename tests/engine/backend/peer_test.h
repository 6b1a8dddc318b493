// A fixture for peer groups whose ranks share the test's device, each with a stream of its own.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "../../kernels/row_op_test.h"
#include "weft/tests/support/ranks.h"

namespace weft::test {

using namespace std::chrono_literals;

// The ranks of a group that are in this process, by rank. The others' entries are null.
struct Team {
  std::vector<std::unique_ptr<PeerGroup>> groups;
  std::vector<std::unique_ptr<Stream>> streams;

  int size() const { return static_cast<int>(groups.size()); }
  std::vector<std::string> handles() const;

  // Calls body(rank, group, stream) on a thread for each rank, and waits for their streams. On a
  // GPU it must not allocate, free or be the first to launch an operator.
  void run(const std::function<void(int, PeerGroup&, Stream&)>& body);
};

struct Case {
  DType dtype = DType::kBF16;
  int rows = 0;
  int cols = 0;
  Shots shots = Shots::kAuto;
  bool registered = false;
  bool in_place = false;
};

class PeerTest : public RowOpTest {
 protected:
  // Long enough for a busy machine.
  static constexpr auto kPatience = 20s;

  Team unconnected(PeerOptions options, StreamRole role = StreamRole::kCompute);
  Team connected(const PeerOptions& options, StreamRole role = StreamRole::kCompute);
  // A copy of `matrix` in the group's registered memory.
  Matrix registered_copy(const Matrix& matrix, PeerGroup& group, std::size_t offset = 0);

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[random()() % choices.size()];
  }
  bool coin() { return one_of({false, true}); }
  Case random_case(DType dtype, int rows, int cols);

  // These draw the inputs of all ranks, so ranks in other processes draw the same.
  // The rows start `shift` elements into their memory.
  void expect_plain_sum(Team& team, const Case& c, int shift = 0);
  // With every option of AddNorm at random.
  void expect_fused_sum(Team& team, const Case& c);

 private:
  Matrix sum_of(const std::vector<Matrix>& terms);
  AddNorm random_recipe(const Case& c);
  AddNorm completed(AddNorm recipe, const Matrix& branch);
};

}  // namespace weft::test
