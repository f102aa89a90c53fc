// What the running kernel puts on a wire, seen at a tunnel device in a namespace of the test's own.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "base/refusal.hpp"
#include "link/links.hpp"
#include "link/socket.hpp"

namespace wv::link {
namespace {

using namespace test;
using testing::AllOf;
using testing::HasSubstr;

base::SocketAddress peer() { return {ip("10.99.0.2"), wire::kRocePort}; }

class Kernel : public testing::Test {
 protected:
  void SetUp() override {
    if (unshare(CLONE_NEWNET) == 0)
      tunnel_ = base::FileDescriptor(open("/dev/net/tun", O_RDWR | O_CLOEXEC));
    if (!tunnel_) {
      const std::string why = "needs root and /dev/net/tun: " + base::error_text();
      const char* required = std::getenv("WARPVERBS_TEST_REQUIRE_PRIVILEGED");  // NOLINT(*-mt-*)
      if (required != nullptr && std::string_view(required) == "1") FAIL() << why;
      GTEST_SKIP() << why;
    }
    ifreq request = request_for("wire0");
    request.ifr_flags = IFF_TUN | IFF_NO_PI;
    ASSERT_EQ(ioctl(tunnel_.get(), TUNSETIFF, &request), 0);
    // Older kernels cut batches up only for a device that offers checksums.
    ASSERT_EQ(ioctl(tunnel_.get(), TUNSETOFFLOAD, TUN_F_CSUM), 0);
    set_address(SIOCSIFADDR, "10.99.0.1");
    set_address(SIOCSIFNETMASK, "255.255.255.0");
    set_flags("wire0", IFF_UP);
    set_flags("lo", IFF_UP);
  }

  static void set_flags(std::string_view name, std::int16_t flags) {
    ifreq request = request_for(name);
    request.ifr_flags = flags;
    ASSERT_EQ(ioctl(open_udp_socket(true).get(), SIOCSIFFLAGS, &request), 0);
  }

  /// The next IPv4 packet that leaves; the kernel also sends some IPv6 of its own.
  IpPacket next_on_the_wire() const {
    while (becomes_readable(tunnel_.get())) {
      IpPacket packet{Bytes(65536)};
      const ssize_t size = read(tunnel_.get(), packet.bytes.data(), packet.bytes.size());
      if (size <= 0) break;
      packet.bytes.resize(static_cast<std::size_t>(size));
      if (packet.is_v4()) return packet;
    }
    throw Error("no packet left");
  }

 private:
  static ifreq request_for(std::string_view name) {
    ifreq request{};
    name.copy(request.ifr_name, sizeof request.ifr_name - 1);
    return request;
  }

  static void set_address(std::uint32_t command, const std::string& text) {
    sockaddr_storage address{};
    base::SocketAddress{ip(text), 0}.to_native(address);
    ifreq request = request_for("wire0");
    std::memcpy(&request.ifr_addr, &address, sizeof request.ifr_addr);
    ASSERT_EQ(ioctl(open_udp_socket(true).get(), command, &request), 0);
  }

  base::FileDescriptor tunnel_;
};

TEST_F(Kernel, NumbersThePacketsOfEachCallFromZeroSoThatTheirIcrcsHold) {
  const auto link = open_link({}, "wire0");
  const Bytes payload = random_bytes(501);
  for (const Route& route : {link->open_route(peer(), 0), link->return_route(peer())}) {
    for (const std::uint32_t count : {1U, 1U, kMaxBatchPackets, 2U, 1U}) {
      for (std::uint32_t i = 0; i < count; ++i) link->send(route, numbered(i), payload, kStable);
      link->flush();
      for (std::uint32_t i = 0; i < count; ++i) {
        const IpPacket packet = next_on_the_wire();
        EXPECT_EQ(packet.id(), i);
        EXPECT_EQ(packet.word_at(6), 0x4000) << "don't fragment";
        EXPECT_EQ(packet.reference_icrc(), packet.carried_icrc());
      }
    }
  }
}

TEST_F(Kernel, RefusesPacketsOverTheMtuWithoutEndingBatching) {
  const auto link = open_link({}, "wire0");
  const Route route = link->open_route(peer(), 0);
  for (std::uint32_t i = 0; i < 3; ++i) link->send(route, numbered(i), Bytes(2048), kFleeting);
  link->flush();
  EXPECT_EQ(link->counters().send_errors, 3);
  EXPECT_EQ(link->take_send_error(), EMSGSIZE);
  EXPECT_TRUE(link->batching());
}

TEST_F(Kernel, GivesTheMtuOfARouteOrWhyThereIsNone) {
  const Interface wire = find_interface("wire0");
  const Interface loopback = find_interface("lo");
  EXPECT_EQ(wire.link_mtu, 1500);
  EXPECT_EQ(route_mtu(wire, peer().ip), 1500);
  EXPECT_GT(route_mtu(loopback, wire.ip), 4200);
  EXPECT_THAT(refusal([&] { route_mtu(wire, ip("10.98.0.2")); }), HasSubstr("no route"));
  EXPECT_THAT(refusal([&] { route_mtu(wire, ip("fd00::2")); }), HasSubstr("one family"));
  EXPECT_THAT(refusal([&] { route_mtu(loopback, peer().ip); }),
              AllOf(HasSubstr("on loopback"), HasSubstr("10.99.0.1 (wire0)")));
}

TEST_F(Kernel, AHostNameOrAnInterfaceMustBeOursAndUp) {
  EXPECT_TRUE(find_interface("localhost").ip.is_loopback());
  EXPECT_THAT(refusal([] { find_interface("wire1"); }), HasSubstr("10.99.0.1 (wire0)"));
  set_flags("wire0", 0);
  EXPECT_THAT(refusal([] { find_interface("wire0"); }), HasSubstr("ip link set wire0 up"));
}

}  // namespace
}  // namespace wv::link
