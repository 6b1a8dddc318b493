#include "weft/server/commands/doctor.h"

#include <fmt/core.h>

#include <filesystem>
#include <ostream>

#include "weft/server/fleet/local_workers.h"
#include "weft/server/rpc/worker_group.h"

namespace weft {
namespace {

// What NVIDIA advises for a container that runs NCCL.
constexpr std::uintmax_t kAdvisedSharedBytes = std::uintmax_t{1} << 30;

class Report {
 public:
  explicit Report(std::ostream& out) : out_(out) {}

  void pass(std::string_view check, std::string_view text) { print("ok", check, text); }
  void warn(std::string_view check, std::string_view text) { print("warning", check, text); }
  void fail(std::string_view check, std::string_view text) {
    print("FAILED", check, text);
    ++failures_;
  }
  int failures() const { return failures_; }

 private:
  // At once, since the next check may take minutes to fail.
  void print(std::string_view verdict, std::string_view check, std::string_view text) {
    constexpr int kMargin = 24;
    out_ << fmt::format("{:<{}}", fmt::format("{:<9}{}", verdict, check), kMargin);
    for (const char letter : text) out_ << letter << std::string(letter == '\n' ? kMargin : 0, ' ');
    out_ << '\n' << std::flush;
  }

  std::ostream& out_;
  int failures_ = 0;
};

void check_shared_memory(const Placement& placement, Report& report) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::space("/dev/shm", error).available;
  const std::string text =
      error ? "/dev/shm: " + error.message() : fmt::format("{} MiB free in /dev/shm", bytes >> 20);
  if (!placement.on_cuda()) return report.pass("shared memory", text + "; CPU ranks need none");
  if (placement.ranks == 1 || (!error && bytes >= kAdvisedSharedBytes)) {
    return report.pass("shared memory", text);
  }
  report.warn("shared memory", text +
                                   ", and NCCL may need 1,024\n  start a container with "
                                   "--shm-size 1g or --ipc host");
}

// Alone, so that one that fails hides no other. Returns those that work.
Placement check_gpus(const Placement& all, Report& report) {
  Placement working = all;
  working.gpus.clear();
  for (const int gpu : all.gpus) {
    const std::string check = fmt::format("GPU {}", gpu);
    LocalWorkers worker({.gpus = {gpu}, .max_capability = all.max_capability}, {});
    try {
      const WorkerInfo info = worker.gather({}).front()->info();
      report.pass(check, fmt::format("{}, {} GiB", info.rank.device_name, info.device_bytes >> 30));
      working.gpus.push_back(gpu);
    } catch (const GroupEnded& end) {
      report.fail(check, worker.dismiss(end) + "\n  nvidia-smi and dmesg tell more");
    }
  }
  working.ranks = static_cast<int>(working.gpus.size());
  return working;
}

void check_links(const Placement& placement, Report& report) {
  if (placement.ranks < 2) return report.pass("links", "not needed by fewer than two ranks");
  const std::string works = fmt::format("{} ranks got the right sums", placement.ranks);
  LocalWorkers workers(placement, {});
  const char* check = "peer access";
  try {
    WorkerGroup group(workers.gather({}));
    const PeerAccess access = group.probe_peers();
    if (access.problem.empty()) {
      report.pass(check, works);
    } else {
      report.warn(check,
                  access.problem + "\n  decoding is slower without it" +
                      (access.broken ? "; turn off ACS and the IOMMU between the GPUs" : ""));
    }
    check = placement.on_cuda() ? "NCCL" : "all-reduce";
    group.join({.size = placement.ranks, .avoid_peer_access = access.broken});
    report.pass(check, works);
  } catch (const GroupEnded& end) {
    report.fail(check, workers.dismiss(end));
  }
}

}  // namespace

void run_doctor(const DoctorCommand& command, std::ostream& out) {
  Report report(out);
  PlacementOptions wanted = command.placement;
  const Machine machine = inspect_machine(wanted.device);
  if (machine.gpus > 0) {
    report.pass("driver", machine.driver);
  } else if (wanted.device == DeviceChoice::kCuda || !wanted.gpus.empty()) {
    report.fail("driver", machine.driver);
  } else if (wanted.device == DeviceChoice::kAuto) {
    report.warn("driver", machine.driver + "\n  until then, Weft runs on the CPU");
  }

  if (report.failures() == 0) {
    wanted.ranks = machine.gpus > 0 ? machine.gpus : 2;
    Placement placement = place_ranks(wanted, machine);
    check_shared_memory(placement, report);
    if (placement.on_cuda()) placement = check_gpus(placement, report);
    check_links(placement, report);
  }
  if (report.failures() > 0) {
    throw std::runtime_error(fmt::format("{} of the checks failed", report.failures()));
  }
}

}  // namespace weft
