// Keeps programs running: starts each again when it ends or freezes.
#pragma once

#include <chrono>
#include <stop_token>
#include <vector>

#include "weft/server/launcher/process.h"

namespace weft {

// The exit status of a program that expects to fail again.
inline constexpr int kRefusedStatus = 3;
// Counts as that one, unless the program has worked before: then its trouble may pass.
inline constexpr int kUnreadyStatus = 4;

// Returns true once stopped, and false once the last exit of each program has had kRefusedStatus.
// Each must call show_life(), and is killed if it falls silent for `timeout`.
bool supervise(const std::vector<Program>& programs, std::chrono::duration<double> timeout,
               const std::stop_token& stopped);

// For such a program: starts a thread that tells the supervisor twice a second.
void show_life();

}  // namespace weft
