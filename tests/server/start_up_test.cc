// From the command line to the ranks' programs and the model's length.
#include "weft/server/commands/command_line.h"
#include "weft/server/fleet/model_length.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

template <typename Command>
Command parse(std::vector<const char*> words) {
  words.insert(words.begin(), "weft");
  return std::get<Command>(parse_command_line(words).command);
}

ServeOptions with_config(const char* text) {
  const TempFolder folder;
  return parse<ServeOptions>({"serve", "--config", folder.write("weft.yaml", text).c_str()});
}

TEST(CommandLine, ServeFlagsReachTheirOptions) {
  const auto options = parse<ServeOptions>(
      {"serve", "--gpus", "1,1", "m", "--dtype=float16", "--quantization", "int8", "--overlap",
       "split", "--overlap-split-ratio", "0.4", "--kv-cache-memory-bytes", "2G", "--enforce-eager",
       "--swap-space", "0.5", "--no-enable-prefix-caching"});
  EXPECT_EQ(options.model.name, "m");
  EXPECT_THAT(options.placement.gpus, ElementsAre(1, 1));
  EXPECT_EQ(options.executor.dtype, DType::kF16);
  EXPECT_EQ(options.quantization, "int8");
  EXPECT_EQ(options.executor.overlap.schedule, Schedule::kSplit);
  EXPECT_EQ(options.executor.overlap.split_ratio, 0.4);
  EXPECT_EQ(options.executor.graphs, false);
  EXPECT_EQ(options.kv_budget.bytes, 2ULL << 30);
  EXPECT_EQ(options.kv_budget.swap_gib, 0.5);
  EXPECT_FALSE(options.prefix_caching);
  EXPECT_FALSE(options.max_model_len);
}

TEST(CommandLine, AClientUsesEitherAnAddressOrAPrivateServer) {
  const auto remote = parse<ClientCommand>({"generate", "--stop", "a", "p", "--server", "h:1"});
  EXPECT_EQ(std::get<std::string>(remote.server), "h:1");
  EXPECT_EQ(std::get<GenerateOptions>(remote.action).prompt, "p");
  const auto local = parse<ClientCommand>({"bench", "latency", "--model", "m"});
  EXPECT_EQ(std::get<ServeOptions>(local.server).api.port, 0);
  EXPECT_THAT(error_of([] { parse<ClientCommand>({"generate", "p", "--tp", "2"}); }),
              HasSubstr("needs --model"));
}

TEST(CommandLine, TakesTheSpellingsOfVllm) {
  const auto options = parse<ServeOptions>(
      {"serve", "m", "-tp", "2", "-q", "int8", "--dtype", "half", "--max_model_len=1k",
       "--max-num_batched-tokens", "2K", "--served_model_name", "--max_num_seqs",
       "--no-enforce-eager", "--trust-remote-code", "--kv-cache-dtype", "fp8_e4m3"});
  EXPECT_EQ(options.executor.kv_cache_dtype, KvCacheDType::kFp8);
  EXPECT_EQ(options.placement.ranks, 2);
  EXPECT_EQ(options.quantization, "int8");
  EXPECT_EQ(options.executor.dtype, DType::kF16);
  EXPECT_EQ(options.max_model_len, 1000);
  EXPECT_EQ(options.max_num_batched_tokens, 2048);
  EXPECT_THAT(options.served_model_names, ElementsAre("--max_num_seqs"));
  EXPECT_FALSE(options.executor.graphs.has_value());
  EXPECT_EQ(with_config("model: m\nno-enforce-eager: false").executor.graphs, false);

  const auto length = [](const char* text) {
    return parse<ServeOptions>({"serve", "m", "--max-model-len", text}).max_model_len;
  };
  EXPECT_EQ(length("25.6k"), 25600);
  EXPECT_EQ(length("-1"), std::nullopt);
  for (const char* bad : {"1", "-2", "2.5", "k", "4G", "nan", "1kk"}) {
    EXPECT_THAT(error_of([&] { length(bad); }), HasSubstr("--max-model-len")) << bad;
  }
}

TEST(CommandLine, AListTakesSeveralWordsButNeverTheModel) {
  const auto vllm = parse<ServeOptions>(
      {"serve", "m", "--served-model-name", "a", "b", "--api-key", "k", "l", "--tp", "2"});
  EXPECT_THAT(vllm.served_model_names, ElementsAre("a", "b"));
  EXPECT_THAT(vllm.frontend.api_keys, ElementsAre("k", "l"));
  const auto last = parse<ServeOptions>({"serve", "--api-key", "k", "--api-key", "l", "m"});
  EXPECT_EQ(last.model.name, "m");
  EXPECT_THAT(last.frontend.api_keys, ElementsAre("k", "l"));
  EXPECT_THAT(with_config("model: m\napi-key: [k, l]").frontend.api_keys, ElementsAre("k", "l"));
}

