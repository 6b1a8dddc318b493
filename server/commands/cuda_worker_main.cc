// `weft-worker-cuda`: all that `weft` needs CUDA for. `weft` runs it, and has checked its
// arguments.
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "weft/engine/backend/cuda/cuda_device.h"
#include "weft/server/commands/command_line.h"
#include "weft/server/worker/worker.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && words[0] == "offline") {
    const weft::CommandLine line = weft::parse_command_line({argv + 1, argv + argc});
    const weft::Log log(line.log);
    const auto& command = std::get<weft::OfflineCommand>(line.command);
    const weft::PlacementOptions& wanted = command.placement;
    const auto open_gpu = [&](int /*threads*/) {
      return weft::make_cuda_device(wanted.gpus.empty() ? 0 : wanted.gpus.front(),
                                    wanted.max_capability);
    };
    weft::run_offline(command, open_gpu, std::cout);
    return EXIT_SUCCESS;
  }
  if (words.size() == 1 && words[0] == "count") {
    const int count = weft::cuda_device_count();
    std::cout << count << '\n';
    for (int gpu = 0; gpu < count; ++gpu) std::cout << weft::cuda_device_bytes(gpu) << '\n';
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
               "                        | offline ARGUMENTS\n"
               "  `weft` runs this program for you\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return EXIT_FAILURE;
}
