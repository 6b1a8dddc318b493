// The client and its commands, against a fake server in this process.
#include "weft/client/client.h"

#include <gmock/gmock.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <mutex>
#include <semaphore>
#include <set>
#include <sstream>

#include "weft/client/address.h"
#include "weft/client/commands/bench_latency.h"
#include "weft/client/commands/generate.h"
#include "weft/client/commands/status.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

using namespace std::chrono_literals;
using test::error_of;
using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kStatus = R"(
  version: "1.2.3" ready: true
  model { name: "org/tiny" family: "llama" dtype: "bfloat16" quantization: "int8"
          kv_cache_dtype: "fp8" vocab_size: 50 max_model_len: 64 has_chat_template: true
          tool_call_parser: "hermes" }
  open_requests: 4 max_open_requests: 90 prompt_tokens: 800 generation_tokens: 60
  replicas {
    ready: true restarts: 2
    ranks { rank: 0 device: "cuda:0" device_name: "Card" pid: 10 }
    ranks { rank: 1 device: "cuda:1" device_name: "Card" pid: 11 }
    running_requests: 3 kv_block_tokens: 16 kv_blocks: 100 kv_blocks_in_use: 7
    kv_blocks_cached: 12 prefix_query_tokens: 700 prefix_hit_tokens: 320
    swap_blocks: 40 swap_blocks_in_use: 6 swapped_requests: 2 swaps: 8
    steps { schedule: "interleave" chunks: 2 reduce: "scatter" count: 5 }
    steps { schedule: "off" chunks: 1 reduce: "nccl" graph: true count: 9 }
    tactics { min_tokens: 512 schedule: "split" chunks: 4 reduce: "nccl" gemm: "own" gemm_sms: 116 }
  })";

// Answers a prompt with "0 1 2 ...", and takes each byte of a text for a token.
class FakeInference : public v1::Inference::Service {
 public:
  grpc::Status Generate(grpc::ServerContext*, const v1::GenerateRequest* request,
                        v1::GenerateResponse* response) override {
    if (!request->has_text()) return {grpc::INVALID_ARGUMENT, "the prompt is missing"};
    response->add_choices()->set_text(request->text());
    return grpc::Status::OK;
  }

  grpc::Status GenerateStream(grpc::ServerContext*, const v1::GenerateRequest* request,
                              grpc::ServerWriter<v1::GenerateResponse>* writer) override {
    record(*request);
    const v1::Stopping& stopping = request->stopping();
    for (int i = 0; !stopping.has_max_tokens() || i < stopping.max_tokens(); ++i) {
      if (i == ends_after)
        return ends_with_error ? grpc::Status(grpc::UNAVAILABLE, "rank 1 was lost")
                               : grpc::Status::OK;
      v1::GenerateResponse message;
      message.add_choices()->set_text((i > 0 ? " " : "") + std::to_string(i));
      message.mutable_choices(0)->add_token_ids(i);
      if (!writer->Write(message)) {
        cancelled.release();
        return grpc::Status::CANCELLED;
      }
    }
    return grpc::Status::OK;
  }

  grpc::Status Tokenize(grpc::ServerContext*, const v1::TokenizeRequest* request,
                        v1::TokenizeResponse* response) override {
    if (request->has_add_special_tokens() ? request->add_special_tokens() : !request->has_chat())
      response->add_token_ids('^');
    for (const char byte : request->text()) response->add_token_ids(byte);
    for (const auto& message : request->chat().messages())
      response->add_token_ids(message.role()[0]);
    return grpc::Status::OK;
  }

  grpc::Status Detokenize(grpc::ServerContext*, const v1::DetokenizeRequest* request,
                          v1::DetokenizeResponse* response) override {
    for (const int64_t id : request->token_ids()) {
      if (id != '^' || !request->skip_special_tokens())
        *response->mutable_text() += static_cast<char>(id);
    }
    return grpc::Status::OK;
  }

  grpc::Status GetStatus(grpc::ServerContext* context, const v1::GetStatusRequest*,
                         v1::GetStatusResponse* response) override {
    google::protobuf::TextFormat::ParseFromString(kStatus, response);
    response->set_ready(ready);
    for (const auto& [key, value] : context->client_metadata()) {
      if (key != "authorization" && key != "x-request-id") continue;
      response->mutable_version()->append(",").append(value.data(), value.size());
    }
    return grpc::Status::OK;
  }

  std::vector<v1::GenerateRequest> streams() {
    const std::lock_guard lock(mutex_);
    return streams_;
  }

  std::atomic<bool> ready = true;
  std::atomic<int> ends_after = -1;
  std::atomic<bool> ends_with_error = true;
  std::counting_semaphore<> cancelled{0};

