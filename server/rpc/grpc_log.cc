#include "weft/server/rpc/grpc_log.h"

#include <grpc/support/log.h>
#include <spdlog/spdlog.h>

#include <string_view>

#include "weft/server/common/tls.h"

namespace weft {
namespace {

// A record of TLS that is damaged, an unknown server name, or a reset before the socket is adopted.
bool is_about_one_connection(std::string_view file, std::string_view message) {
  return file.ends_with("/ssl_transport_security.cc") || file.ends_with("/secure_endpoint.cc") ||
         message.starts_with("Failed getpeername");
}

void relay(gpr_log_func_args* entry) {
  const std::string_view message = entry->message;
  if (message.starts_with("Handshake failed")) {
    // The last part is OpenSSL's reason.
    return log_failed_handshake("gRPC", message.substr(message.rfind(':') + 1));
  }
  // Those below errors come only if GRPC_VERBOSITY asks for them.
  auto level = entry->severity == GPR_LOG_SEVERITY_ERROR ? spdlog::level::err : spdlog::level::info;
  if (is_about_one_connection(entry->file, message)) level = spdlog::level::debug;
  spdlog::log(level, "gRPC: {}", message);
}

}  // namespace

GrpcLog::GrpcLog() {
  gpr_set_log_function(relay);
}

GrpcLog::~GrpcLog() {
  gpr_set_log_function(nullptr);
}

}  // namespace weft
