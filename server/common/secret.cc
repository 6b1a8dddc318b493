#include "weft/server/common/secret.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <array>
#include <stdexcept>
#include <vector>

namespace weft {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

// Hashing takes longer for a longer text, so each is padded to a multiple of this.
constexpr std::size_t kPaddedBytes = 1 << 10;

Digest digest_of(std::string_view text) {
  std::vector<unsigned char> padded((text.size() / kPaddedBytes + 1) * kPaddedBytes);
  text.copy(reinterpret_cast<char*>(padded.data()), text.size());
  padded[text.size()] = 1;  // Tells the padding from zeros that end the text.
  Digest digest{};
  if (SHA256(padded.data(), padded.size(), digest.data()) == nullptr) {
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  }
  return digest;
}

}  // namespace

bool is_same_secret(std::string_view secret, std::string_view offered) {
  return CRYPTO_memcmp(digest_of(secret).data(), digest_of(offered).data(), sizeof(Digest)) == 0;
}

}  // namespace weft
