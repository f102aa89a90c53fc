#include "warpverbs/settings.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "base/refusal.hpp"

namespace wv {
namespace {

using namespace std::chrono_literals;
using test::refusal;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

/// Reads the settings from an environment of just these variables.
Settings from(std::vector<std::string> variables) {
  std::vector<char*> table(variables.size() + 1);
  for (std::size_t i = 0; i < variables.size(); ++i) table[i] = variables[i].data();
  const struct Restore {
    char** saved;
    ~Restore() { environ = saved; }
  } restore{std::exchange(environ, table.data())};
  return Settings::from_environment();
}

std::string refusal_of(const std::string& variable) {
  return refusal([&] { from({variable}); });
}

TEST(Settings, EveryFieldHasAVariable) {
  const Settings settings =
      from({"WARPVERBS_ADDRESS=eth0", "WARPVERBS_PATH=roce", "WARPVERBS_DEVICE=mlx5_0",
            "WARPVERBS_PORTS=5000-5003", "WARPVERBS_MTU=512", "WARPVERBS_LANES=3",
            "WARPVERBS_LOCAL_RANKS=8", "WARPVERBS_RECEIVE_BUFFER=212992", "WARPVERBS_TIMEOUT=1",
            "WARPVERBS_PEER_TIMEOUT=2s", "WARPVERBS_CONNECT_TIMEOUT=3min", "WARPVERBS_SPIN=0",
            "WARPVERBS_IDLE_POLL=50us", "WARPVERBS_LOG=debug", "WARPVERBS_CAPTURE=/tmp/A=b.pcap",
            "WARPVERBS_FAULTS=drop=0.01,reorder=0.02,duplicate=0.03,corrupt=0.001,seed=7"});
  EXPECT_EQ(settings.address, "eth0");
  EXPECT_EQ(settings.path, Path::roce);
  EXPECT_EQ(settings.device, "mlx5_0");
  EXPECT_EQ(settings.ports.first, 5000);
  EXPECT_EQ(settings.ports.last, 5003);
  EXPECT_EQ(settings.mtu, 512);
  EXPECT_EQ(settings.lanes, 3);
  EXPECT_EQ(settings.local_ranks, 8);
  EXPECT_EQ(settings.receive_buffer, 212992);
  EXPECT_EQ(settings.timeout, 1s);
  EXPECT_EQ(settings.peer_timeout, 2s);
  EXPECT_EQ(settings.connect_timeout, 3min);
  EXPECT_EQ(settings.spin, 0s);
  EXPECT_EQ(settings.idle_poll, 50us);
  EXPECT_EQ(settings.log, LogLevel::debug);
  EXPECT_EQ(settings.capture, "/tmp/A=b.pcap");
  EXPECT_EQ(settings.faults.drop, 0.01);
  EXPECT_EQ(settings.faults.reorder, 0.02);
  EXPECT_EQ(settings.faults.duplicate, 0.03);
  EXPECT_EQ(settings.faults.corrupt, 0.001);
  EXPECT_EQ(settings.faults.seed, 7);
}

TEST(Settings, ValuesAreReadAsPeopleTypeThem) {
  for (const std::string mtu : {"4096", " 4k ", "4 KiB", "4K\r", "\"4096\"", "' 4kb '\r\n"}) {
    EXPECT_EQ(from({"WARPVERBS_MTU=" + mtu}).mtu, 4096) << mtu;
  }
  const Settings settings =
      from({"WARPVERBS_MTU=Auto", "WARPVERBS_LANES=AUTO", "WARPVERBS_PATH=RoCE",
            "WARPVERBS_LOG=WARN", "WARPVERBS_PORTS=10 - 12", "WARPVERBS_FAULTS= Drop = 1 % , "});
  EXPECT_EQ(settings.mtu + settings.lanes, 0);
  EXPECT_EQ(settings.path, Path::roce);
  EXPECT_EQ(settings.log, LogLevel::warning);
  EXPECT_EQ(settings.ports.last, 12);
  EXPECT_EQ(settings.faults.drop, 0.01);
}

TEST(Settings, ThoseOfTheNetworkAreReadAndBounded) {
  const Settings settings =
      from({"WARPVERBS_CONGESTION_CONTROL=Off", "WARPVERBS_RECOVERY=Go-Back-N",
            "WARPVERBS_DSCP= 26", "WARPVERBS_PRIORITY=3", "WARPVERBS_NOTIFICATION_DSCP=46",
            "WARPVERBS_NOTIFICATION_PRIORITY=AUTO"});
  EXPECT_EQ(settings.congestion_control, CongestionControl::off);
  EXPECT_EQ(settings.recovery, Recovery::go_back_n);
  EXPECT_EQ(settings.dscp, 26);
  EXPECT_EQ(settings.priority, 3);
  EXPECT_EQ(settings.notification_dscp, 46);
  EXPECT_EQ(settings.notification_priority, std::nullopt);
  EXPECT_THAT(refusal_of("WARPVERBS_DSCP=106"), HasSubstr("Divide a traffic class"));
  EXPECT_THAT(refusal_of("WARPVERBS_PRIORITY=8"), StartsWith("WARPVERBS_PRIORITY"));
  EXPECT_THAT(refusal_of("WARPVERBS_RECOVERY=sack"), HasSubstr("selective or go-back-n"));
  EXPECT_THAT(refusal_of("WARPVERBS_CONGESTION_CONTROL=bbr"), HasSubstr("dcqcn or off"));
}

TEST(Settings, OnePortIsARangeOfOne) {
  const PortRange ports = from({"WARPVERBS_PORTS=65535"}).ports;
  EXPECT_EQ(ports.first, 65535);
  EXPECT_EQ(ports.last, 65535);
}

TEST(Settings, AnEmptyValueIsTheDefault) {
  Settings settings = from({"WARPVERBS_TIMEOUT=1s", "WARPVERBS_PORTS= ", "WARPVERBS_SPIN=''"});
  settings.set("timeout", "");
  EXPECT_EQ(settings.timeout, Settings().timeout);
  EXPECT_EQ(settings.ports.last, Settings().ports.last);
  EXPECT_EQ(settings.spin, Settings().spin);
}

TEST(Settings, ABadValueIsRefusedUnderItsVariablesName) {
  for (const std::string variable :
       {"PATH=fast",    "PORTS=0",         "PORTS=65536",        "PORTS=9-8",
        "PORTS=4791-",  "PORTS=1,2",       "MTU=1500",           "MTU=128",
        "MTU=9000",     "MTU=big",         "LANES=17",           "LANES=-1",
        "LANES=1.5",    "LOCAL_RANKS=0",   "RECEIVE_BUFFER=63k", "RECEIVE_BUFFER=2G",
        "TIMEOUT=0",    "TIMEOUT=31d",     "PEER_TIMEOUT=never", "CONNECT_TIMEOUT=-1",
        "SPIN=2h",      "IDLE_POLL=0",     "IDLE_POLL=2",        "LOG=loud",
        "FAULTS=drop",  "FAULTS=loss=0.1", "FAULTS=drop=2",      "FAULTS=drop=nan",
        "FAULTS=seed=x"}) {
    EXPECT_THAT(refusal_of("WARPVERBS_" + variable),
                StartsWith("WARPVERBS_" + variable.substr(0, variable.find('='))));
  }
}

TEST(Settings, AnEthernetMtuIsRefusedWithTheValidOnes) {
  EXPECT_THAT(refusal_of("WARPVERBS_MTU=9000"),
              AllOf(HasSubstr("\"9000\""), HasSubstr("2048 or 4096")));
}

TEST(Settings, AnUnknownVariableNamesTheNearestSetting) {
  const std::vector<std::pair<std::string, std::string>> cases = {{"ADRESS", "ADDRESS"},
                                                                  {"PORT", "PORTS"},
                                                                  {"mtu", "MTU"},
                                                                  {"LOG_LEVEL", "LOG"},
                                                                  {"PEERTIMEOUT", "PEER_TIMEOUT"},
                                                                  {"WORLDSIZE", "WORLD_SIZE"},
                                                                  {"RANKS", "RANK"},
                                                                  {"LOCAL_RANK", "LOCAL_RANKS"}};
  for (const auto& [typed, meant] : cases) {
    EXPECT_THAT(refusal_of("WARPVERBS_" + typed + "=1"),
                AllOf(HasSubstr(typed), HasSubstr("mean WARPVERBS_" + meant + "?")));
  }
}

TEST(Settings, TheVariablesOfTheWorldTheBuildAndTheTestsAreLeftAlone) {
  for (const std::string name :
       {"RANK", "WORLD_SIZE", "RENDEZVOUS", "ROOT", "HOME", "JOB", "JOIN_TIMEOUT",
        "COLLECTIVE_TIMEOUT", "CUDA", "TESTS", "WERROR", "SANITIZE", "FUZZ", "TEST_ANYTHING"}) {
    EXPECT_EQ(refusal_of("WARPVERBS_" + name + "=x"), "");
  }
}

TEST(Settings, SetTakesAFieldFlagOrVariableName) {
  for (const char* name : {"peer_timeout", "Peer-Timeout", "WARPVERBS_PEER_TIMEOUT"}) {
    Settings settings;
    settings.set(name, "2.5 s");
    EXPECT_EQ(settings.peer_timeout, 2500ms) << name;
  }
  EXPECT_THAT(refusal([] { Settings().set("lane", "1"); }), HasSubstr("\"lanes\""));
}

TEST(Settings, ValidateChecksFieldsThatWereSetInCode) {
  const auto refusal_after = [](void (*change)(Settings&)) {
    Settings settings;
    change(settings);
    return refusal([&] { settings.validate(); });
  };
  EXPECT_EQ(refusal_after([](Settings&) {}), "");
  EXPECT_THAT(refusal_after([](Settings& s) { s.mtu = 3; }), HasSubstr("MTU"));
  EXPECT_THAT(refusal_after([](Settings& s) { s.lanes = 17; }), HasSubstr("LANES"));
  EXPECT_THAT(refusal_after([](Settings& s) { s.ports = {0, 1}; }), HasSubstr("PORTS"));
  EXPECT_THAT(refusal_after([](Settings& s) { s.receive_buffer = 0; }), HasSubstr("BUFFER"));
  EXPECT_THAT(refusal_after([](Settings& s) { s.spin = -1s; }), HasSubstr("SPIN"));
  EXPECT_THAT(refusal_after([](Settings& s) { s.faults.drop = NAN; }), HasSubstr("FAULTS"));
}

}  // namespace
}  // namespace wv
