#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/refusal.hpp"
#include "link/links.hpp"
#include "link/socket.hpp"

namespace wv::link {
namespace {

using namespace test;

/// A link on IPv4 or IPv6 loopback, and another whose socket is read directly.
class Classes : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!GetParam() && !refusal([] { find_interface("::1"); }).empty()) GTEST_SKIP() << "no IPv6";
    to = open_link({}, address);
  }

  void open(const Settings& settings) {
    from = open_link(settings, address);
    route = from->open_route(to->local(), 0);
  }

  void send(wire::Opcode opcode) {
    from->send(route, {.opcode = opcode, .destination_queue = 0x100}, {}, kStable);
    from->flush();
    ASSERT_TRUE(becomes_readable(to->descriptor()));
  }

  /// The IP header's class as the kernel reports it, and the priority that the packet left with.
  std::pair<int, int> class_of(wire::Opcode opcode) {
    send(opcode);
    alignas(cmsghdr) std::array<unsigned char, 64> control{};
    msghdr message{};
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    EXPECT_EQ(recvmsg(to->descriptor(), &message, 0), 0);
    int byte = 0;
    std::memcpy(&byte, &control.at(CMSG_LEN(0)), GetParam() ? 1 : sizeof byte);
    return {byte, get_option(route.descriptor(), SOL_SOCKET, SO_PRIORITY).value_or(-1)};
  }

  const std::string address = GetParam() ? own_loopback() : "::1";
  std::unique_ptr<UdpLink> from;
  std::unique_ptr<UdpLink> to;
  Route route;
};

INSTANTIATE_TEST_SUITE_P(Families, Classes, testing::Bool());

TEST_P(Classes, DataIsEcnCapableAndNotificationsHaveAClassOfTheirOwn) {
  Settings settings;
  settings.dscp = 26;
  open(settings);
  EXPECT_EQ(class_of(wire::Opcode::send_only), std::pair(106, 3));
  EXPECT_EQ(class_of(wire::Opcode::congestion_notification), std::pair(192, 6));
  EXPECT_EQ(class_of(wire::Opcode::send_only), std::pair(106, 3));
}

TEST_P(Classes, WithoutCongestionControlDataIsNotEcnCapable) {
  Settings settings;
  settings.set("congestion_control", "OFF");
  settings.set("priority", "5");
  open(settings);
  EXPECT_EQ(class_of(wire::Opcode::send_only), std::pair(0, 5));
}

TEST_P(Classes, AMarkIsSeenAndLeavesTheIcrcIntact) {
  open({});
  Bytes buffer(kReceiveSize);
  for (const std::uint8_t ecn : {TrafficClass::kEcnCapable, TrafficClass::kCongested}) {
    route = route.in_class({.byte = ecn});
    send(wire::Opcode::send_only);
    const std::span<const Arrival> arrivals = to->receive(buffer).arrivals;
    ASSERT_EQ(arrivals.size(), 1U);
    EXPECT_TRUE(arrivals[0].intact);
    EXPECT_EQ(arrivals[0].marked, ecn == TrafficClass::kCongested);
  }
}

TEST(RailAddresses, AreAListAsPeopleTypeIt) {
  const std::vector<Interface> rails = find_rails(" lo , 127.0.0.2,");
  ASSERT_EQ(rails.size(), 2U);
  EXPECT_EQ(rails[1].ip.to_string(), "127.0.0.2");
  EXPECT_THAT(refusal([] { find_rails("lo,127.0.0.1"); }), testing::HasSubstr("127.0.0.1 twice"));
  EXPECT_THAT(refusal([] { find_rails("a,b,c,d,e,f,g,h,i"); }), testing::HasSubstr("at most 8"));
}

}  // namespace
}  // namespace wv::link
