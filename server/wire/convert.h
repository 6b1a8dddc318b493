// The options and trials of a start-up to the worker protocol's messages, and back.
#pragma once

#include "weft/engine/backend/communicator.h"
#include "weft/engine/executor/options.h"
#include "weft/engine/overlap/trial.h"
#include "weft/server/wire/convert_step.h"
#include "weft/wire/worker.pb.h"

namespace weft {

wire::GroupOptions to_wire(const GroupOptions& options);
wire::ExecutorOptions to_wire(const ExecutorOptions& options);
wire::KvBudget to_wire(const KvBudget& budget);
wire::KvCapacity to_wire(const KvCapacity& capacity);
wire::Tactics to_wire(const Tactics& tactics);
wire::Trial to_wire(const Trial& trial);
wire::TrialResult to_wire(const TrialResult& result);

GroupOptions from_wire(const wire::GroupOptions& message);
ExecutorOptions from_wire(const wire::ExecutorOptions& message);
KvBudget from_wire(const wire::KvBudget& message);
KvCapacity from_wire(const wire::KvCapacity& message);
Tactics from_wire(const wire::Tactics& message);
Trial from_wire(const wire::Trial& message);
TrialResult from_wire(const wire::TrialResult& message);

}  // namespace weft
