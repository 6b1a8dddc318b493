#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <unistd.h>

#include <future>
#include <sstream>

#include "mock_hub.h"
#include "weft/engine/hub/settings.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;

std::string read_file(const fs::path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(folder));
  }
  return names;
}

class HubTest : public testing::Test {
 protected:
  HubTest() {
    for (int i = 0; weights.size() < 100'000; ++i) weights += std::to_string(i);
    model.files = {{"config.json", "{}"},
                   {"tokenizer.json", "tokens"},
                   {"model.safetensors", weights},
                   {"pytorch_model.bin", "unwanted"},
                   {"modeling_custom.py", "unwanted"}};
  }

  fs::path locate(const ModelSource& source = {"org/model"}) {
    hub.serve(model);
    return hub::locate(source, settings);
  }
  std::string error(const ModelSource& source = {"org/model"}) {
    return error_of([&] { locate(source); });
  }
  bool gets_the_weights() { return read_file(locate() / "model.safetensors") == weights; }

  std::string weights_etag() const { return etag_of("model.safetensors", weights); }
  void leave_partial_download(const std::string& bytes) const {
    cache.write(repo / "blobs" / (weights_etag() + ".incomplete"), bytes);
  }
  std::vector<size_t> weight_offsets() {
    std::vector<size_t> offsets;
    for (const HttpCall& call : hub.storage.take_calls()) offsets.push_back(call.from_byte);
    return offsets;
  }
  void alter(const std::string& prefix, const std::function<void(HttpReply&)>& change) {
    model.fault = [=](const HttpCall& call, HttpReply& reply) {
      if (call.path.starts_with(prefix)) change(reply);
    };
  }
  void shard(const std::string& second) {
    model.files.erase("model.safetensors");
    model.files["model.safetensors.index.json"] =
        R"({"weight_map": {"a": "1.safetensors", "b": "1.safetensors", "c": ")" + second + "\"}}";
    for (const char* name : {"1.safetensors", "2.safetensors", "consolidated.safetensors"}) {
      model.files[name] = name;
    }
  }

  std::string weights;
  MockModel model;
  MockHub hub;
  TempFolder cache;
  fs::path repo = cache.path() / "models--org--model";
  std::ostringstream log;
  hub::Settings settings{
      .endpoint = hub.front.url(), .cache = cache.path(), .retry_delay = 0ms, .log = &log};
};

