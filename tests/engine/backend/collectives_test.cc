#include <algorithm>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/ranks.h"

namespace weft::test {
namespace {

class Collectives : public testing::TestWithParam<int> {
 protected:
  // More than one piece of the shared memory, and no multiple of it.
  static constexpr int kColumns = 70'001;

  template <typename Body>
  auto in_group(Body body) {
    const std::string id = device_->new_group_id();
    return on_ranks(GetParam(), [&](int rank) {
      const auto group = device_->join({.id = id, .rank = rank, .size = GetParam()});
      return body(*group, *device_->make_stream(StreamRole::kCollective));
    });
  }

  std::unique_ptr<Device> device_ = make_cpu_device({});
};

float value_at(int rank, int column) {
  return 1.0F / static_cast<float>(1 + rank + column % 97);
}

TEST_P(Collectives, AllReduceSumsInRankOrder) {
  std::vector<float> expected(kColumns);
  for (int rank = 0; rank < GetParam(); ++rank) {
    for (int i = 0; i < kColumns; ++i) expected[i] += value_at(rank, i);
  }
  const auto sums = in_group([](Communicator& group, Stream& stream) {
    std::vector<float> values(kColumns);
    for (int i = 0; i < kColumns; ++i) values[i] = value_at(group.rank(), i);
    group.all_reduce(Matrix::dense(values.data(), DType::kF32, 1, kColumns), stream);
    stream.synchronize();
    return values;
  });
  for (const auto& sum : sums) EXPECT_TRUE(sum == expected);
}

TEST_P(Collectives, ReduceScatterSumsEachRanksOwnShare) {
  const auto shares = in_group([](Communicator& group, Stream& stream) {
    std::vector<float> values(group.size() * kColumns);
    for (int i = 0; i < std::ssize(values); ++i) values[i] = value_at(group.rank(), i);
    group.reduce_scatter(Matrix::dense(values.data(), DType::kF32, group.size(), kColumns), stream);
    stream.synchronize();
    return std::vector(values.begin() + group.rank() * kColumns,
                       values.begin() + (group.rank() + 1) * kColumns);
  });
  for (int i = 0; i < GetParam() * kColumns; ++i) {
    float expected = 0;
    for (int rank = 0; rank < GetParam(); ++rank) expected += value_at(rank, i);
    ASSERT_EQ(shares[i / kColumns][i % kColumns], expected) << i;
  }
}

TEST_P(Collectives, AllGatherFillsInTheOtherRanksRows) {
  std::vector<float> expected(GetParam() * kColumns);
  for (int i = 0; i < std::ssize(expected); ++i) expected[i] = value_at(i / kColumns, i);
  const auto gathered = in_group([&](Communicator& group, Stream& stream) {
    std::vector<float> values(expected.size());
    const int own = group.rank() * kColumns;
    std::copy_n(&expected[own], kColumns, &values[own]);
    group.all_gather(Matrix::dense(values.data(), DType::kF32, group.size(), kColumns), stream);
    stream.synchronize();
    return values;
  });
  for (const auto& values : gathered) EXPECT_TRUE(values == expected);
}

// Rank r is the root of r rows, so rank 0's part is empty.
std::vector<Rooted> growing_parts(std::vector<float>& values, int ranks, int columns) {
  const Matrix all = Matrix::dense(values.data(), DType::kF32, ranks * ranks, columns);
  std::vector<Rooted> parts(ranks);
  for (int root = 0; root < ranks; ++root) {
    parts[root] = {all.slice_rows({root * ranks, root * ranks + root}), root};
  }
  return parts;
}

TEST_P(Collectives, BroadcastSpreadsEachRootsRows) {
  const int ranks = GetParam();
  const auto results = in_group([&](Communicator& group, Stream& stream) {
    std::vector<float> values(ranks * ranks * kColumns);
    for (int i = 0; i < std::ssize(values); ++i) values[i] = value_at(group.rank(), i);
    group.broadcast(growing_parts(values, ranks, kColumns), stream);
    stream.synchronize();
    return values;
  });
  for (int rank = 0; rank < ranks; ++rank) {
    for (int i = 0; i < std::ssize(results[rank]); ++i) {
      const auto [root, row] = std::div(i / kColumns, ranks);
      if (results[rank][i] != value_at(row < root ? root : rank, i)) FAIL() << rank << ", " << i;
    }
  }
}

TEST_P(Collectives, ReduceSumsEachPartAtItsRoot) {
  const int ranks = GetParam();
  const auto results = in_group([&](Communicator& group, Stream& stream) {
    std::vector<float> values(ranks * ranks * kColumns);
    for (int i = 0; i < std::ssize(values); ++i) values[i] = value_at(group.rank(), i);
    group.reduce(growing_parts(values, ranks, kColumns), stream);
    stream.synchronize();
    return values;
  });
  for (int root = 0; root < ranks; ++root) {
    for (int i = root * ranks * kColumns; i < (root * ranks + root) * kColumns; ++i) {
      float expected = 0;
      for (int rank = 0; rank < ranks; ++rank) expected += value_at(rank, i);
      ASSERT_EQ(results[root][i], expected) << root << ", " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ranks, Collectives, testing::Values(1, 2, 3, 5));

TEST(Group, RefusesWhatItCannotDo) {
  const auto device = make_cpu_device({});
  EXPECT_THAT(error_of([&] { device->join({.rank = 2, .size = 2}); }), HasSubstr("outside"));
  EXPECT_THAT(error_of([&] { device->join({.size = 2}); }), HasSubstr("shared memory"));
  float values[4] = {};
  const Matrix column = Matrix::dense(values, DType::kF32, 2, 2).slice_cols({0, 1});
  const auto stream = device->make_stream(StreamRole::kCollective);
  EXPECT_THAT(error_of([&] { device->join({})->all_reduce(column, *stream); }),
              HasSubstr("not contiguous"));
  const Rooted strayed[] = {{Matrix::dense(values, DType::kF32, 1, 4), 1}};
  EXPECT_THAT(error_of([&] { device->join({})->broadcast(strayed, *stream); }),
              HasSubstr("broadcast: the root is 1"));
  const Rooted bytes[] = {{Matrix::dense(values, DType::kI8, 1, 4)}};
  EXPECT_THAT(error_of([&] { device->join({})->reduce(bytes, *stream); }),
              HasSubstr("not a float type"));
}

}  // namespace
}  // namespace weft::test
