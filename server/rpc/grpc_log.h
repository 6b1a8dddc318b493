// gRPC writes an error to standard error for each connection that fails, which anyone can cause.
#pragma once

namespace weft {

// While it lasts, gRPC's messages go to the log, and those about one connection cannot flood it.
class GrpcLog {
 public:
  GrpcLog();
  GrpcLog(const GrpcLog&) = delete;
  GrpcLog& operator=(const GrpcLog&) = delete;
  ~GrpcLog();
};

}  // namespace weft