TEST_F(HubTest, FillsTheStandardCacheWithOnlyWhatIsNeeded) {
  model.files["additional_chat_templates/tools.jinja"] = "";
  const fs::path folder = locate();
  EXPECT_EQ(folder, repo / "snapshots" / model.commit);
  EXPECT_THAT(files_in(folder),
              UnorderedElementsAre("config.json", "tokenizer.json", "model.safetensors",
                                   "additional_chat_templates/tools.jinja"));
  EXPECT_EQ(read_file(repo / "refs/main"), model.commit);
  EXPECT_EQ(fs::read_symlink(folder / "model.safetensors"), "../../blobs/" + weights_etag());
  // From `git hash-object`, for an empty file.
  EXPECT_EQ(fs::read_symlink(folder / "additional_chat_templates/tools.jinja"),
            "../../../blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
  EXPECT_TRUE(gets_the_weights());
}

TEST_F(HubTest, FetchesEachFileThatMayHoldTheChatTemplateOrItsTokens) {
  const char* const names[] = {"chat_template.jinja",     "chat_template.json",
                               "special_tokens_map.json", "tokenizer_config.json",
                               "quantize_config.json",    "quant_config.json",
                               "hf_quant_config.json"};
  for (const char* name : names) model.files[name] = name;
  const fs::path folder = locate({.name = "org/model", .weights = false});
  for (const char* name : names) EXPECT_EQ(read_file(folder / name), name);
}

TEST_F(HubTest, LeavesTheWeightsOutOnRequest) {
  EXPECT_THAT(files_in(locate({.name = "org/model", .weights = false})),
              UnorderedElementsAre("config.json", "tokenizer.json"));
}

TEST_F(HubTest, FetchesTheShardsThatTheIndexNames) {
  shard("2.safetensors");
  const fs::path folder = locate();
  EXPECT_THAT(files_in(folder),
              UnorderedElementsAre("config.json", "tokenizer.json", "model.safetensors.index.json",
                                   "1.safetensors", "2.safetensors"));
  settings.offline = true;
  EXPECT_EQ(locate(), folder);
  fs::remove(folder / "2.safetensors");
  EXPECT_THAT(error(), HasSubstr("no complete copy"));
}

TEST_F(HubTest, FetchesTheFileThatAutoGptqNamed) {
  const std::string name = "gptq_model-4bit-128g.safetensors";
  model.files.erase("model.safetensors");
  model.files["quantize_config.json"] = R"({"bits": 4, "group_size": 128})";
  model.files["gptq_model-8bit-128g.safetensors"] = "unwanted";
  EXPECT_THAT(error(), HasSubstr("has no " + name));
  model.files[name] = weights;
  const fs::path folder = locate();
  EXPECT_THAT(files_in(folder),
              UnorderedElementsAre("config.json", "tokenizer.json", "quantize_config.json", name));
  settings.offline = true;
  EXPECT_EQ(locate(), folder);
  fs::remove(folder / name);
  EXPECT_THAT(error(), HasSubstr("no complete copy"));
}

TEST_F(HubTest, TakesACommitOrABranchWithSlashes) {
  const fs::path folder = locate({.name = "org/model", .revision = model.commit});
  EXPECT_FALSE(fs::exists(repo / "refs"));
  EXPECT_EQ(locate({.name = "org/model", .revision = "refs/pr/1"}), folder);
  EXPECT_EQ(read_file(repo / "refs/refs/pr/1"), model.commit);
}

TEST_F(HubTest, DownloadsOnlyWhatANewCommitChanges) {
  locate();
  model.commit = std::string(40, 'b');
  model.files["config.json"] = "{ }";
  EXPECT_EQ(read_file(locate() / "config.json"), "{ }");
  EXPECT_EQ(read_file(repo / "refs/main"), model.commit);
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(weight_offsets(), ElementsAre(0));
}

TEST_F(HubTest, ResumesAnEarlierDownload) {
  leave_partial_download(weights.substr(0, 1234));
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(weight_offsets(), ElementsAre(1234));
}

TEST_F(HubTest, StartsOverWhereTheServerIgnoresRanges) {
  leave_partial_download(weights.substr(0, 1234));
  model.ranges = false;
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(weight_offsets(), ElementsAre(1234));
}

TEST_F(HubTest, StartsOverWhereTheEarlierBytesAreDamaged) {
  leave_partial_download("damaged");
  EXPECT_TRUE(gets_the_weights());
  EXPECT_THAT(weight_offsets(), ElementsAre(7, 0));
}

TEST_F(HubTest, OutlastsBrokenConnectionsWhileTheyBringBytes) {
  alter("/files/", [](HttpReply& reply) { reply.cut_after = 9000; });
  EXPECT_TRUE(gets_the_weights());
  EXPECT_EQ(weight_offsets().size(), 12);
}

TEST_F(HubTest, GivesUpOnAServerThatBringsNothing) {
  alter("/files/model", [](HttpReply& reply) { reply.cut_after = 0; });
  EXPECT_THAT(error(), AllOf(HasSubstr(hub.storage.url()), HasSubstr("will resume")));
  EXPECT_FALSE(fs::exists(repo / "refs/main"));
}

TEST_F(HubTest, KeepsNoFileWithTheWrongHash) {
  for (const std::string name : {"tokenizer.json", "model.safetensors"}) {
    alter("/files/" + name, [](HttpReply& reply) { reply.body[3] ^= 1; });
    EXPECT_THAT(error(), HasSubstr(name + " arrived damaged"));
    EXPECT_THAT(files_in(repo),
                Not(testing::Contains(HasSubstr(etag_of(name, model.files[name])))));
  }
}

TEST_F(HubTest, SaysWhenTheDiskIsTooSmall) {
  alter("/org/model/resolve/" + model.commit + "/model",
        [](HttpReply& reply) { reply.headers.back() = "X-Linked-Size: 1000000000000000000"; });
  EXPECT_THAT(error(), HasSubstr("model.safetensors needs 1000000000.0 GB"));
}

TEST_F(HubTest, WaitsForAnotherProcessAndTakesItsDownload) {
  const fs::path file = cache.write(".locks/models--org--model/" + weights_etag() + ".lock", "");
  const int lock = open(file.c_str(), O_RDWR);
  ASSERT_EQ(flock(lock, LOCK_EX), 0);
  auto waiting = std::async(std::launch::async, [&] { return gets_the_weights(); });
  EXPECT_EQ(waiting.wait_for(500ms), std::future_status::timeout);
  cache.write(repo / "blobs" / weights_etag(), weights);
  close(lock);
  EXPECT_TRUE(waiting.get());
  EXPECT_THAT(weight_offsets(), IsEmpty());
}

TEST_F(HubTest, SendsTheTokenToTheHubAlone) {
  settings.token = "made-up";
  locate();
  for (const HttpCall& call : hub.front.take_calls())
    EXPECT_EQ(call.authorization, "Bearer made-up");
  EXPECT_THAT(hub.storage.take_calls(), ElementsAre(testing::Field(&HttpCall::authorization, "")));
}

TEST_F(HubTest, MakesNoRequestWhenOffline) {
  settings.offline = true;
  EXPECT_THAT(error(), HasSubstr("HF_HUB_OFFLINE"));
  const fs::path folder = repo / "snapshots" / model.commit;
  cache.write(repo / "refs/main", model.commit);
  cache.write(folder / "config.json", "{}");
  EXPECT_EQ(locate({.name = "org/model", .weights = false}), folder);
  EXPECT_THAT(error(), HasSubstr("no complete copy"));
  EXPECT_THAT(hub.front.take_calls(), IsEmpty());
}

TEST_F(HubTest, FallsBackToTheCacheWhenTheHubFails) {
  const fs::path folder = locate();
  const HttpReply failures[] = {
      {.status = 503}, {.body = "<html>"}, {.body = "{}", .cut_after = 1}};
  for (const HttpReply& failure : failures) {
    alter("/", [=](HttpReply& reply) { reply = failure; });
    EXPECT_EQ(locate(), folder);
    EXPECT_THAT(error({"org/other"}), AllOf(HasSubstr(hub.front.url()), HasSubstr("network")));
  }
  EXPECT_THAT(log.str(), HasSubstr("using the cached copy of org/model"));
}

// The cache lies some folders down, so that whatever leaves it stays in sight.
class HostileHubTest : public HubTest {
 protected:
  HostileHubTest() { settings.cache = cache.path() / "1/2/3/4/5/6/hub"; }
  void TearDown() override {
    for (const std::string& name : files_in(cache.path())) {
      const fs::path file = cache.path() / name;
      const fs::path end =
          fs::is_symlink(file) ? fs::canonical(file.parent_path()) / fs::read_symlink(file) : file;
      EXPECT_THAT(fs::weakly_canonical(end).string(),
                  testing::StartsWith(fs::weakly_canonical(settings.cache)));
      EXPECT_THAT(name, Not(HasSubstr("escaped")));
    }
  }

  std::vector<std::string> escapes() const {
    return {"../escaped", "a/../../../../../escaped", cache.path() / "escaped"};
  }
};

TEST_F(HostileHubTest, RefusesACommitOrAnEtagThatIsNoPlainName) {
  std::vector<std::string> names = escapes();
  names.insert(names.end(), {"..", ".", "a/escaped"});
  const MockModel sound = model;
  for (const std::string& name : names) {
    model = sound;
    model.commit = name;
    EXPECT_THAT(error(), HasSubstr("refusing the name '" + name + "'"));
    model = sound;
    alter("/org/", [=](HttpReply& reply) { reply.headers[1] = "X-Linked-Etag: " + name; });
    EXPECT_THAT(error(), HasSubstr("refusing the name '" + name + "'"));
  }
}

TEST_F(HostileHubTest, CannotMakeALinkOutOfTheCacheThroughABlobThatIsAFolder) {
  const std::string link = "additional_chat_templates/b/c/d/folder.jinja";
  const std::map<std::string, std::string> etags{{"/a.jinja", "folder/a"}, {link, "folder"}};
  for (const std::string& name :
       {std::string("additional_chat_templates/a.jinja"), link, link + "/e.jinja"}) {
    model.files[name] = name;
  }
  model.fault = [=](const HttpCall& call, HttpReply& reply) {
    for (const auto& [name, etag] : etags) {
      if (reply.status == 302 && call.path.ends_with(name))
        reply.headers[1] = "X-Linked-Etag: " + etag;
    }
  };
  EXPECT_THAT(error(), HasSubstr("refusing the name 'folder/a'"));
}

TEST_F(HostileHubTest, RefusesAListedFileOutsideTheSnapshot) {
  model.files["additional_chat_templates/../../escaped.jinja"] = "";
  EXPECT_THAT(error(), HasSubstr("refusing the name 'additional_chat_templates/../"));
}

TEST_F(HostileHubTest, FetchesNoShardOutsideTheSnapshotAndNoCode) {
  std::vector<std::string> names{"pytorch_model.bin", "modeling_custom.py"};
  for (const std::string& name : escapes()) names.push_back(name + ".safetensors");
  for (const std::string& name : names) {
    ++model.commit[0];
    shard(name);
    model.files[name] = "unwanted";
    EXPECT_THAT(error(), HasSubstr("'" + name + "', which is not a safetensors file"));
  }
}

TEST_F(HostileHubTest, FetchesNoFileThatAQuantizeConfigNamesOutsideTheSnapshot) {
  model.files.erase("model.safetensors");
  for (const std::string& name : escapes()) {
    ++model.commit[0];
    model.files["quantize_config.json"] = R"({"model_file_base_name": ")" + name + "\"}";
    model.files[name + ".safetensors"] = "unwanted";
    EXPECT_THAT(error(), HasSubstr("model_file_base_name is not the name of a file"));
  }
}

