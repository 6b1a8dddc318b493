#include "weft/server/commands/worker_command.h"

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/server/worker/worker.h"

namespace weft {

void run_worker_command(const WorkerCommand& command) {
  // A named GPU is checked when it is opened, which spares each worker a search of its own.
  const PlacementOptions& wanted = command.placement;
  const Placement placement =
      wanted.gpus.empty() ? place_ranks(wanted, inspect_machine(wanted.device))
                          : Placement{.gpus = wanted.gpus, .max_capability = wanted.max_capability};
  if (placement.on_cuda()) {
    become(cuda_worker_program(placement, command.rank, command.join));
  }
  const auto open_cpu = [&] { return make_cpu_device({.threads = placement.threads}); };
  run_worker({command.join, command.rank, "cpu", open_cpu});
}

}  // namespace weft
