#include "weft/client/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <cctype>
#include <string>

namespace weft {
namespace {

// Without a scheme, brackets or a port, and in lower case.
std::string host_of(std::string_view address) {
  for (const std::string_view scheme : {"dns:///", "dns:", "ipv4:", "ipv6:"}) {
    if (address.starts_with(scheme)) address.remove_prefix(scheme.size());
  }
  std::string host(address.starts_with('[') ? address.substr(1, address.find(']') - 1)
                                            : address.substr(0, address.rfind(':')));
  std::ranges::transform(host, host.begin(), [](unsigned char c) { return std::tolower(c); });
  return host;
}

}  // namespace

bool is_local_address(std::string_view address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  const std::string host = host_of(address);
  // Dialling the wildcard address reaches loopback too.
  if (in_addr ip{}; inet_pton(AF_INET, host.c_str(), &ip) == 1) {
    return ip.s_addr == INADDR_ANY || ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  if (in6_addr ip{}; inet_pton(AF_INET6, host.c_str(), &ip) == 1) {
    return IN6_IS_ADDR_UNSPECIFIED(&ip) || IN6_IS_ADDR_LOOPBACK(&ip) ||
           (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == IN_LOOPBACKNET);
  }
  return host == "localhost" || host.ends_with(".localhost");
}

}  // namespace weft
