// A warp's panels of PackedWeights. In a stage, codes, scales and zeros are each [panel][unit].
#pragma once

#include "weft/kernels/cuda/gemm/panel/decoder.cuh"
#include "weft/kernels/cuda/gemm/panel/job.cuh"

namespace weft::cuda::panel {

// It looks for a new scale every kLeastGroup columns, which costs instructions. With 0 it looks
// every 16 columns, but only if groups are smaller than a unit. For kCentered, see Decoder.
template <typename Half, Coding kCoding, int kLeastGroup, typename Shape, bool kCentered = false>
class PackedPanels {
 public:
  static constexpr Tile kTile = Shape::kTile;
  static constexpr int kPanels = kTile.warp_panels;
  static constexpr int kCodeBytes = kPanelRows * kUnit * bits_of(kCoding) / 8;
  using Codes = Decoder<Half, kCoding, kCentered>;
  using Element = Half;
  using Weights = PackedWeights;
  using Totals = Sums<Half, kTile.rows, kPanels, kTile.wgmma>;

  __device__ PackedPanels(const Job<Weights>& job, const Share<kTile>& share)
      : job_(job),
        first_line_(share.deep * kLines * line_rows()),
        codes_((share.panel * kTile.warps_deep + share.deep) * kCodeBytes),
        scale_pitch_(job.stage.scale_units * job.problem.scale_bytes),
        scales_(job.stage.scales + share.panel * scale_pitch_ +
                (job.problem.same_scales ? 0 : share.deep * job.problem.scale_bytes)) {}

  // Where in a stage the warp's unit of one of its panels lies.
  __device__ int codes_of(int panel) const {
    return codes_ + panel * kTile.warps_deep * kCodeBytes;
  }
  __device__ int scales_of(int panel) const { return scales_ + panel * scale_pitch_; }

  __device__ void multiply(const std::byte* stage, Totals& totals) const {
    if constexpr (kLeastGroup > 0) {
      multiply<kLeastGroup>(stage, totals);
    } else if (kCoding == Coding::kTable4 || job_.problem.scale_bytes == kGroupBytes) {
      multiply<kUnit>(stage, totals);
    } else {
      multiply<kUnit / kSlices>(stage, totals);
    }
  }

 private:
  static constexpr int kLines = kUnit * sizeof(Half) / kLineBytes;
  static constexpr int kSlices = kLines * kLineSlices;
  static constexpr int kTileSlices = kLineSlices / Codes::kWords;
  static constexpr int kGroupBytes = kPanelRows * sizeof(Half);

  __device__ int line_rows() const { return kTile.wgmma ? kTile.rows : job_.stage.line_rows; }

  template <int kGroup>
  __device__ void multiply(const std::byte* stage, Totals& totals) const {
    Codes decoders[kPanels];
    uint4 words[kPanels];
    Batch<kPanels> batch;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
      for (int p = 0; p < kPanels; ++p) {
        if (slice % kTileSlices == 0) {
          words[p] = reinterpret_cast<const uint4*>(
              stage + codes_of(p))[slice / kTileSlices * kWarpSize + lane_index()];
        }
        if (slice * (kUnit / kSlices) % kGroup == 0) {
          const int group =
              kGroup == kUnit ? 0 : (slice * job_.problem.scale_bytes / kSlices) & -kGroupBytes;
          rescale(decoders[p], stage + scales_of(p) + group);
        }
        batch.fragments[slice % batch.kSlices][p] =
            decoders[p].decode(reinterpret_cast<const std::uint32_t*>(&words[p]) +
                               slice % kTileSlices * Codes::kWords);
      }
      if ((slice + 1) % batch.kSlices != 0) continue;
      const Lines x{shared_address(stage) + job_.stage.x,
                    first_line_ + slice / kLineSlices * line_rows()};
      totals.add(batch, x, (slice + 1 - batch.kSlices) % kLineSlices);
      // Frees the registers of the batch before, for the next.
      totals.template settle<1>();
    }
    totals.template settle<0>();
  }

  __device__ void rescale(Codes& decoder, const std::byte* scales) const {
    const int row = lane_index() / 4;
    if constexpr (kCoding == Coding::kTable4) {
      decoder.set(reinterpret_cast<const Half*>(scales) + row * kTableEntries);
    } else {
      const auto pair = [&](int offset) {
        return reinterpret_cast<const typename Codes::Pair*>(scales + offset)[row];
      };
      decoder.set(pair(0), job_.problem.has_zeros ? pair(job_.stage.zeros - job_.stage.scales)
                                                  : Codes::default_zeros());
    }
  }

  const Job<Weights>& job_;
  int first_line_;
  int codes_;
  int scale_pitch_;
  int scales_;
};

}  // namespace weft::cuda::panel
