// Ordering after an operator that writes what later ones fetch early, such as weights.
#pragma once

#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

// No later kernel on the stream starts before all earlier ones have ended.
void hold_back(const Launcher& launcher);

}  // namespace weft::cuda
