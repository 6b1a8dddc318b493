// Dealing the rows of a memory-bound operator out to threads.
#pragma once

#include <algorithm>

#include "weft/kernels/core/matrix.h"
#include "weft/kernels/cpu/thread_pool.h"

namespace weft::cpu {

// Calls task(Range) on runs of the rows of `matrix` that cover each row once.
template <typename Task>
void for_each_row_range(ThreadPool& pool, const Matrix& matrix, const Task& task) {
  // Tens of microseconds of work, so that a small batch wakes no thread.
  constexpr int kElementsPerTask = 1 << 15;
  const int rows_per_task = ceil_div(kElementsPerTask, std::max(matrix.cols, 1));
  pool.for_each(ceil_div(matrix.rows, rows_per_task), [&](int i) {
    task(Range{i * rows_per_task, std::min((i + 1) * rows_per_task, matrix.rows)});
  });
}

}  // namespace weft::cpu
