// A step and its result to the worker protocol's messages, and back.
#pragma once

#include "weft/engine/step/step.h"
#include "weft/wire/step.pb.h"

namespace weft {

wire::Forward to_wire(const Forward& step);
wire::Sample to_wire(const Sample& step);
wire::StepResult to_wire(const StepResult& result);

Forward from_wire(const wire::Forward& message);
Sample from_wire(const wire::Sample& message);
StepResult from_wire(const wire::StepResult& message);

}  // namespace weft
