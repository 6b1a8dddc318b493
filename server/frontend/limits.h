// The limits on what clients send and hold, for every API. They lie far above real use.
#pragma once

#include <chrono>
#include <cstddef>

namespace weft {

// Of a gRPC message or an HTTP body. Room for a prompt of a million tokens.
inline constexpr std::size_t kMaxRequestBytes = 8 << 20;
inline constexpr int kMaxJsonDepth = 64;

inline constexpr int kMaxPrompts = 2048;
inline constexpr int kMaxChoicesPerPrompt = 128;
inline constexpr int kMaxChoices = 4096;  // Of all of a request's prompts.

// Each stop string costs time for each token, on a thread that all answers share.
inline constexpr int kMaxStopStrings = 256;
inline constexpr int kMaxStopStringBytes = 4096;

// These two are OpenAI's, and hold for either sign. kMaxLogitBiases limits the entries.
inline constexpr double kMaxLogitBias = 100;
inline constexpr double kMaxPenalty = 2;

inline constexpr int kMaxTools = 1024;
inline constexpr int kMaxCacheSaltBytes = 1024;
inline constexpr int kMaxRequestIdBytes = 128;

// What the inputs of all open requests may take in the front-end's memory.
inline constexpr std::size_t kMaxQueueBytes = std::size_t{1} << 30;
// What the choices of all open requests may take there to follow their grammars.
inline constexpr std::size_t kMaxMatcherBytes = std::size_t{2} << 30;
// Of one answer that its client has not taken: about a million tokens without alternatives.
inline constexpr std::size_t kMaxBufferedBytes = 64 << 20;
// A client that takes nothing of what is being written to it for this long is dropped.
inline constexpr std::chrono::seconds kStallLimit{60};

}  // namespace weft
