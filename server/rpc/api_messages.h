// The public API's messages to the front-end's types, and back.
#pragma once

#include "weft/server/frontend/frontend.h"
#include "weft/v1/inference.pb.h"

namespace weft {

Request from_api(const v1::GenerateRequest& message);

v1::GenerateResponse to_api(const Delta& delta, bool with_logprobs);
v1::ModelStatus to_api(const ServedModel& model);
v1::ReplicaStatus to_api(const ReplicaStatus& status);

}  // namespace weft
