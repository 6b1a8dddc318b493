// The `weft` program.
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/server/commands/command_line.h"
#include "weft/server/common/exposure.h"
#include "weft/server/rpc/grpc_log.h"

namespace weft {
namespace {

constexpr int kWrongCommandLine = 2;

// The kernel shows these very bytes in the list of processes.
void blank(std::string_view argument) {
  std::fill_n(const_cast<char*>(argument.data()), argument.size(), '*');
}

void warn_if_open_to_all(const ServeOptions& options) {
  const bool checks_clients =
      !options.frontend.api_keys.empty() ||
      (options.api.tls && options.api.tls->client_certs == ClientCerts::kRequired);
  if (!checks_clients) warn_unless_loopback(options.api.host);
}

void run(const PrintCommand& command) {
  std::cout << command.text;
}

void run(const ServeOptions& options) {
  warn_if_open_to_all(options);
  serve(options);
}

void run(const OverlapBenchOptions& options) {
  run_bench_overlap(options, std::cout);
}

void run(const WorkerCommand& command) {
  run_worker_command(command);
}

void run(const RankCommand& command) {
  run_rank(command, [&] {
    return RankDevice{make_cpu_device({.threads = command.placement.threads.value_or(1)}), "cpu"};
  });
}

void run(const DoctorCommand& command) {
  run_doctor(command, std::cout);
}

void run(const OfflineCommand& command) {
  if (place_ranks(command.placement, inspect_machine(command.placement.device)).on_cuda()) {
    become(cuda_offline_program(command.arguments));
  }
  const auto open_cpu = [](int threads) { return make_cpu_device({.threads = threads}); };
  run_offline(command, open_cpu, std::cout);
}

void run(const ClientCommand& command) {
  const auto act_on = [&](const std::string& address, const std::stop_token& stop) {
    run_client_action(command.action, address, command.api_key, command.tls, std::cout, stop);
  };
  if (const auto* address = std::get_if<std::string>(&command.server)) return act_on(*address, {});
  warn_if_open_to_all(std::get<ServeOptions>(command.server));
  serve(std::get<ServeOptions>(command.server), act_on);
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  std::optional<weft::Log> log;
  try {
    const weft::CommandLine line = weft::parse_command_line({argv, argv + argc});
    std::ranges::for_each(line.secrets, weft::blank);
    log.emplace(line.log);
    const weft::GrpcLog grpc_log;
    std::visit([](const auto& command) { weft::run(command); }, line.command);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    if (log) {
      log->report_failure(error.what());
      return EXIT_FAILURE;
    }
    std::cerr << "error: " << error.what() << '\n';
    std::cerr << "  --help lists the commands, and each command's flags\n";
    return weft::kWrongCommandLine;
  }
}
