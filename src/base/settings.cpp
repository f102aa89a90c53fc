#include "warpverbs/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "warpverbs/limits.hpp"
#include "warpverbs/timeout.hpp"

namespace wv {
namespace {

using namespace std::chrono_literals;
using base::fail;
using base::quote;
using std::string_view;

constexpr string_view kPrefix = "WARPVERBS_";
constexpr std::uint32_t kMaxLocalRanks = 65536;
constexpr std::uint32_t kMaxDscp = 63;
constexpr std::uint32_t kMaxPriority = 7;
constexpr std::uint64_t kMinReceiveBuffer = 64U << 10;
constexpr std::uint64_t kMaxReceiveBuffer = 1U << 30;
constexpr std::chrono::nanoseconds kLongestTimeout(Timeout::kMaxNanoseconds);

constexpr auto kWorldNames = std::to_array<string_view>(
    {"rank", "world_size", "rendezvous", "job", "join_timeout", "collective_timeout"});
// The build's options, and what CMake and module systems set for an installed package.
constexpr auto kBuildNames =
    std::to_array<string_view>({"cuda", "tests", "werror", "sanitize", "fuzz", "python", "install",
                                "root", "home", "dir", "prefix", "version"});

bool contains(std::span<const string_view> names, string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::string variable_for(string_view name) {
  std::string variable(kPrefix);
  for (const char letter : name) {
    variable += letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  }
  return variable;
}

// Environment files hand quotes on where a shell would have removed them.
string_view unquote(string_view text) {
  text = base::trim(text);
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? base::trim(text.substr(1, text.size() - 2)) : text;
}

std::string parse_text(string_view /*what*/, string_view text) { return std::string(text); }

Path parse_path(string_view what, string_view text) {
  for (const Path path : {Path::automatic, Path::roce, Path::verbs, Path::local}) {
    if (base::to_lower(text) == to_string(path)) return path;
  }
  fail("{}: {} is not a path. Use auto, roce or verbs.", what, quote(text));
}

LogLevel parse_log(string_view what, string_view text) {
  const std::string name = base::to_lower(text);
  if (name == "off" || name == "none") return LogLevel::off;
  if (name == "error") return LogLevel::error;
  if (name == "warning" || name == "warn") return LogLevel::warning;
  if (name == "info") return LogLevel::info;
  if (name == "debug") return LogLevel::debug;
  fail("{}: {} is not a level. Use off, error, warning, info or debug.", what, quote(text));
}

PortRange parse_ports(string_view what, string_view text) {
  const auto port = [what, text](string_view digits) {
    try {
      return static_cast<std::uint16_t>(base::parse_count(what, digits, 1, 65535));
    } catch (const Error&) {
      fail(
          "{}: {} is not a port from 1 to 65535 or a range of them. Write it like 4791 or "
          "4791-4822.",
          what, quote(text));
    }
  };
  const std::size_t dash = text.find('-');
  return {port(text.substr(0, dash)),
          port(dash == string_view::npos ? text : text.substr(dash + 1))};
}

bool is_mtu(std::uint64_t bytes) {
  return bytes == 0 || (std::has_single_bit(bytes) && bytes >= 256 && bytes <= 4096);
}

[[noreturn]] void fail_mtu(string_view what, string_view text) {
  fail(
      "{}: {} is not a RoCE MTU, which counts a packet's payload only. Use auto, 256, 512, 1024, "
      "2048 or 4096.",
      what, quote(text));
}

std::uint32_t parse_mtu(string_view what, string_view text) {
  if (base::to_lower(text) == "auto") return 0;
  try {
    const std::uint64_t bytes = base::parse_size(what, text, 0, 4096);
    if (is_mtu(bytes)) return static_cast<std::uint32_t>(bytes);
  } catch (const Error&) {
    fail_mtu(what, text);
  }
  fail_mtu(what, text);
}

std::uint32_t parse_lanes(string_view what, string_view text) {
  if (base::to_lower(text) == "auto") return 0;
  return static_cast<std::uint32_t>(base::parse_count(what, text, 0, kMaxLanes));
}

std::uint32_t parse_local_ranks(string_view what, string_view text) {
  return static_cast<std::uint32_t>(base::parse_count(what, text, 1, kMaxLocalRanks));
}

std::uint64_t parse_receive_buffer(string_view what, string_view text) {
  return base::parse_size(what, text, kMinReceiveBuffer, kMaxReceiveBuffer);
}

CongestionControl parse_congestion_control(string_view what, string_view text) {
  const std::string name = base::to_lower(text);
  if (name == "dcqcn") return CongestionControl::dcqcn;
  if (name == "off" || name == "none") return CongestionControl::off;
  fail("{}: {} is not a kind of congestion control. Use dcqcn or off.", what, quote(text));
}

Recovery parse_recovery(string_view what, string_view text) {
  std::string name = base::to_lower(text);
  std::erase_if(name, [](char letter) { return letter == '-' || letter == '_' || letter == ' '; });
  if (name == "selective" || name == "selectiverepeat") return Recovery::selective;
  if (name == "gobackn") return Recovery::go_back_n;
  fail("{}: {} is not a kind of recovery. Use selective or go-back-n.", what, quote(text));
}

std::uint32_t parse_dscp(string_view what, string_view text) {
  try {
    return static_cast<std::uint32_t>(base::parse_count(what, text, 0, kMaxDscp));
  } catch (const Error&) {
    fail("{}: {} is not a DSCP from 0 to 63. Divide a traffic class or ToS byte by 4: 106 is 26.",
         what, quote(text));
  }
}

std::optional<std::uint32_t> parse_priority(string_view what, string_view text) {
  if (base::to_lower(text) == "auto") return std::nullopt;
  return static_cast<std::uint32_t>(base::parse_count(what, text, 0, kMaxPriority));
}

Faults parse_faults(string_view what, string_view text) {
  constexpr auto kNames = std::to_array<string_view>({"drop", "reorder", "duplicate", "corrupt"});
  Faults faults;
  const std::array targets = {&faults.drop, &faults.reorder, &faults.duplicate, &faults.corrupt};
  if (base::to_lower(text) == "off" || base::to_lower(text) == "none") return faults;
  for (const string_view item : base::split(text, ',')) {
    const std::size_t equals = item.find('=');
    const std::string name = base::to_lower(base::trim(item.substr(0, equals)));
    if (equals == string_view::npos || (name != "seed" && !contains(kNames, name))) {
      fail(
          "{}: {} is not a fault. Write it like "
          "drop=0.01,reorder=1%,duplicate=0.01,corrupt=0.001,seed=7.",
          what, quote(item));
    }
    const std::string part = fmt::format("{} ({})", what, name);
    const string_view value = item.substr(equals + 1);
    if (name == "seed") {
      faults.seed = base::parse_count(part, value, 0, std::numeric_limits<std::uint64_t>::max());
    }
    for (std::size_t i = 0; i < kNames.size(); ++i) {
      if (name == kNames[i]) *targets[i] = base::parse_probability(part, value);
    }
  }
  return faults;
}

struct Field {
  string_view name;
  void (*assign)(Settings& settings, string_view what, string_view text);
};

template <auto Member, auto Parse>
void assign(Settings& settings, string_view what, string_view text) {
  settings.*Member = text.empty() ? Settings().*Member : Parse(what, text);
}

constexpr auto kFields = std::to_array<Field>({
    {"address", assign<&Settings::address, parse_text>},
    {"path", assign<&Settings::path, parse_path>},
    {"device", assign<&Settings::device, parse_text>},
    {"ports", assign<&Settings::ports, parse_ports>},
    {"mtu", assign<&Settings::mtu, parse_mtu>},
    {"lanes", assign<&Settings::lanes, parse_lanes>},
    {"local_ranks", assign<&Settings::local_ranks, parse_local_ranks>},
    {"receive_buffer", assign<&Settings::receive_buffer, parse_receive_buffer>},
    {"congestion_control", assign<&Settings::congestion_control, parse_congestion_control>},
    {"recovery", assign<&Settings::recovery, parse_recovery>},
    {"dscp", assign<&Settings::dscp, parse_dscp>},
    {"priority", assign<&Settings::priority, parse_priority>},
    {"notification_dscp", assign<&Settings::notification_dscp, parse_dscp>},
    {"notification_priority", assign<&Settings::notification_priority, parse_priority>},
    {"timeout", assign<&Settings::timeout, base::parse_duration>},
    {"peer_timeout", assign<&Settings::peer_timeout, base::parse_duration>},
    {"connect_timeout", assign<&Settings::connect_timeout, base::parse_duration>},
    {"spin", assign<&Settings::spin, base::parse_duration>},
    {"idle_poll", assign<&Settings::idle_poll, base::parse_duration>},
    {"log", assign<&Settings::log, parse_log>},
    {"capture", assign<&Settings::capture, parse_text>},
    {"faults", assign<&Settings::faults, parse_faults>},
});

const Field* find_field(string_view name) {
  for (const Field& field : kFields) {
    if (field.name == name) return &field;
  }
  return nullptr;
}

string_view nearest_name(string_view name, std::span<const string_view> others = {}) {
  std::vector<string_view> names(others.begin(), others.end());
  for (const Field& field : kFields) names.push_back(field.name);
  return base::nearest(name, names);
}

void check_count(string_view name, std::uint64_t value, std::uint64_t least, std::uint64_t most) {
  if (value >= least && value <= most) return;
  fail("{}: {} is out of range. Give a number from {} to {}.", variable_for(name), value, least,
       most);
}

void check_time(string_view name, std::chrono::nanoseconds value, std::chrono::nanoseconds least,
                std::chrono::nanoseconds most) {
  if (value >= least && value <= most) return;
  fail("{}: {} is out of range. Give a time from {} to {}.", variable_for(name),
       base::format_duration(value), base::format_duration(least), base::format_duration(most));
}

}  // namespace

const char* to_string(Path path) noexcept {
  switch (path) {
    case Path::automatic:
      return "auto";
    case Path::roce:
      return "roce";
    case Path::verbs:
      return "verbs";
    case Path::local:
      return "local";
  }
  return "unknown";
}

Settings Settings::from_environment() {
  Settings settings;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const string_view line(*entry);
    const std::size_t equals = line.find('=');
    const string_view variable = line.substr(0, equals);
    if (!variable.starts_with(kPrefix) || equals == string_view::npos) continue;
    const std::string name = base::to_lower(variable.substr(kPrefix.size()));
    if (variable == variable_for(name)) {
      if (contains(kWorldNames, name) || contains(kBuildNames, name)) continue;
      if (name.starts_with("test_")) continue;
      if (const Field* field = find_field(name)) {
        field->assign(settings, variable, unquote(line.substr(equals + 1)));
        continue;
      }
    }
    fail(
        "{} is not a setting. Did you mean {}? Correct it or unset it; docs/settings.md lists them "
        "all.",
        quote(variable), variable_for(nearest_name(name, kWorldNames)));
  }
  settings.validate();
  return settings;
}

void Settings::set(string_view name, string_view value) {
  std::string key = base::to_lower(base::trim(name));
  std::replace(key.begin(), key.end(), '-', '_');
  if (key.starts_with(base::to_lower(kPrefix))) key.erase(0, kPrefix.size());
  const Field* field = find_field(key);
  if (field == nullptr) {
    fail("{} is not a setting. Did you mean {}?", quote(name), quote(nearest_name(key)));
  }
  field->assign(*this, base::trim(name), unquote(value));
}

void Settings::validate() const {
  if (path > Path::local)
    fail("WARPVERBS_PATH: there is no such path. Use auto, roce, verbs or local.");
  if (ports.first == 0 || ports.first > ports.last) {
    fail(
        "WARPVERBS_PORTS: {}-{} is not a range of ports from 1 to 65535. Write the lower one "
        "first, like 4791-4822.",
        ports.first, ports.last);
  }
  if (!is_mtu(mtu)) fail_mtu("WARPVERBS_MTU", std::to_string(mtu));
  check_count("lanes", lanes, 0, kMaxLanes);
  check_count("local_ranks", local_ranks, 1, kMaxLocalRanks);
  check_count("receive_buffer", receive_buffer, kMinReceiveBuffer, kMaxReceiveBuffer);
  check_count("dscp", dscp, 0, kMaxDscp);
  check_count("priority", priority.value_or(0), 0, kMaxPriority);
  check_count("notification_dscp", notification_dscp, 0, kMaxDscp);
  check_count("notification_priority", notification_priority.value_or(0), 0, kMaxPriority);
  check_time("timeout", timeout, 1ms, kLongestTimeout);
  check_time("peer_timeout", peer_timeout, 1ms, kLongestTimeout);
  check_time("connect_timeout", connect_timeout, 1ms, kLongestTimeout);
  check_time("spin", spin, 0s, 1h);
  check_time("idle_poll", idle_poll, 1us, 1s);
  for (const double probability : {faults.drop, faults.reorder, faults.duplicate, faults.corrupt}) {
    if (probability >= 0 && probability <= 1) continue;
    fail("WARPVERBS_FAULTS: {} is not a probability from 0 to 1.", probability);
  }
}

}  // namespace wv
