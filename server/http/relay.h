// Carries an answer from the front-end to its client, no faster than the client reads.
#pragma once

#include <memory>

#include "weft/server/common/task_queue.h"
#include "weft/server/frontend/frontend.h"
#include "weft/server/http/exchange.h"
#include "weft/server/http/requests.h"

namespace weft::http {

// Where answers become JSON, so that this delays neither steps nor sockets, and a large one does
// not delay the streams.
struct WriterThreads {
  TaskQueue small{"weft-json"};
  TaskQueue large{"weft-long-json"};
};

// Returns at once. The work stops when the client abandons it.
void generate_and_relay(GenerationBody generation, Frontend& frontend,
                        std::shared_ptr<Responder> responder,
                        std::shared_ptr<WriterThreads> threads);

}  // namespace weft::http
