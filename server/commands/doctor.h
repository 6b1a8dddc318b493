// `weft doctor`: runs the checks of a start-up without a model, and says how to mend what is wrong.
#pragma once

#include <iosfwd>

#include "weft/server/launcher/placement.h"

namespace weft {

struct DoctorCommand {
  PlacementOptions placement{};
};

// Throws after the report if a check has failed.
void run_doctor(const DoctorCommand& command, std::ostream& out);

}  // namespace weft
