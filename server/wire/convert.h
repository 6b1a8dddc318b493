// The engine's types to the worker protocol's messages, and back.
#pragma once

#include "weft/engine/backend/communicator.h"
#include "weft/engine/executor/options.h"
#include "weft/engine/overlap/trial.h"
#include "weft/engine/step/step.h"
#include "weft/wire/worker.pb.h"

namespace weft {

wire::GroupOptions to_wire(const GroupOptions& options);
wire::ExecutorOptions to_wire(const ExecutorOptions& options);
wire::KvBudget to_wire(const KvBudget& budget);
wire::Tactics to_wire(const Tactics& tactics);
wire::Trial to_wire(const Trial& trial);
wire::TrialResult to_wire(const TrialResult& result);
wire::Forward to_wire(const Forward& step);
wire::Sample to_wire(const Sample& step);
wire::StepResult to_wire(const StepResult& result);

GroupOptions from_wire(const wire::GroupOptions& message);
ExecutorOptions from_wire(const wire::ExecutorOptions& message);
KvBudget from_wire(const wire::KvBudget& message);
Tactics from_wire(const wire::Tactics& message);
Trial from_wire(const wire::Trial& message);
TrialResult from_wire(const wire::TrialResult& message);
Forward from_wire(const wire::Forward& message);
Sample from_wire(const wire::Sample& message);
StepResult from_wire(const wire::StepResult& message);

}  // namespace weft
