// Added tokens, such as <|im_start|>, are found in a text before it is cut into words.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool single_word = false;  // Not matched next to a letter, a digit or an underscore.
  bool lstrip = false;       // Takes the white space before it along.
  bool rstrip = false;       // Takes the white space after it along.
};

class AddedTokens {
 public:
  // An added token, or else text that holds none.
  struct Piece {
    std::optional<int32_t> id{};
    std::string_view text{};
  };

  void add(AddedToken token);

  // Takes the leftmost token, and the longest of those that start there.
  std::vector<Piece> split(std::string_view text) const;

 private:
  struct TrieNode {
    std::map<char, size_t> children;
    std::optional<AddedToken> token;
  };

  const AddedToken* longest_prefix(std::string_view text) const;

  std::vector<TrieNode> trie_ = std::vector<TrieNode>(1);
};

}  // namespace weft
