// Byte-pair encoding of one word.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace weft {

struct BpeOptions {
  std::vector<std::pair<std::string, int32_t>> vocab{};
  std::vector<std::pair<std::string, std::string>> merges{};  // The first applies first.
  // A character that is not in the vocabulary becomes its byte tokens, else this, else nothing.
  std::optional<std::string> unk_token{};
  bool byte_fallback = false;
  bool fuse_unk = false;       // One unk_token for a whole run of unknown characters.
  bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
};

class Bpe {
 public:
  // Throws std::runtime_error if a merge or unk_token names a token that is not in the vocabulary.
  explicit Bpe(const BpeOptions& options);

  // Appends to `ids`, in O(n log n) time: without a pre-tokenizer, the whole text is one word.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

  // encode() appends at least this many. Far cheaper, since it merges nothing.
  size_t fewest_tokens(std::string_view word) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t id;
  };
  struct StringHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::optional<int32_t> find(std::string_view token) const;
  const Merge* find_merge(int32_t left, int32_t right) const;
  std::vector<int32_t> characters(std::string_view word) const;
  void merge(std::vector<int32_t>& symbols) const;

  std::unordered_map<std::string, int32_t, StringHash, std::equal_to<>> ids_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<std::optional<int32_t>, 256> byte_ids_{};
  std::optional<int32_t> unk_id_;
  size_t longest_token_bytes_ = 1;
  bool fuse_unk_;
  bool ignore_merges_;
};

}  // namespace weft
