// AF_XDP, packet sockets and multicast, on a veth pair in a namespace of the test's own.
#include <fcntl.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>

#include "packets/rig.hpp"
#include "packets/veth.hpp"
#include "packets/xdp_program.hpp"
#include "support/idle_child.hpp"

namespace wv::test {
namespace {

class Link : public testing::Test {
 protected:
  void SetUp() override {
    if (!enter_namespace_with_veth(1500, 2)) {
      return skip_unless_required("WARPVERBS_TEST_REQUIRE_PRIVILEGED",
                                  "needs root: " + base::error_text());
    }
    far_end_ = packets::Interface::find(kFarEnd);
    injector_ = packets::open_packet_socket(far_end_);
    options_.interface = kNearEnd;
  }

  PacketPort open() { return PacketPort(options_, packet_settings()); }

  /// The link's own ring may be full for a moment.
  void inject(const Frame& frame) const {
    const sockaddr_ll to{AF_PACKET, 0, far_end_.index, 0, 0, 0, {}};
    ASSERT_TRUE(eventually([&] {
      return ::sendto(injector_.get(), frame.data(), frame.size(), 0,
                      reinterpret_cast<const sockaddr*>(&to), sizeof to) > 0;
    }));
  }

  static Frame tagged(Frame frame, std::uint32_t tag) {
    frame.insert(frame.begin() + 12, 4, {});
    store_be32(&frame[12], tag);
    return frame;
  }

