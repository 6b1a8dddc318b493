#include "weft/server/launcher/private_socket.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace weft {
namespace {

// A socket's whole path has at most 107 bytes.
constexpr std::size_t kMaxParentBytes = 80;

// TMPDIR, unless a socket's address cannot hold it.
std::string parent_folder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen == nullptr ? "" : chosen;
  const bool usable = folder.starts_with('/') && folder.size() <= kMaxParentBytes &&
                      folder.find_first_of("%?#,") == std::string::npos;
  return usable ? folder : "/tmp";
}

}  // namespace

PrivateSocket::PrivateSocket() {
  const std::string parent = parent_folder();
  std::string name = parent + "/weft-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot create a folder for the workers' socket in " + parent);
  }
  folder_ = name;
}

void PrivateSocket::remove() {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
  folder_.clear();
}

}  // namespace weft
