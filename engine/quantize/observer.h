// Measures the activations that a model's linear layers read. Neither the model nor the driver
// knows: a decorator hands each stage a stream that copies the input of every Gemm to the host.
#pragma once

#include <vector>

#include "weft/engine/quantize/column_stats.h"
#include "weft/engine/stage/stage.h"

namespace weft::quantize {

class Observer {
 public:
  // One entry of `inputs` for each Gemm of a step, in their order. All must outlive this object,
  // and this object the pipeline.
  Observer(Device& device, cpu::ThreadPool& pool, std::vector<ColumnStats>& inputs)
      : device_(device), pool_(pool), inputs_(inputs) {}

  void attach(Pipeline& pipeline);
  // Until then it does nothing. Steps must run uncut.
  void start() { started_ = true; }

 private:
  class WatchedStream;
  class WatchedStage;

  void observe(const Matrix& x, Stream& stream);

  Device& device_;
  cpu::ThreadPool& pool_;
  std::vector<ColumnStats>& inputs_;
  bool started_ = false;
  std::size_t next_ = 0;
  Buffer host_;
  std::size_t host_bytes_ = 0;
};

}  // namespace weft::quantize