TEST(ConfigFile, ReadsTheItemsOfAListOneByOne) {
  const TempFolder folder;
  const auto file =
      folder.write("weft.yaml", R"(stop: ["row6", 'it''s, ]', a b , "\n\"", "null",] # c)");
  const auto command = parse<ClientCommand>({"generate", "p", "--config", file.c_str()});
  EXPECT_THAT(std::get<GenerateOptions>(command.action).answer.stop,
              ElementsAre("row6", "it's, ]", "a b", "\n\"", "null"));
}

TEST(ConfigFile, AClientTakesThatOfAServerWithJoiningWorkers) {
  const TempFolder folder;
  const auto file = folder.write("weft.yaml", "worker-port: 1\njoin-token: t\nrejoin-timeout: 2");
  EXPECT_NO_THROW(parse<ClientCommand>({"generate", "p", "--config", file.c_str()}));
}

TEST(ConfigFile, TakesAByteOrderMarkAnyLineEndAndNull) {
  const ServeOptions options =
      with_config("\uFEFFmodel: m\rtp: 2\rserved-model-name: null\rthreads: ~");
  EXPECT_EQ(options.model.name, "m");
  EXPECT_EQ(options.placement.ranks, 2);
  EXPECT_TRUE(options.served_model_names.empty());
}

TEST(ConfigFile, ReadsYamlAndTomlLines) {
  const ServeOptions options = with_config(
      "---\n# Both styles.\nmodel: a#b  # c\nhost: ::1\r\nmax_num_seqs = 3\n"
      "served-model-name = \"x # y\"\ngpus: [2, 0]\nenforce-eager: true\n");
  EXPECT_EQ(options.model.name, "a#b");
  EXPECT_EQ(options.api.host, "::1");
  EXPECT_EQ(options.max_num_seqs, 3);
  EXPECT_THAT(options.served_model_names, ElementsAre("x # y"));
  EXPECT_THAT(options.placement.gpus, ElementsAre(2, 0));
  EXPECT_EQ(options.executor.graphs, false);
  EXPECT_FALSE(with_config("model: m\nenforce-eager: false").executor.graphs);
}

TEST(ConfigFile, NamesTheLineThatItRefuses) {
  const std::pair<const char*, const char*> cases[] = {
      {"model: m\nwarp: 1", "yaml:2: unknown key warp"},
      {"tp: 0", "yaml:1: --tensor-parallel-size"},
      {"gpu-memory-utilization: nan", "yaml:1: --gpu-memory-utilization"},
      {"kv-cache-memory-bytes: -1", "-1 is negative"},
      {"swap-space: -1", "yaml:1: --swap-space"},
      {"tp: 1\ntp: 2", "yaml:2: tp is set twice"},
      {"tensor_parallel_size: 1\r\ntp: 2", "yaml:2: tp is set twice"},
      {"cache_root: [a, b]", "yaml:1: cache-root takes one value"},
      {"gpus: [0, 1", "yaml:1: expected"},
      {"gpus: [0,, 1]", "yaml:1: expected"},
      {R"(model: "\q")", "yaml:1: unknown escape"},
      {"gpus:\n  - 0", "yaml:1: expected"},
      {"model = \"open", "yaml:1: expected"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { with_config(bad.first); }), HasSubstr(bad.second));
  }
}

TEST(Placement, AutoTakesGpusIfThereAreAnyAndSharesOutCoresOtherwise) {
  EXPECT_THAT(place_ranks({.ranks = 2}, {.gpus = 4}).gpus, ElementsAre(0, 1));
  EXPECT_THAT(place_ranks({.device = DeviceChoice::kCpu}, {.gpus = 4}).gpus, IsEmpty());
  EXPECT_EQ(place_ranks({.ranks = 3}, {.cores = 16}).threads, 5);
  EXPECT_EQ(place_ranks({.ranks = 3}, {.cores = 2}).threads, 1);
  EXPECT_EQ(place_ranks({.gpus = {0, 0, 0}}, {.gpus = 1}).ranks, 3);
}

TEST(Placement, TooFewGpusIsAnErrorWithAWayOut) {
  EXPECT_THAT(error_of([] { place_ranks({.ranks = 2}, {.gpus = 1}); }), HasSubstr("--gpus 0,0"));
  EXPECT_THAT(error_of([] { place_ranks({.gpus = {2}}, {.gpus = 2}); }), HasSubstr("GPU 2"));
  EXPECT_THAT(error_of([] { place_ranks({.gpus = {0}}, {}); }), HasSubstr("--device cpu"));
}

