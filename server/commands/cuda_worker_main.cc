// `weft-worker-cuda`: all that `weft` needs CUDA for. `weft` runs it, and has checked its
// arguments.
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "weft/engine/backend/cuda/cuda_device.h"
#include "weft/server/commands/command_line.h"
#include "weft/server/rpc/grpc_log.h"

namespace {

std::string driver_or_problem() try {
  return weft::describe_cuda();
} catch (const std::exception& error) {
  return error.what();
}

}  // namespace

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
    std::cout << weft::cuda_device_count() << ' ' << driver_or_problem();
    return EXIT_SUCCESS;
  }
  if (!words.empty() && words[0] == "rank") {
    const weft::CommandLine line = weft::parse_command_line({argv, argv + argc});
    const weft::Log log(line.log);
    const weft::GrpcLog grpc_log;
    const auto& command = std::get<weft::RankCommand>(line.command);
    weft::run_rank(command, [&] {
      const weft::PlacementOptions& wanted = command.placement;
      const int gpu =
          command.uuid.empty() ? wanted.gpus.at(0) : weft::cuda_device_index(command.uuid);
      return weft::RankDevice{weft::make_cuda_device(gpu, wanted.max_capability),
                              "cuda:" + std::to_string(gpu)};
    });
  }
  std::cerr << "usage: weft-worker-cuda count | rank ARGUMENTS | offline ARGUMENTS\n"
               "  `weft` runs this program for you\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return EXIT_FAILURE;
}
