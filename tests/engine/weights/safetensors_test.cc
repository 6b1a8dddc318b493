#include "weft/tests/support/safetensors.h"

#include "weft/engine/weights/tensor_source.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {
namespace {

using testing::ElementsAre;

// 63 bytes of header, so the data is unaligned.
std::string two_by_three() {
  return safetensors(R"({"w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}      )",
                     {1, 2, 3, 4, 5, 6});
}

class Safetensors : public testing::Test {
 protected:
  std::vector<float> read(const TensorSpec& tensor, Range rows, Range cols) const {
    std::vector<float> values(rows.size() * cols.size());
    open_safetensors(folder_.path())
        ->open(tensor)
        .read(rows, cols, Matrix::dense(values.data(), DType::kF32, rows.size(), cols.size()));
    return values;
  }

  std::string refusal(const std::string& file, const TensorSpec& tensor = {"w", 2, 3}) const {
    folder_.write("model.safetensors", file);
    return error_of([&] { read(tensor, {0, 1}, {0, 1}); });
  }

  TempFolder folder_;
};

TEST_F(Safetensors, ReadsABlockPlainOrTransposed) {
  folder_.write("model.safetensors", two_by_three());
  EXPECT_THAT(read({"w", 2, 3}, {0, 2}, {1, 3}), ElementsAre(2, 3, 5, 6));
  EXPECT_THAT(read({"w", 3, 2, TensorSpec::Kind::kTransposed}, {1, 3}, {0, 2}),
              ElementsAre(2, 5, 3, 6));
}

TEST_F(Safetensors, FollowsTheIndexAndIgnoresOtherFiles) {
  folder_.write("a.safetensors", two_by_three());
  folder_.write("b.safetensors", safetensors<std::uint16_t>(R"({"__metadata__": {"format": "pt"},
      "half": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]},
      "brain": {"dtype": "BF16", "shape": [1], "data_offsets": [4, 6]},
      "unused": {"dtype": "I64", "shape": [0], "data_offsets": [6, 6]}})",
                                                            {0x3C00, 0xC100, 0x3FC0}));
  folder_.write("consolidated.safetensors", "not to be read");
  folder_.write("model.safetensors.index.json",
                R"({"weight_map": {"w": "a.safetensors", "half": "b.safetensors"}})");
  EXPECT_THAT(read({"w", 2, 3}, {1, 2}, {0, 1}), ElementsAre(4));
  EXPECT_THAT(read({"half", 2, 1, TensorSpec::Kind::kBias}, {0, 2}, {0, 1}), ElementsAre(1, -2.5));
  EXPECT_THAT(read({"brain", 1, 1, TensorSpec::Kind::kBias}, {0, 1}, {0, 1}), ElementsAre(1.5));
}

TEST_F(Safetensors, FindsTheFileThatAutoGptqNamedAndNoOther) {
  folder_.write("gptq_model-4bit--1g.safetensors", two_by_three());
  folder_.write("own.safetensors", two_by_three());
  const auto reading = [&](const std::string& config) {
    folder_.write("quantize_config.json", config);
    return error_of([&] { read({"w", 2, 3}, {0, 1}, {0, 1}); });
  };
  EXPECT_EQ(reading(R"({"bits": 4, "group_size": -1, "model_file_base_name": null})"),
            "(no error)");
  EXPECT_EQ(reading(R"({"bits": 8, "model_file_base_name": "own"})"), "(no error)");
  EXPECT_THAT(reading(R"({"bits": 4, "group_size": 128})"), HasSubstr("has neither"));
  EXPECT_THAT(reading(R"({"model_file_base_name": "../own"})"),
              HasSubstr("model_file_base_name is not the name of a file"));
}

TEST_F(Safetensors, AFileCutAnywhereIsNamedAsCutOff) {
  const std::string whole = two_by_three();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(refusal(whole.substr(0, size)), HasSubstr("model.safetensors is cut off")) << size;
  }
}

TEST_F(Safetensors, NamesWhatIsWrongWithAFile) {
  const auto with = [](const std::string& fields) {
    return safetensors(R"({"w": {)" + fields + "}}", {1, 2, 3, 4, 5, 6});
  };
  EXPECT_THAT(refusal(two_by_three(), {"v", 2, 3}), HasSubstr("lacks the tensor v"));
  EXPECT_THAT(refusal(two_by_three(), {"w", 3, 2}), HasSubstr("w has the shape [2, 3]"));
  EXPECT_THAT(refusal(two_by_three() + "x"), HasSubstr("past its last tensor"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("Git LFS"));
  EXPECT_THAT(refusal("<!DOCTYPE html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal(with("oops")), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal(with(R"("dtype": "I32", "shape": [2, 3], "data_offsets": [0, 24])")),
              HasSubstr("w is I32"));
  EXPECT_THAT(refusal(with(R"("dtype": "F16", "shape": [2, 3], "data_offsets": [0, 24])")),
              HasSubstr("its shape needs 12"));
  EXPECT_THAT(refusal(with(R"("dtype": "F32", "shape": [2, 3], "data_offsets": [4, 24])")),
              HasSubstr("leave a gap"));
  EXPECT_THAT(refusal(with(R"("dtype": "F32", "shape": [2, 3], "data_offsets": [24, 0])")),
              HasSubstr("w.data_offsets"));
}

TEST_F(Safetensors, NamesAFileThatIsMissing) {
  const auto opening = [&] { return error_of([&] { open_safetensors(folder_.path()); }); };
  EXPECT_THAT(opening(), HasSubstr("has neither model.safetensors nor"));
  folder_.write("model.safetensors.index.json", R"({"weight_map": {"w": "gone.safetensors"}})");
  EXPECT_THAT(opening(), HasSubstr("gone.safetensors: No such file"));
}

TEST_F(Safetensors, OpensNoSoundFileThatAnIndexNamesOutsideItsFolder) {
  const std::string outside = folder_.write("outside.safetensors", two_by_three());
  folder_.write("model/sub/unused", "");
  for (const std::string& name :
       {outside, "/" + outside, std::string("../outside.safetensors"),
        std::string("./sub/../../outside.safetensors"), std::string(R"(..\u0000)"),
        std::string("sub/.."), std::string()}) {
    folder_.write("model/model.safetensors.index.json",
                  R"({"weight_map": {"w": ")" + name + "\"}}");
    EXPECT_THAT(error_of([&] { open_safetensors(folder_.path() / "model"); }),
                HasSubstr("weight_map.w names no file inside the model's folder"))
        << name;
  }
}

TEST_F(Safetensors, FollowsLinksAsTheHubsCacheHasThem) {
  folder_.write("blobs/1", two_by_three());
  const auto index = folder_.write("snapshots/a/model.safetensors.index.json",
                                   R"({"weight_map": {"w": "1.safetensors"}})");
  std::filesystem::create_symlink("../../blobs/1", index.parent_path() / "1.safetensors");
  EXPECT_TRUE(open_safetensors(index.parent_path())->has("w"));
}

TEST_F(Safetensors, RefusesAPickle) {
  const auto opening = [&] { return error_of([&] { open_safetensors(folder_.path()); }); };
  folder_.write("pytorch_model.bin", "(dp0\nVweight\np1\nI1\ns.");
  EXPECT_THAT(opening(), HasSubstr("Weft reads safetensors only"));
  folder_.write("model.safetensors.index.json", R"({"weight_map": {"w": "pytorch_model.bin"}})");
  EXPECT_THAT(opening(), HasSubstr("pytorch_model.bin is not a safetensors file"));
}

}  // namespace
}  // namespace weft::test