TEST(Placement, ReplicasShareOutTheGpus) {
  const auto ranks = [](std::vector<const char*> flags) {
    flags.insert(flags.begin(), {"serve", "m"});
    return place_ranks(parse<ServeOptions>(flags).placement, {.gpus = 6}).ranks;
  };
  EXPECT_EQ(ranks({"-dp", "3"}), 3);
  EXPECT_EQ(ranks({"--dp", "3", "--tp", "2"}), 6);
  EXPECT_EQ(ranks({"--dp", "2", "--gpus", "0,1,4,5"}), 4);
  EXPECT_THAT(error_of([&] { ranks({"--dp", "2", "--gpus", "0,1,2"}); }), HasSubstr("4 ranks"));
  EXPECT_THAT(error_of([&] { ranks({"--dp", "4", "--tp", "2"}); }),
              HasSubstr("lower --tp or --dp"));
}

TEST(Placement, RanksPassForSeparateHostsOnlyWhenTheyShareACard) {
  EXPECT_THAT(rank_program({.ranks = 2, .gpus = {0, 1}}, 1).environment, IsEmpty());
  EXPECT_THAT(rank_program({.ranks = 2, .gpus = {0, 0}}, 1).environment,
              ElementsAre("NCCL_HOSTID=weft-rank-1"));
}

TEST(ReplicaPlan, ManySlotsAreTheDefaultOnlyWhereTheWeightsLeaveMuchRoom) {
  const auto slots = [](int ranks, int ranks_on_device, double parameters, int sm_count = 132) {
    const WorkerInfo rank{
        .device_bytes = 85'000'000'000, .ranks_on_device = ranks_on_device, .sm_count = sm_count};
    const ReplicaPlan plan{.model = {.family = "", .parameters = parameters}};
    return plan.executor_for(std::vector(ranks, rank)).max_num_seqs;
  };
  EXPECT_EQ(slots(1, 1, 8e9), 1024);
  EXPECT_EQ(slots(1, 1, 35e9), 256);
  EXPECT_EQ(slots(2, 1, 35e9), 1024);
  EXPECT_EQ(slots(2, 2, 8e9), 256);
  EXPECT_EQ(slots(1, 1, 1e9, /*sm_count=*/0), 256);
}

TEST(Placement, AGpuAndItsHighestCapabilityReachTheRank) {
  const auto options =
      parse<ServeOptions>({"serve", "m", "--max-compute-capability", "8.9", "--gpus", "0,1,1"});
  const Program program = rank_program(place_ranks(options.placement, {.gpus = 2}), 2, "c0de");
  std::vector<const char*> words(program.arguments.size());
  std::ranges::transform(program.arguments, words.begin(), &std::string::c_str);
  const auto rank = parse<RankCommand>(words);
  EXPECT_EQ(rank.placement.max_capability, 89);
  EXPECT_THAT(rank.placement.gpus, ElementsAre(1));
  EXPECT_EQ(rank.ranks_on_device, 2);
  EXPECT_EQ(rank.uuid, "c0de");
  EXPECT_THAT(error_of([] { parse<ServeOptions>({"serve", "m", "--max-compute-capability=7.5"}); }),
              HasSubstr("8.0,8.9"));
}

TEST(Process, ReportsOutputAndHowItEnded) {
  EXPECT_EQ(output_of({"/bin/sh", {"-c", "echo $HOME"}, {"HOME=loom"}}), "loom\n");
  EXPECT_THAT(error_of([] { output_of({"/bin/sh", {"-c", "exit 3"}}); }), HasSubstr("status 3"));
  EXPECT_THAT(error_of([] { output_of({"/bin/sh", {"-c", "kill -9 $$"}}); }),
              HasSubstr("signal 9"));
}

TEST(ModelLength, IsLoweredToFitThePoolOnlyIfTheUserDidNotSetIt) {
  using enum KvCacheDType;
  EXPECT_EQ(length_within_pool(4096, /*asked=*/true, 4096, kAuto), 4096);
  EXPECT_EQ(length_within_pool(131072, /*asked=*/false, 41216, kAuto), 41216);
  EXPECT_THAT(error_of([] { length_within_pool(131072, /*asked=*/true, 41216, kAuto); }),
              HasSubstr("holds 41,216 tokens, less than one request of --max-model-len 131072\n"
                        "  try --max-model-len 41216, --kv-cache-dtype fp8, more ranks"));
  EXPECT_THAT(error_of([] { length_within_pool(131072, /*asked=*/true, 41216, kFp8); }),
              HasSubstr("try --max-model-len 41216, more ranks"));
  EXPECT_THAT(error_of([] { length_within_pool(64, /*asked=*/false, 0, kAuto); }),
              HasSubstr("no memory"));
}

}  // namespace
}  // namespace weft::test
