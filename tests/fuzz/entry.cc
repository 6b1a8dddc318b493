// Joins the target that WEFT_FUZZ_TARGET names to libFuzzer.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "json_mutator.h"
#include "targets.h"

namespace {

std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  weft::fuzz::WEFT_FUZZ_TARGET(as_text(data, size));
  return 0;
}

// Most changes of bytes break JSON's syntax, and so reach no code of ours.
std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                    unsigned seed) {
  const auto mutate_bytes = [](std::string& text) {
    const std::size_t used = text.size();
    text.resize(used + 32);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), used, text.size()));
  };
  const std::optional<std::string> json =
      seed % 4 == 0 ? std::nullopt
                    : weft::fuzz::mutate_json(as_text(data, size), seed, mutate_bytes);
  if (!json || json->size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(*json, data);
  return json->size();
}

}  // extern "C"
