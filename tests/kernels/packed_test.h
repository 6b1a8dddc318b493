// Random quantized layers: written as a checkpoint would hold them, and known in double precision.
#pragma once

#include <functional>
#include <ostream>

#include "product_test.h"

namespace weft::test {

struct Format {
  Coding coding = Coding::kUint4;
  CodeLayout layout = CodeLayout::kAlongRows;
  int bits = 4;
  int group = 128;
  bool zeros = false;
  bool order = false;  // Shuffled, with columns of padding among the others.
};

std::ostream& operator<<(std::ostream& stream, const Format& format);

// Each coding with each group, with and without zeros. Layouts, bits and orders take turns.
std::vector<Format> all_formats();
// One of each coding.
std::vector<Format> main_formats();

// The part of a stored matrix that is packed.
struct Block {
  int outputs = 0;
  int inputs = 0;
  int first_output = 0;
  int first_input = 0;
};

struct Layer {
  Repack repack;
  std::vector<double> weights;  // [outputs, inputs]
};

// To the nearest even value.
double rounded(double value, DType dtype);

// The words of a layout other than kBytes, from code(n, k). The sizes must fill its words.
using CodeOf = std::function<int(int n, int k)>;
std::vector<std::uint32_t> words_of(CodeLayout layout, int bits, int outputs, int inputs,
                                    const CodeOf& code);

class PackedTest : public ProductTest {
 protected:
  // Gives it poisoned arrays, each followed by kGuardBytes.
  static constexpr int kGuardBytes = 256;
  PackedWeights allocated(PackedWeights w, bool zeros = false);

  // No weight is larger than 2. Nothing is launched.
  Layer stored_layer(const Format& format, DType dtype, Block block);
  Layer packed_layer(const Format& format, DType dtype, Block block);

  // Also expects that nothing else is written.
  std::vector<double> dequantized(const PackedWeights& w);

 private:
  StoredCodes stored(const Format& format, int outputs, int inputs, const CodeOf& code);
};

}  // namespace weft::test