TEST_F(HostileHubTest, TakesNoPathForARevision) {
  std::vector<std::string> names = escapes();
  names.insert(names.end(), {"", "..", "main/", "main\n"});
  for (const std::string& name : names) {
    EXPECT_THAT(error({.name = "org/model", .revision = name}), HasSubstr("not a branch")) << name;
  }
  EXPECT_THAT(hub.front.take_calls(), IsEmpty());

  const fs::path folder = locate();
  cache.write(folder / "../../refs/main", "../snapshots/" + model.commit);
  settings.offline = true;
  EXPECT_THAT(error(), HasSubstr("no complete copy"));
}

TEST_F(HostileHubTest, TakesNoOtherCommitThanTheOneAskedFor) {
  alter("/api/", [](HttpReply& reply) { reply.body[reply.body.find("aaaa")] = 'b'; });
  EXPECT_THAT(error({.name = "org/model", .revision = model.commit}),
              HasSubstr("with another one"));
}

TEST_F(HubTest, FollowsNoRedirectToALocalFile) {
  const std::string file = cache.write("local", weights);
  alter("/org/model/resolve/" + model.commit + "/model",
        [=](HttpReply& reply) { reply.headers[0] = "Location: file://" + file; });
  EXPECT_THAT(error(), HasSubstr("cannot reach file:"));
}

