#include "weft/engine/quantize/observer.h"

#include <stdexcept>
#include <utility>

#include "weft/engine/weights/sharding.h"

namespace weft::quantize {

class Observer::WatchedStream final : public Stream {
 public:
  WatchedStream(Observer& observer, Stream& inner) : observer_(observer), inner_(inner) {}

  void copy(void* to, const void* from, std::size_t bytes) override {
    inner_.copy(to, from, bytes);
  }
  void record(Event& event) override { inner_.record(event); }
  void wait(Event& event) override { inner_.wait(event); }
  void synchronize() override { inner_.synchronize(); }

 private:
  void enqueue(const Op& op) override {
    const auto* gated = std::get_if<GatedGemm>(&op);
    const Gemm* gemm = gated != nullptr ? &gated->product : std::get_if<Gemm>(&op);
    if (gemm != nullptr) observer_.observe(gemm->x.values, inner_);
    inner_.launch(op);
  }

  Observer& observer_;
  Stream& inner_;
};

class Observer::WatchedStage final : public Stage {
 public:
  WatchedStage(Observer& observer, std::unique_ptr<Stage> inner)
      : observer_(observer), inner_(std::move(inner)) {}

  Tail run(const Chunk& chunk, const Context& ctx) const override {
    WatchedStream body(observer_, ctx.stream);
    return [this, tail = inner_->run(chunk, {body, ctx.arena, ctx.gemm})](
               Range rows, const Matrix& partial, const Context& ctx) {
      WatchedStream stream(observer_, ctx.stream);
      tail(rows, partial, {stream, ctx.arena, ctx.gemm});
    };
  }
  std::size_t scratch_bytes(int rows) const override { return inner_->scratch_bytes(rows); }
  bool reads_earlier_rows() const override { return inner_->reads_earlier_rows(); }
  bool has_long_body() const override { return inner_->has_long_body(); }

 private:
  Observer& observer_;
  std::unique_ptr<Stage> inner_;
};

void Observer::attach(Pipeline& pipeline) {
  for (Pipeline::Link& link : pipeline.links) {
    link.stage = std::make_unique<WatchedStage>(*this, std::move(link.stage));
  }
}

void Observer::observe(const Matrix& x, Stream& stream) {
  if (!started_) return;
  ColumnStats& stats = inputs_[next_++ % inputs_.size()];
  // A rank pads its share of the MLP's columns.
  const bool fits = x.cols == stats.cols() || x.cols == share_columns(stats.cols(), {}).padded;
  if (!fits || !is_float(x.dtype)) {
    throw std::logic_error("the model's linear layers are not those that calibration expects");
  }
  const std::size_t bytes = x.row(x.rows - 1) + x.row_bytes() - x.row(0);
  if (bytes > host_bytes_) {
    host_ = device_.allocate_host(bytes);
    host_bytes_ = bytes;
  }
  stream.copy(host_.get(), x.data, bytes);
  stream.synchronize();
  Matrix copy = x.slice_cols({0, stats.cols()});
  copy.data = host_.get();
  stats.add_relative(copy, pool_);
}

}  // namespace weft::quantize
