#include "weft/engine/grammar/formats.h"

#include <algorithm>
#include <map>
#include <string>

namespace weft::grammar {
namespace {

using Table = std::map<std::string, std::string, std::less<>>;

std::string date() {
  const std::string by_four = "(0[48]|[2468][048]|[13579][26])";
  return R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
         R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
         R"(|(\d\d)" +
         by_four + "|" + by_four + "00)-02-29)";
}

std::string uuid(const std::string& version, const std::string& variant) {
  return "[0-9a-f]{8}-[0-9a-f]{4}-" + version + "[0-9a-f]{3}-" + variant +
         "[0-9a-f]{3}-[0-9a-f]{12}";
}

std::string ipv6() {
  const std::string group = "[0-9a-f]{1,4}";
  const auto groups = [&](int least, int most) {
    return group + "(:" + group + "){" + std::to_string(least - 1) + "," +
           std::to_string(most - 1) + "}";
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before <= 7; ++before) {
    pattern += "|" + (before > 0 ? groups(before, before) : "") + "::";
    if (before < 7) pattern += "(" + groups(1, 7 - before) + ")?";
  }
  return pattern;
}

Table make_table() {
  const std::string hour = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = hour + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + hour + ")";
  const std::string clock = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = byte + R"((\.)" + byte + "){3}";
  const std::string host = "[a-z0-9]+([.-][a-z0-9]+)*";
  const std::string path = "[A-Za-z0-9._~!$&'()*+,;=:@/?-]*";
  const std::string uri = "[a-z][a-z0-9]{0,11}://" + host + R"((:[1-9]\d{0,3})?(/)" + path + ")?";
  const std::string any_digit = "[0-9a-f]";

  Table table{
      {"date", date()},
      {"time", time},
      {"date-time", date() + "T" + time},
      {"duration", "P(" + days + "(" + clock + ")?|" + clock + R"(|\d{1,4}W))"},
      {"email", R"([A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@)" + host + R"(\.[a-z]{2,})"},
      {"hostname", "(?=.{1,63}$)" + host},
      {"ipv4", ipv4},
      {"ipv6", ipv6()},
      {"ipvanyaddress", ipv4 + "|" + ipv6()},
      {"uri", uri},
      {"url", uri},
      {"uri-reference", uri + "|/|/?[A-Za-z0-9._~-]+([/?]" + path + ")?"},
      {"uuid", uuid(any_digit, any_digit)},
      {"byte", "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"},
  };
  table.emplace("base64", table.at("byte"));
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"}) {
    table.emplace("uuid" + version, uuid(version, "[89ab]"));
  }
  for (const char* name :
       {"binary", "password", "path", "file-path", "directory-path", "float", "double"}) {
    table.emplace(name, "");
  }
  for (const std::string bits : {"", "8", "16", "32", "64", "128"}) {
    table.emplace("int" + bits, "");
    table.emplace("uint" + bits, "");
  }
  return table;
}

}  // namespace

std::optional<std::string_view> pattern_of_format(std::string_view name) {
  static const Table table = make_table();
  const auto found = table.find(name);
  if (found == table.end()) return std::nullopt;
  return found->second;
}

bool is_standard_format(std::string_view name) {
  constexpr std::string_view kNames[] = {"date",          "date-time",
                                         "duration",      "email",
                                         "hostname",      "idn-email",
                                         "idn-hostname",  "ipv4",
                                         "ipv6",          "iri",
                                         "iri-reference", "json-pointer",
                                         "regex",         "relative-json-pointer",
                                         "time",          "uri",
                                         "uri-reference", "uri-template",
                                         "uuid"};
  return std::ranges::count(kNames, name) > 0;
}

}  // namespace weft::grammar
