#include <algorithm>

#include "row_op_test.h"

namespace weft::test {
namespace {

using Bytes = std::vector<std::byte>;

class CopyBlocksTest : public RowOpTest {
 protected:
  static constexpr int kBlocks = 7;
  static constexpr int kPages = 6;

  Bytes random_pool(int page_bytes) {
    Bytes bytes(kPages * kBlocks * page_bytes);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random()());
    return bytes;
  }

  // As the KV pool is laid out: [pages][blocks][page_bytes].
  static BlockPages in_pool(std::byte* pool, int block, int page_bytes) {
    return {pool + block * page_bytes, kBlocks * page_bytes};
  }

  static void copy_by_loop(Bytes& pool, int from, int to, int page_bytes) {
    for (int page = 0; page < kPages; ++page) {
      for (int i = 0; i < page_bytes; ++i) {
        pool[(page * kBlocks + to) * page_bytes + i] =
            pool[(page * kBlocks + from) * page_bytes + i];
      }
    }
  }

  void copy(const std::vector<CopyBlocks::Copy>& copies, int page_bytes) {
    stream().launch(
        CopyBlocks{upload(copies), static_cast<int>(copies.size()), kPages, page_bytes});
  }
};

TEST_F(CopyBlocksTest, CopiesEveryPageOfTheNamedBlocksAndNothingElse) {
  for (const int page_bytes : {16, 4112, 65536}) {
    Bytes expected = random_pool(page_bytes);
    std::byte* pool = upload(expected);
    std::vector<CopyBlocks::Copy> copies;
    for (const auto& [from, to] : {std::pair{2, 0}, {2, 6}, {5, 3}}) {
      copies.push_back({in_pool(pool, from, page_bytes), in_pool(pool, to, page_bytes)});
      copy_by_loop(expected, from, to, page_bytes);
    }
    copy(copies, page_bytes);
    EXPECT_TRUE(download(pool, expected.size()) == expected) << page_bytes;
  }
}

TEST_F(CopyBlocksTest, ABlockComesBackFromTheHostUnchanged) {
  constexpr int kPageBytes = 8208;
  Bytes expected = random_pool(kPageBytes);
  std::byte* pool = upload(expected);
  // As large as a swap space, which is pinned in another way than a small buffer.
  constexpr std::size_t kHostBytes = 256 << 20;
  const Buffer host = device().allocate_host(kHostBytes);
  const BlockPages swapped{host.get() + kHostBytes - kPages * kPageBytes, kPageBytes};

  copy({{in_pool(pool, 4, kPageBytes), swapped}}, kPageBytes);
  stream().synchronize();
  for (int page = 0; page < kPages; ++page) {
    EXPECT_TRUE(std::equal(swapped.page(page), swapped.page(page + 1),
                           &expected[(page * kBlocks + 4) * kPageBytes]));
  }
  copy({{swapped, in_pool(pool, 1, kPageBytes)}}, kPageBytes);
  copy_by_loop(expected, 4, 1, kPageBytes);
  EXPECT_TRUE(download(pool, expected.size()) == expected);
}

TEST_F(CopyBlocksTest, NothingToCopyNeedsNoArrays) {
  EXPECT_NO_THROW(stream().launch(CopyBlocks{.pages = 2, .page_bytes = 16}));
}

TEST_F(CopyBlocksTest, RefusesBadArguments) {
  EXPECT_THAT(refusal(CopyBlocks{.pages = 2, .page_bytes = 24}), HasSubstr("multiple"));
  EXPECT_THAT(refusal(CopyBlocks{.count = 1, .pages = 2, .page_bytes = 16}), HasSubstr("is null"));
}

}  // namespace
}  // namespace weft::test