TEST_F(HubTest, ExplainsWhatTheHubRefuses) {
  EXPECT_THAT(error({"org/typo"}), HasSubstr("'org/typo' is neither a folder nor a model"));
  EXPECT_THAT(error({.name = "org/model", .revision = "v9"}), HasSubstr("has no revision 'v9'"));
  alter("/org/", [](HttpReply& reply) { reply = {401, {"X-Error-Code: GatedRepo"}}; });
  EXPECT_THAT(error(), AllOf(HasSubstr("org/model is gated"), HasSubstr("HF_TOKEN")));
  alter("/org/", [](HttpReply& reply) { reply = {302, {"Location: /org/again"}}; });
  EXPECT_THAT(error(), HasSubstr("redirects without end"));
  model.files.erase("model.safetensors");
  EXPECT_THAT(error(), HasSubstr("has no model.safetensors"));
}

TEST_F(HubTest, NeverAsksTheHubAboutAPath) {
  EXPECT_EQ(locate({cache.path()}), cache.path());
  EXPECT_THAT(error({cache.write("model.gguf", "")}), HasSubstr("is a file"));
  const std::string names[] = {cache.path() / "typo", "./typo", "a/b/c", "~/typo", ""};
  for (const std::string& name : names) {
    EXPECT_THAT(error({name}), HasSubstr("cannot open the folder '" + name + "'"));
  }
  EXPECT_THAT(hub.front.take_calls(), IsEmpty());
}

TEST_F(HubTest, SaysWhenTheCacheCannotBeWritten) {
  settings.cache = cache.write("not-a-folder", "");
  EXPECT_THAT(error(), AllOf(HasSubstr("not-a-folder"), HasSubstr("HF_HOME")));
}

TEST_F(HubTest, DrawsABarOnlyOnATerminal) {
  locate({.name = "org/model", .weights = false});
  EXPECT_THAT(log.str(), AllOf(HasSubstr("downloading config.json"), Not(HasSubstr("\r"))));
  settings.log_is_terminal = true;
  locate();
  EXPECT_THAT(log.str(), AllOf(HasSubstr("\rmodel.safetensors"), HasSubstr("#] 100% of 100.0 kB")));
}

}  // namespace
}  // namespace weft::test
