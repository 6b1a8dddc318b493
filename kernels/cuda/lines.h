// Rows lie in shared memory in lines of 128 bytes, the widest swizzle that wgmma reads. The swizzle
// repeats after eight lines.
#pragma once

namespace weft::cuda {

inline constexpr int kLineBytes = 128;
inline constexpr int kSwizzleBytes = 8 * kLineBytes;
// The part of a line that one instruction multiplies.
inline constexpr int kMmaBytes = 32;
inline constexpr int kLineSlices = kLineBytes / kMmaBytes;

}  // namespace weft::cuda
