// The public API's messages to the front-end's types, and back.
#pragma once

#include "weft/server/frontend/frontend.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// These throw std::invalid_argument for a message that the front-end's types cannot express. A
// field that only a newer client knows might change the answer, so it is never passed over.
void refuse_unknown_fields(const google::protobuf::Message& message);
Request from_api(const v1::GenerateRequest& message);
TokenizeRequest from_api(const v1::TokenizeRequest& message);

v1::GenerateResponse to_api(const Progress& progress, bool with_logprobs, const ServedModel& model);
v1::GetStatusResponse status_of(const Frontend& frontend);

}  // namespace weft