 private:
  void record(const v1::GenerateRequest& request) {
    const std::lock_guard lock(mutex_);
    streams_.push_back(request);
  }

  std::mutex mutex_;
  std::vector<v1::GenerateRequest> streams_;
};

class ClientTest : public testing::Test {
 protected:
  ClientTest() {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials());
    builder.SetMaxReceiveMessageSize(-1);
    builder.RegisterService(&service);
    server = builder.BuildAndStart();
  }

  auto printed_json() const {
    google::protobuf::Struct json;
    EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(out.str(), &json).ok()) << out.str();
    return json.fields();
  }

  test::TempFolder folder;
  std::string address = "unix:" + (folder.path() / "socket").string();
  FakeInference service;
  std::unique_ptr<grpc::Server> server;
  Client client{address};
  std::ostringstream out;
};

template <typename Action>
grpc::StatusCode code_of(Action action) {
  try {
    action();
  } catch (const RpcError& error) {
    return error.code();
  }
  return grpc::OK;
}

TEST_F(ClientTest, CarriesMessagesPastTheDefaultLimit) {
  v1::GenerateRequest request;
  request.set_text(std::string(5 << 20, 'x'));
  EXPECT_TRUE(client.generate(request).choices(0).text() == request.text());
}

TEST_F(ClientTest, TokenizesAndDetokenizes) {
  EXPECT_THAT(client.tokenize("ab", {.add_special_tokens = false}), testing::ElementsAre('a', 'b'));
  EXPECT_EQ(client.detokenize(client.tokenize("ab")), "^ab");
  EXPECT_EQ(client.detokenize(client.tokenize("ab"), {.skip_special_tokens = true}), "ab");
}

TEST_F(ClientTest, TokenizesAChatWithoutAddingSpecialTokens) {
  v1::Chat chat;
  add_message(chat, "system", "a");
  add_message(chat, "user", "b");
  EXPECT_THAT(client.tokenize_chat(chat), testing::ElementsAre('s', 'u'));
}

TEST_F(ClientTest, SendsItsKeyAndARequestIdUnlessGrpcCannot) {
  EXPECT_EQ(Client(address, "key").status({.request_id = "id"}).version(), "1.2.3,Bearer key,id");
  EXPECT_THROW(client.status({.request_id = "a\nb"}), std::invalid_argument);
  EXPECT_THROW(Client(address, "cl\xC3\xA9").status(), std::invalid_argument);
}

