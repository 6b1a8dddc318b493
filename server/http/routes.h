// What each path does.
#pragma once

#include <atomic>
#include <memory>

#include "weft/server/frontend/frontend.h"
#include "weft/server/http/exchange.h"
#include "weft/server/http/relay.h"

namespace weft::http {

class Routes final : public Handler {
 public:
  ~Routes() override { shut_down(); }

  // Without one, every route answers 503.
  void set_frontend(Frontend* frontend) { frontend_ = frontend; }
  // After this, no thread of the routes uses a front-end.
  void shut_down();

  void handle(HttpRequest request, std::shared_ptr<Responder> responder) override;
  Piece refusal(int status, const std::string& message) override;

 private:
  std::atomic<Frontend*> frontend_ = nullptr;
  std::shared_ptr<WriterThreads> writers_ = std::make_shared<WriterThreads>();
};

}  // namespace weft::http
