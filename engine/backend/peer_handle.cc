#include "weft/engine/backend/peer_handle.h"

#include <fmt/core.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <random>
#include <sstream>

namespace weft {
namespace {

constexpr std::string_view kTag = "weft-peer";

std::string random_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

// Unlike the host's name, this is the same in all its containers.
std::string this_host() {
  std::string id = "unknown";
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

// Process ids repeat across containers, and a fork inherits the name.
std::string this_process() {
  static const std::string name = random_name();
  return fmt::format("{}-{}", name, getpid());
}

struct Offers {
  std::mutex mutex;
  std::map<std::string, PeerMemory::weak_type> by_name;
};

Offers& offers() {
  static Offers all;
  return all;
}

}  // namespace

PeerHandle PeerHandle::offer(const PeerMemory& memory, const PeerOptions& options) {
  PeerHandle handle{this_host(), this_process(), random_name(), options};
  const std::scoped_lock lock(offers().mutex);
  std::erase_if(offers().by_name, [](const auto& offer) { return offer.second.expired(); });
  offers().by_name[handle.memory] = memory;
  return handle;
}

PeerMemory PeerHandle::local_memory() const {
  const std::scoped_lock lock(offers().mutex);
  const auto offer = offers().by_name.find(memory);
  return offer == offers().by_name.end() ? nullptr : offer->second.lock();
}

std::string PeerHandle::text() const {
  return fmt::format("{} {} {} {} {} {} {} {}\n{}", kTag, host, process, memory, options.rank,
                     options.size, options.registered_bytes, options.max_sms, address);
}

std::optional<PeerHandle> PeerHandle::parse(const std::string& text) {
  std::istringstream fields(text);
  std::string tag;
  PeerHandle handle;
  PeerOptions& options = handle.options;
  fields >> tag >> handle.host >> handle.process >> handle.memory >> options.rank >> options.size >>
      options.registered_bytes >> options.max_sms;
  if (tag != kTag || fields.get() != '\n') return std::nullopt;
  handle.address.assign(std::istreambuf_iterator(fields), {});
  return handle;
}

}  // namespace weft