  packets::Interface far_end_;
  base::FileDescriptor injector_;
  PacketPortOptions options_ = small_options();
};

class EitherLink : public Link, public testing::WithParamInterface<PacketSource> {
 protected:
  EitherLink() { options_.source = GetParam(); }
};

TEST_P(EitherLink, RulesSteerAndDropAndTheHostGetsTheRest) {
  options_.rules = {PacketRule::drop("udp port 1"), PacketRule::to_queue("udp portrange 1-2", 1),
                    PacketRule::to_queue("udp port 4", 0)};
  PacketPort port = open();
  EXPECT_EQ(port.info().source, GetParam());
  EXPECT_EQ(port.info().mac_address, 0x020000000002U);
  const UdpPeer dropped("10.9.0.2", 1);
  const UdpPeer steered("10.9.0.2", 2);
  const UdpPeer unmatched("10.9.0.2", 3);
  const std::uint64_t before = packets::wall_clock();
  for (const std::uint16_t to : {1, 2, 3}) inject(udp_frame(to, 64, to));
  EXPECT_EQ(unmatched.receive(), payload_of(udp_frame(3)));
  const std::vector<Arrival> arrivals = take(port.receiver(1), 1);
  ASSERT_THAT(frames_of(arrivals), ElementsAre(udp_frame(2, 64, 2)));
  EXPECT_EQ(arrivals[0].rule, 1U);
  EXPECT_GE(arrivals[0].timestamp, before);
  EXPECT_TRUE(eventually([&] { return port.counters().rule_matches[0] == 1; }));
  port.close();
  EXPECT_THAT(port.counters().rule_matches, ElementsAre(1, 1, 0));
  EXPECT_EQ(port.counters().unmatched, 1U);
  EXPECT_EQ(port.counters().offered, 1U);

  inject(udp_frame(7, 64, 1));  // After the port's end, the host has everything again.
  if (GetParam() == PacketSource::packet_socket) {
    EXPECT_EQ(dropped.receive(), payload_of(udp_frame(1)));
    EXPECT_EQ(steered.receive(), payload_of(udp_frame(2)));
  }
  EXPECT_EQ(dropped.receive(), payload_of(udp_frame(7)));
  EXPECT_EQ(steered.receive(MSG_DONTWAIT), "");
}

TEST_P(EitherLink, TaggedAndJumboFramesGoBothWaysUnchanged) {
  run_shell("ip link set near mtu 9000; ip link set far mtu 9000");
  const std::vector frames{tagged(udp_frame(1), 0x81002005),
                           tagged(tagged(udp_frame(2, 3000), 0x81000006), 0x88a80007),
                           udp_frame(3, 9014), udp_frame(4, 42), udp_frame(5, 4097)};
  PacketPort port = open();
  options_.interface = kFarEnd;
  options_.source = PacketSource::packet_socket;
  options_.rules = {PacketRule::to_queue("udp", 0)};  // The host answers the others with ARP.
  PacketPort other = open();
  for (int round = 0; round < 80; ++round) {  // More than go once round any ring.
    for (const Frame& frame : frames) {
      ASSERT_EQ(other.sender().send(Thread(), frame.data(), frame.size()), Status::ok);
    }
    ASSERT_THAT(frames_of(take(port.receiver(), 5)), testing::UnorderedElementsAreArray(frames));
  }
  ASSERT_EQ(port.sender().send(Thread(), frames[2].data(), frames[2].size()), Status::ok);
  EXPECT_THAT(frames_of(take(other.receiver(), 1)), ElementsAre(frames[2]));
}

TEST_P(EitherLink, ReceivedPlusDroppedIsWhatWasSent) {
  constexpr std::uint32_t kSent = 8000;
  options_.receive_depth = 64;
  // So slow a port overflows the source's buffer too.
  options_.rules.assign(63, PacketRule::to_queue("udp port 1 or tcp port 2 or udp port 3", 0));
  options_.rules.push_back(PacketRule::to_queue("udp", 0));
  PacketPort port = open();
  const UdpPeer sink("10.9.0.2", 5000);
  const Frame frame = udp_frame(1);
  for (std::uint32_t i = 0; i < kSent; ++i) inject(frame);
  EXPECT_TRUE(eventually([&] { return port.counters().offered == kSent; }));
  port.close();
  EXPECT_EQ(take(port.receiver()).size(), 64U);
  EXPECT_EQ(port.counters().dropped, kSent - 64);
}

TEST_P(EitherLink, AnInterfaceThatGoesEndsTheReceiversWait) {
  PacketPort port = open();
  run_shell("ip link delete near");
  EXPECT_EQ(port.receiver().receive(Thread(), 1).status(), Status::closed);
  EXPECT_EQ(port.info().state, PacketPortInfo::State::failed);
  EXPECT_THAT(port.info().problem, HasSubstr("has gone"));
}

TEST_P(EitherLink, AForkedChildKeepsNeitherASocketNorTheQueue) {
  const auto packet_sockets = [] {
    std::ifstream table("/proc/thread-self/net/packet");
    return std::count(std::istreambuf_iterator<char>(table), {}, '\n');
  };
  const auto before = packet_sockets();
  std::optional<PacketPort> port = open();
  const IdleChild child;
  port.reset();
  EXPECT_EQ(packet_sockets(), before);
  EXPECT_NO_THROW(open());
}

TEST_P(EitherLink, LoopbackGivesALongDatagramOnceAndWhole) {
  options_.interface = "lo";
  options_.outgoing = GetParam() == PacketSource::packet_socket;
  PacketPort port = open();
  const UdpPeer peer("127.0.0.1");
  std::string text(50000, 'x');
  text.back() = 'y';
  peer.send(peer.address, text);
  peer.send(peer.address, "next");
  const std::vector<Arrival> arrivals = take(port.receiver(), 2);
  ASSERT_EQ(arrivals.size(), 2U);
  EXPECT_TRUE(payload_of(arrivals[0].frame) == text);
  EXPECT_EQ(payload_of(arrivals[1].frame), "next");
}

INSTANTIATE_TEST_SUITE_P(Sources, EitherLink,
                         testing::Values(PacketSource::xdp, PacketSource::packet_socket),
                         [](const auto& source) {
                           return source.index == 0 ? "xdp" : "packet_socket";
                         });

TEST_F(Link, ThePortFallsBackToAPacketSocketAndSaysWhy) {
  EXPECT_THAT(open().info().detail, HasSubstr("without rules"));
  options_.rules = {PacketRule::to_queue("udp", 0)};
  PacketPort first = open();
  EXPECT_EQ(first.info().source, PacketSource::xdp);
  const PacketPortInfo second = open().info();
  EXPECT_EQ(second.source, PacketSource::packet_socket);
  EXPECT_THAT(second.detail, HasSubstr("takes only one"));
  options_.source = PacketSource::xdp;
  EXPECT_THAT(refusal([&] { open(); }), HasSubstr("takes only one"));
  first.close();
  EXPECT_EQ(open().info().source, PacketSource::xdp);
  run_shell("ip link set near down");
  EXPECT_THAT(refusal([&] { open(); }), HasSubstr("ip link set near up"));
}

TEST_F(Link, AfXdpAccountsForEveryReceiveQueue) {
  std::vector<base::FileDescriptor> queues;
  const auto add_queue = [&] {
    ifreq request{};
    std::strcpy(request.ifr_name, "tap");
    request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_MULTI_QUEUE;
    queues.emplace_back(::open("/dev/net/tun", O_RDWR | O_CLOEXEC));
    return ::ioctl(queues.back().get(), TUNSETIFF, &request) == 0;
  };
  const auto expect_counts = [&](const PacketPort& port, std::uint64_t dropped) {
    const Frame frame = udp_frame(1);
    for (const auto& queue : queues) EXPECT_EQ(::write(queue.get(), frame.data(), 64), 64);
    EXPECT_TRUE(eventually([&] { return port.counters().offered == queues.size(); }));
    EXPECT_EQ(port.counters().dropped, dropped);
  };
  if (!add_queue()) GTEST_SKIP() << "needs /dev/net/tun";
  run_shell("ip link set tap up");
  options_.source = PacketSource::xdp;
  options_.rules = {PacketRule::to_queue("udp", 0)};
  options_.interface = "tap";
  PacketPort port = open();
  ASSERT_TRUE(add_queue());
  expect_counts(port, 1);
  port.close();

  // A bridge does not tell ethtool of its queues.
  run_shell(
      "ip link add name switch address 02:00:00:00:00:02 numrxqueues 2 type bridge;"
      "ip link set switch up; ip link set tap master switch");
  options_.interface = "switch";
  expect_counts(open(), 0);
}

TEST_F(Link, AnXdpProgramEndsWithItsProcessThoughAForkedChildLives) {
  const packets::Interface near_end = packets::Interface::find(kNearEnd);
  const packets::Rules rules(std::vector{PacketRule::drop("udp")});
  packets::XdpProgram first(rules, 1, false);
  packets::XdpProgram second(rules, 1, false);
  first.attach(near_end);
  const IdleChild child;
  // As the end of a process does it: the link is closed, and not detached.
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (std::filesystem::read_symlink(entry).string().starts_with("anon_inode:bpf_link")) {
      ::dup2(injector_.get(), std::stoi(entry.path().filename()));
    }
  }
  EXPECT_NO_THROW(second.attach(near_end));
}

TEST_F(Link, TwoPortsJoinOneMulticastGroup) {
  options_.udp = "239.1.2.3:5000";
  PacketPort ports[] = {open(), open()};
  Frame frame = udp_frame(1);
  store_be32(frame.data(), 0x01005e01);
  store_be16(&frame[4], 0x0203);
  store_be32(&frame[30], 0xef010203);
  fill_checksums(frame.data(), 64);
  inject(frame);
  for (PacketPort& port : ports) {
    const std::vector<Arrival> arrivals = take(port.receiver(), 1);
    ASSERT_EQ(arrivals.size(), 1U);
    EXPECT_EQ(payload_of(arrivals[0].frame), payload_of(frame));
    EXPECT_EQ(load_be32(&arrivals[0].frame[30]), 0xef010203);
  }
}

/// Linux runs the translated program on each frame, and libpcap's interpreter the original.
TEST_F(Link, TranslatedFiltersAgreeWithLibpcap) {
  const char* const filters[] = {
      "udp dst port 5000",
      "tcp or icmp",
      "ip6 or arp",
      "vlan 5 and udp",
      "not ip",
      "protochain 17",
      "greater 70",
      "net 10.9.0.0/16 and portrange 4000-4999",
      "ether host 02:00:00:00:00:02",
      "ip[6:2] & 0x3fff != 0",
      "ip[12:4] > 0x80000000",
      "ether[60:4] >= 0xc0000000",
      "ether[ether[42]] < 100",
      "ether[len - 1] & 1 = 0",
      "ether[42] / (ether[43] & 3) > 50",
      "ether[42] % (ether[43] & 7) = 1",
      "ether[42] % 7 = ether[43] / 40",
      "ether[42] << ((ether[5] + ether[43]) & 63) = 0",
      "ether[42:4] >> ((ether[5] + ether[43]) & 63) != 0",
      "-ether[42] > 0xffffff80",
      "(ether[42] + ether[43]) * (ether[44] - ether[45]) > (ether[46] ^ ether[47] | 3) << 4",
      "ether[ether[42:4]] = 0 or ether[70000] = 0 or udp",
      "ip[2:2] - ((ip[0] & 0xf) << 2) - udp[4:2] = 0"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<Frame> frames;
  for (std::uint32_t i = 0; i < 300; ++i) {
    Frame frame = udp_frame(i % 4 == 0 ? i % 40 : random(), 48 + i % 60);
    for (std::uint32_t k = 0; k < i % 5; ++k) frame[random() % frame.size()] = std::byte(random());
    if (i % 7 == 0) frame[23] = std::byte{6};
    if (i % 13 == 0) store_be16(&frame[12], kEtherTypeArp);
    if (i % 17 == 0) frame.resize(14 + i % 30);
    frames.push_back(i % 11 == 0 ? tagged(frame, 0x81000005) : frame);
  }
  for (const char* filter : filters) {
    packets::Rules rules(std::vector{PacketRule::drop(filter)});
    rules.compile(packets::pcap_without_source(DLT_EN10MB).get());
    for (const bool in_pieces : {false, true}) {
      packets::XdpProgram program(rules, 1, in_pieces);
      program.set_open(true);
      std::uint64_t matches = 0;
      for (const Frame& frame : frames) {
        bpf_attr run;
        std::memset(&run, 0, sizeof run);
        run.test.prog_fd = program.descriptor();
        run.test.data_in = reinterpret_cast<std::uint64_t>(frame.data());
        run.test.data_size_in = frame.size();
        ASSERT_EQ(::syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run), 0);
        const bool expected = rules.match(packet_of(frame)) == 0;
        ASSERT_EQ(run.test.retval, expected ? XDP_DROP : XDP_PASS) << filter;
        matches += expected ? 1 : 0;
      }
      EXPECT_THAT(program.matches(), ElementsAre(matches, frames.size() - matches));
      EXPECT_TRUE(matches != 0 && matches != frames.size()) << filter << " decides nothing";
    }
  }
}

}  // namespace
}  // namespace wv::test
