// How many more KV blocks the running sequences will need, until they are expected to end.
#pragma once

#include <algorithm>
#include <array>

namespace weft {

// Time is counted in the steps that fill one block, so each sequence takes a block in each period.
class BlockForecast {
 public:
  // 4,096 tokens in blocks of 32. Looking further, one request with a vast max_tokens could claim
  // the whole cache.
  static constexpr int kHorizon = 128;

  struct Growth {
    int blocks = 0;  // That it will still take.
    int freed = 0;   // Those that it has now, but for those that it found computed.
  };

  void add(Growth growth) {
    const int period = std::clamp(growth.blocks, 0, kHorizon);
    ++ending_[period].sequences;
    ending_[period].freed += growth.freed;
  }

  // The most blocks beyond today's that are ever in use.
  int peak() const {
    int growing = 0;
    for (const Ending& ending : ending_) growing += ending.sequences;
    int most = 0;
    for (int period = 0, freed = 0; const Ending& ending : ending_) {
      most = std::max(most, growing * period++ - freed);
      growing -= ending.sequences;
      freed += ending.freed;
    }
    return most;
  }

 private:
  struct Ending {
    int sequences = 0;
    int freed = 0;
  };

  std::array<Ending, kHorizon + 1> ending_{};  // By their last period.
};

}  // namespace weft