TEST_F(ClientTest, PassesOnTheCodeAndTheWordsOfARefusal) {
  const auto call = [&] { client.generate({}); };
  EXPECT_EQ(code_of(call), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(error_of(call), "the prompt is missing");
}

TEST_F(ClientTest, NamesTheAddressThatItCannotReach) {
  const auto call = [&] { Client(address + "-none").status(); };
  EXPECT_EQ(code_of(call), grpc::UNAVAILABLE);
  EXPECT_THAT(error_of(call), HasSubstr("cannot reach a server at " + address + "-none"));
}

TEST_F(ClientTest, UnusableTlsSettingsAreErrors) {
  EXPECT_THROW(Client(address, "", ClientTls{.key = "alone"}), std::invalid_argument);
  EXPECT_THROW(Client(address, "", ClientTls{.certificate = "alone"}), std::invalid_argument);
  EXPECT_THROW(Client(address, "", ClientTls{.ca_certs = "not PEM"}).status(), RpcError);
}

TEST_F(ClientTest, RefusesTextThatIsNotUtf8) {
  EXPECT_THROW(client.tokenize("\xFF"), std::invalid_argument);
  EXPECT_THAT(error_of([&] { run_generate(client, {.prompt = "caf\xE9"}, out); }),
              HasSubstr("text is not valid UTF-8"));
  EXPECT_THROW(run_generate(client, {.answer = {.stop = {"\xE9"}}}, out), std::invalid_argument);

  v1::GenerateRequest request;
  v1::Chat& chat = *request.mutable_batch()->add_prompts()->mutable_chat();
  add_message(chat, "user", "caf\xC3\xA9");
  add_message(chat, "user", "caf\xE9");
  EXPECT_EQ(error_of([&] { client.generate(request); }),
            "the request's batch.prompts[0].chat.messages[1].content is not valid UTF-8");
}

TEST_F(ClientTest, CancelsAStreamWhenTheCallbackDeclinesOrThrows) {
  int messages = 0;
  client.generate_stream({}, [&](const auto&) { return ++messages < 3; });
  EXPECT_EQ(messages, 3);
  EXPECT_TRUE(service.cancelled.try_acquire_for(60s));

  const auto fail = [](const auto&) -> bool { throw std::logic_error("enough"); };
  EXPECT_THROW(client.generate_stream({}, fail), std::logic_error);
  EXPECT_TRUE(service.cancelled.try_acquire_for(60s));
}

TEST_F(ClientTest, EveryCallHeedsItsTimeoutAndItsStopToken) {
  const auto codes_with = [&](const CallOptions& call) {
    return std::vector{code_of([&] { client.generate({}, call); }), code_of([&] {
                         client.generate_stream({}, [](const auto&) { return true; }, call);
                       }),
                       code_of([&] { client.tokenize("a", {.call = call}); }),
                       code_of([&] { client.detokenize({}, {.call = call}); }),
                       code_of([&] { client.status(call); })};
  };
  EXPECT_THAT(codes_with({.timeout = 0ms}), testing::Each(grpc::DEADLINE_EXCEEDED));
  std::stop_source source;
  source.request_stop();
  EXPECT_THAT(codes_with({.stop_token = source.get_token()}), testing::Each(grpc::CANCELLED));
  EXPECT_TRUE(client.status({.timeout = std::chrono::milliseconds::max()}).ready());
}

TEST_F(ClientTest, ATimeoutEndsAnEndlessStream) {
  const auto more = [](const auto&) { return true; };
  EXPECT_EQ(code_of([&] { client.generate_stream({}, more, {.timeout = 20ms}); }),
            grpc::DEADLINE_EXCEEDED);
}

TEST_F(ClientTest, AStopRequestEndsARunningStreamOnBothSides) {
  std::stop_source source;
  const auto stop = [&](const auto&) {
    source.request_stop();
    return true;
  };
  EXPECT_EQ(code_of([&] { client.generate_stream({}, stop, {.stop_token = source.get_token()}); }),
            grpc::CANCELLED);
  EXPECT_TRUE(service.cancelled.try_acquire_for(60s));
}

TEST(Messages, AStreamedCallBecomesATurnAndItsResult) {
  v1::Choice whole;
  for (const char* text :
       {R"(reasoning: "Hm" token_ids: 1)",
        R"(reasoning: "." text: "So" tool_calls { id: "a" name: "f" arguments: "{" })",
        R"(tool_calls { arguments: "}" } tool_calls { index: 1 id: "b" name: "g" } token_ids: 2
           finish_reason: FINISH_REASON_TOOL_CALLS)"}) {
    v1::Choice more;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &more));
    append(whole, more);
  }
  EXPECT_THAT(whole.token_ids(), testing::ElementsAre(1, 2));
  EXPECT_EQ(whole.finish_reason(), v1::FINISH_REASON_TOOL_CALLS);

  v1::Chat chat;
  add_answer(chat, whole);
  add_tool_result(chat, whole.tool_calls(1), "4");
  EXPECT_EQ(chat.ShortDebugString(),
            R"(messages { role: "assistant" content: "So" tool_calls { id: "a" name: "f" )"
            R"(arguments: "{}" } tool_calls { index: 1 id: "b" name: "g" } reasoning: "Hm." } )"
            R"(messages { role: "tool" content: "4" name: "g" tool_call_id: "b" })");
}

TEST(Address, IsLocalOnlyForLoopbackAndUnixSockets) {
  for (const char* address : {"unix:/s", "127.8.0.1:1", "LocalHost:1", "[::1]:1", "0.0.0.0:1",
                              "[::]:1", "dns:///localhost:1", "[::ffff:127.0.0.1]:1"}) {
    EXPECT_TRUE(is_local_address(address)) << address;
  }
  for (const char* address :
       {"", "192.0.2.1:1", "127.example:1", "localhost.example:1", "[2001:db8::1]:1"}) {
    EXPECT_FALSE(is_local_address(address)) << address;
  }
}

TEST_F(ClientTest, GeneratePrintsOnlyTheNewTextAndSendsOnlyWhatIsSet) {
  run_generate(client, {.prompt = "count", .answer = {.max_tokens = 3}}, out);
  EXPECT_EQ(out.str(), "0 1 2\n");
  run_generate(client,
               {.prompt = "p",
                .answer = {.max_tokens = 1,
                           .min_tokens = 1,
                           .temperature = 0,
                           .top_k = 4,
                           .top_p = 0.5,
                           .min_p = 0.25,
                           .repetition_penalty = 2,
                           .presence_penalty = 1,
                           .frequency_penalty = -1,
                           .seed = 7,
                           .stop = {"a", "b"},
                           .ignore_eos = true}},
               out);
  const auto streams = service.streams();
  EXPECT_EQ(streams.at(0).ShortDebugString(),
            R"(text: "count" sampling { } stopping { max_tokens: 3 })");
  EXPECT_EQ(streams.at(1).ShortDebugString(),
            R"(text: "p" sampling { temperature: 0 top_k: 4 top_p: 0.5 seed: 7 min_p: 0.25 )"
            R"(repetition_penalty: 2 presence_penalty: 1 frequency_penalty: -1 } )"
            R"(stopping { max_tokens: 1 stop: "a" stop: "b" ignore_eos: true min_tokens: 1 })");
}

