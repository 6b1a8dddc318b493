#include "weft/engine/backend/cpu/cpu_device.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <list>
#include <stdexcept>
#include <utility>

#include "weft/engine/backend/cpu/cpu_peers.h"
#include "weft/engine/backend/cpu/cpu_stream.h"
#include "weft/engine/backend/cpu/host_memory.h"
#include "weft/engine/backend/cpu/shared_memory.h"
#include "weft/engine/backend/cpu/shared_memory_group.h"

namespace weft::cpu {
namespace {

// Enqueuing costs little here, so a graph just enqueues again. It exists so that the code around
// graphs, such as padding, runs without a GPU.
class CpuGraph final : public Graph {
 public:
  explicit CpuGraph(std::function<void()> body) : body_(std::move(body)) {}
  void replay() override { body_(); }

 private:
  std::function<void()> body_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(CpuOptions options)
      : options_(std::move(options)),
        info_{.name = fmt::format("CPU, {} thread{}", options_.threads,
                                  options_.threads == 1 ? "" : "s")} {}

  const DeviceInfo& info() const override { return info_; }

  MemoryUse memory() const override {
    const std::size_t page = sysconf(_SC_PAGESIZE);
    return {.total_bytes = sysconf(_SC_PHYS_PAGES) * page,
            .free_bytes = sysconf(_SC_AVPHYS_PAGES) * page,
            .allocated_bytes = allocated_};
  }

  Buffer allocate(std::size_t bytes) override {
    return counted(bytes < HugePages::kLeastBytes ? allocate_aligned(bytes, kBufferAlignment)
                                                  : huge_pages_.allocate(bytes),
                   bytes);
  }

  Buffer allocate_host(std::size_t bytes) override {
    return counted(allocate_aligned(bytes, kBufferAlignment), bytes);
  }

  void make_batch_invariant() override {}

  std::unique_ptr<Stream> make_stream(StreamRole role) override {
    const int threads = role == StreamRole::kCompute ? options_.threads : 1;
    return std::make_unique<CpuStream>(threads, [this, role] {
      if (options_.before_task) options_.before_task(role);
    });
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }
  std::unique_ptr<Event> make_timed_event() override { return make_event(); }

  std::unique_ptr<Graph> capture(Stream& /*stream*/, std::function<void()> body) override {
    return std::make_unique<CpuGraph>(std::move(body));
  }

  std::string new_group_id() override { return group_files_.emplace_back().address(); }

 private:
  Buffer counted(std::shared_ptr<std::byte> memory, std::size_t bytes) {
    allocated_ += bytes;
    std::byte* data = memory.get();
    return {data, [this, bytes, memory = std::move(memory)](std::byte*) mutable {
              memory.reset();
              allocated_ -= bytes;
            }};
  }

  std::unique_ptr<Communicator> join_peers(const GroupOptions& options) override {
    if (options.modelled_link_bytes_per_second > 0) {
      throw std::invalid_argument("the modelled link needs a GPU");
    }
    return join_shared_memory_group(options);
  }

  std::unique_ptr<PeerGroup> make_unconnected_peer(const PeerOptions& options) override {
    return make_cpu_peer(*this, options);
  }

  CpuOptions options_;
  DeviceInfo info_;
  std::atomic<std::size_t> allocated_ = 0;
  HugePages huge_pages_;
  std::list<SharedFile> group_files_;
};

}  // namespace
}  // namespace weft::cpu

std::unique_ptr<weft::Device> weft::make_cpu_device(CpuOptions options) {
  return std::make_unique<cpu::CpuDevice>(std::move(options));
}
