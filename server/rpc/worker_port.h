// Where workers join: checks each at the door, and ends the link of one that freezes.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "weft/server/common/tls.h"
#include "weft/server/rpc/worker_link.h"

namespace weft {

struct WorkerTerms {
  std::filesystem::path model_folder{};  // Empty if no model will be loaded.
  bool with_weights = true;
  std::uint64_t fingerprint = 0;
  // Without a sign of life, or without progress in a step.
  std::chrono::duration<double> timeout{30};
  std::string token{};  // None is asked for if it is empty.
  std::optional<ServerTls> tls{};
};

class WorkerPort {
 public:
  // Gets each worker that has said hello, also one with a problem. Returns why it is turned away
  // for good, or nothing. Several threads may call at once.
  using Admit = std::function<std::string(const std::shared_ptr<WorkerLink>&)>;

  WorkerPort(WorkerTerms terms, Admit admit);
  // Dismisses the workers.
  ~WorkerPort();

  // Becomes the owner of a connected socket, which does not block.
  void adopt(int socket);

 private:
  class Service;

  std::unique_ptr<Service> service_;
};

}  // namespace weft
