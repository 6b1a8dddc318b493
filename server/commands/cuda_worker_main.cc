// `weft-worker-cuda`: all that `weft` needs CUDA for. `weft` runs it, and has checked its
// arguments.
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "weft/engine/backend/cuda/cuda_device.h"
#include "weft/server/worker/worker.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 1 && words[0] == "count") {
    std::cout << weft::cuda_device_count() << '\n';
    return EXIT_SUCCESS;
  }
  if ((words.size() == 4 || words.size() == 5) && words[0] == "join") {
    const int gpu = std::stoi(words[2]);
    const auto most = words[3] == "0" ? std::nullopt : std::optional(std::stoi(words[3]));
    weft::run_worker({.address = words[1],
                      .rank = words.size() == 5 ? std::optional(std::stoi(words[4])) : std::nullopt,
                      .device = "cuda:" + words[2],
                      .open_device = [=] { return weft::make_cuda_device(gpu, most); }});
  }
  std::cerr << "usage: weft-worker-cuda count | join ADDRESS GPU MAX_CAPABILITY|0 [RANK]\n"
               "  `weft serve` and `weft worker` run this program for you\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return EXIT_FAILURE;
}
