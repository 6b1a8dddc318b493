// Tells two checkpoints apart in milliseconds.
#pragma once

#include <cstdint>
#include <filesystem>

namespace weft {

// A hash of the configs and, unless they are made up, of samples from all over the weights' files.
// It guards against mistakes, not against malice. Throws, as loading would, if a file is missing.
std::uint64_t checkpoint_fingerprint(const std::filesystem::path& folder, bool with_weights);

}  // namespace weft