TEST_F(ClientTest, GenerateKeepsTheTextBeforeAFailure) {
  service.ends_after = 2;
  EXPECT_THAT(error_of([&] { run_generate(client, {}, out); }),
              AllOf(HasSubstr(address + " is unavailable"), HasSubstr("rank 1 was lost")));
  EXPECT_EQ(out.str(), "0 1\n");
}

TEST_F(ClientTest, GenerateStopsWhenItsOutputIsClosed) {
  out.setstate(std::ios::badbit);
  EXPECT_THAT(error_of([&] { run_generate(client, {}, out); }), HasSubstr("cannot write"));
}

TEST_F(ClientTest, StatusPrintsATable) {
  run_status(client, {}, out);
  EXPECT_EQ(out.str(), R"(server         weft 1.2.3, ready
model          org/tiny (llama)
dtype          bfloat16
quantization   int8
KV dtype       fp8
deterministic  no
vocabulary     50 tokens
max length     64 tokens
chat template  yes
tool calls     hermes
reasoning      none
open requests  4 of at most 90
tokens so far  800 in, 60 out

replica        0, up, 2 restarts so far
rank 0         cuda:0 (Card), pid 10
rank 1         cuda:1 (Card), pid 11
requests       3 running, 0 waiting, 0 preempted so far
KV cache       7 of 100 blocks in use, 16 tokens each
prefix cache   12 idle blocks kept, 320 of 700 tokens found so far
swap space     6 of 40 blocks in use by 2 requests, 8 swaps so far
tactic         from 512 tokens, overlap split in 4 chunks, reduce nccl, own GEMM, 116 SMs
steps          5 with overlap interleave in 2 chunks, reduce scatter
steps          9 with overlap off, reduce nccl, from a graph
)");
}

TEST_F(ClientTest, StatusPrintsJsonWithItsZeros) {
  run_status(client, {.json = true}, out);
  EXPECT_TRUE(printed_json().at("ready").bool_value());
  EXPECT_THAT(out.str(), HasSubstr(R"("waiting_requests": 0)"));
}

TEST_F(ClientTest, BenchLatencySendsDifferentPromptsOfValidIds) {
  run_bench_latency(client,
                    {.input_len = 60,
                     .output_len = 4,
                     .batch_size = 3,
                     .num_iters_warmup = 1,
                     .num_iters = 2,
                     .json = true},
                    out);
  std::set<std::string> prompts;
  for (const v1::GenerateRequest& request : service.streams()) {
    EXPECT_EQ(request.token_ids().ids_size(), 60);
    for (const int64_t id : request.token_ids().ids()) EXPECT_TRUE(id >= 0 && id < 50) << id;
    EXPECT_EQ(request.stopping().ShortDebugString(), "max_tokens: 4 ignore_eos: true");
    prompts.insert(request.token_ids().ShortDebugString());
  }
  EXPECT_EQ(prompts.size(), 9);

  const auto json = printed_json();
  EXPECT_EQ(json.at("model").string_value(), "org/tiny");
  EXPECT_EQ(json.at("quantization").string_value(), "int8");
  EXPECT_EQ(json.at("ranks").number_value(), 2);
  for (const char* key : {"prefill_tokens_per_s", "decode_tokens_per_s", "first_token_ms"}) {
    EXPECT_GT(json.at(key).struct_value().fields().at("median").number_value(), 0) << key;
  }
}

TEST_F(ClientTest, BenchLatencyReportsNoDecodeRateForOneToken) {
  run_bench_latency(client, {.input_len = 8, .output_len = 1}, out);
  EXPECT_THAT(out.str(), AllOf(HasSubstr("cuda:0 (Card)"), HasSubstr("prefill, tokens/s"),
                               testing::Not(HasSubstr("decode"))));
}

TEST_F(ClientTest, BenchLatencyRefusesWhatItCannotMeasure) {
  const auto error = [&](const LatencyOptions& options) {
    return error_of([&] { run_bench_latency(client, options, out); });
  };
  EXPECT_THAT(error({.batch_size = 0}), HasSubstr("--batch-size must be at least 1"));
  EXPECT_THAT(error({.input_len = 60, .output_len = 5}), HasSubstr("--max-model-len"));
  service.ends_after = 2;
  service.ends_with_error = false;
  EXPECT_THAT(error({.input_len = 8, .output_len = 5}), HasSubstr("2 tokens instead of 5"));
  service.ready = false;
  EXPECT_THAT(error({}), HasSubstr("not ready"));
  EXPECT_EQ(out.str(), "");
}

}  // namespace
}  // namespace weft
