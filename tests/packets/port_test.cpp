// Ports on files and UDP sockets, which need no privilege.
#include "packets/port.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>
#include <map>
#include <optional>
#include <set>

#include "packets/rig.hpp"
#include "support/emulated_gpu.hpp"
#include "support/idle_child.hpp"
#include "warpverbs/warpverbs.hpp"

namespace wv::test {
namespace {

class Ports : public testing::Test {
 protected:
  PacketPort open() { return PacketPort(options_, packet_settings()); }

  PacketPort open_file(const std::vector<Frame>& frames) {
    options_.file = folder_ / "in.pcap";
    write_capture(options_.file, frames);
    return open();
  }

  PacketPort open_udp(const char* address = "127.0.0.1:0") {
    options_.udp = address;
    return open();
  }

  static std::vector<Frame> numbered(std::uint32_t count, std::uint32_t size = 64) {
    std::vector<Frame> frames;
    for (std::uint32_t i = 0; i < count; ++i) frames.push_back(udp_frame(i, size));
    return frames;
  }

  static Frame frame_for(const UdpPeer& peer, std::uint32_t number) {
    Frame frame = udp_frame(number, 64, peer.address.port);
    store_be32(&frame[30], INADDR_LOOPBACK);
    return frame;
  }

  TemporaryFolder folder_;
  PacketPortOptions options_ = small_options();
};

TEST_F(Ports, TheFirstRuleThatMatchesDecidesAndEachIsCounted) {
  options_.rules = {PacketRule::parse(" UDP dst port 1 => Drop\r\n"),
                    PacketRule::parse("dst portrange 1-2=>QUEUE 1"),
                    PacketRule::parse("greater 100")};
  const std::vector frames{udp_frame(0, 200, 1), udp_frame(1, 200, 2), udp_frame(2, 200, 3),
                           udp_frame(3, 64, 3), udp_frame(4, 64, 2)};
  PacketPort port = open_file(frames);
  const std::vector<Arrival> rest = take(port.receiver(0));
  EXPECT_THAT(frames_of(rest), ElementsAre(frames[2]));
  EXPECT_EQ(rest.at(0).rule, 2U);
  EXPECT_THAT(frames_of(take(port.receiver(1))), ElementsAre(frames[1], frames[4]));
  EXPECT_THAT(port.counters().rule_matches, ElementsAre(1, 2, 1));
  EXPECT_EQ(port.counters().unmatched, 1U);
  EXPECT_EQ(port.counters().received_bytes, 464U);
  EXPECT_EQ(port.info().state, PacketPortInfo::State::ended);
}

TEST_F(Ports, SpreadingKeepsBothDirectionsOfAFlowOnOneQueue) {
  options_.rules = {PacketRule::parse("=> queues 1 - 4")};
  std::vector<Frame> frames;
  for (std::uint16_t flow = 0; flow < 200; ++flow) {
    frames.push_back(udp_frame(flow, 64, 53, 1000 + flow));
    frames.push_back(udp_frame(flow, 64, 1000 + flow, 53));
    std::swap(frames.back()[29], frames.back()[33]);
  }
  PacketPort port = open_file(frames);
  EXPECT_TRUE(take(port.receiver(0)).empty());
  std::map<std::uint32_t, std::set<std::uint32_t>> queues_of_flow;
  for (std::uint32_t queue = 1; queue <= 4; ++queue) {
    const std::vector<Arrival> arrivals = take(port.receiver(queue));
    EXPECT_GT(arrivals.size(), 60U);
    for (const Arrival& one : arrivals)
      queues_of_flow[load_be32(&one.frame[kUdpHeaders])].insert(queue);
  }
  EXPECT_EQ(queues_of_flow.size(), 200U);
  for (const auto& [flow, queues] : queues_of_flow) EXPECT_EQ(queues.size(), 1U) << flow;
}

TEST_F(Ports, AHeldBatchKeepsItsBytesWhileLaterOnesAreReleased) {
  const std::vector<Frame> frames = numbered(40, 60000);  // Seventeen fill the buffer.
  PacketPort port = open_file(frames);
  const PacketReceiver queue = port.receiver();
  const PacketBatch held = queue.receive(Thread(), 1);
  EXPECT_EQ(take(queue, 16).size(), 16U);
  EXPECT_EQ(queue.receive(Thread(), 1, std::chrono::milliseconds(10)).status(), Status::timeout);
  EXPECT_TRUE(Frame(held[0].data, held[0].data + held[0].length) == frames[0]);
  EXPECT_EQ(held[1].data, nullptr);
  held.release(Thread());
  EXPECT_TRUE(frames_of(take(queue)) == std::vector(frames.begin() + 17, frames.end()));
  EXPECT_EQ(port.counters().dropped, 0U);
}

TEST_F(Ports, AReceiveGivesWhatThereIsAtItsTimeoutOrWhenTheQueueIsHalfFull) {
  options_.receive_depth = 8;
  PacketPort port = open_udp();
  const UdpPeer peer("127.0.0.1");
  peer.send(address_of(port), "alone");
  ASSERT_TRUE(
      eventually([&] { return port.receiver().receive(Thread(), 100, kAtOnce).size() == 1; }));
  for (int i = 0; i < 4; ++i) peer.send(address_of(port), "crowd");
  const Timeout never = Timeout::seconds(1e9);
  EXPECT_EQ(port.receiver().receive(Thread(), 100, never).size(), 4U);
  EXPECT_EQ(port.receiver().receive(Thread(), 0).status(), Status::invalid_argument);
}

TEST_F(Ports, GatheringStopsAtTheCapacity) {
  PacketPort port = open_file(numbered(3));
  const PacketBatch batch = port.receiver().receive(Thread(), 3);
  Frame room(2 * 22 + 21);
  std::vector<GatheredPayload> index(3);
  const Gathered gathered =
      gather_payloads(Thread(), batch, {room.data(), room.size(), index.data()});
  EXPECT_EQ(gathered.status, Status::too_large);
  EXPECT_EQ(gathered.packets, 2U);
  EXPECT_EQ(gathered.bytes, 44U);
  EXPECT_EQ(load_be32(&room[22]), 1U);
  EXPECT_EQ(Frame(room.begin() + 44, room.end()), Frame(21));
}

TEST_F(Ports, ThePacketLimitEndsTheSource) {
  options_.packet_limit = 70;
  PacketPort port = open_file(numbered(200));
  EXPECT_EQ(take(port.receiver()).size(), 70U);
  EXPECT_EQ(port.counters().offered, 70U);
}

TEST_F(Ports, NeitherASilentPipeNorAFullQueueHoldsUpClose) {
  write_capture(folder_ / "two.pcap", numbered(2));
  options_.file = folder_ / "pipe";
  ASSERT_EQ(::mkfifo(options_.file.c_str(), 0600), 0);
  const base::FileDescriptor keeper(::open(options_.file.c_str(), O_RDWR | O_CLOEXEC));
  for (const std::uint32_t depth : {2, 1}) {
    std::ofstream(options_.file) << std::ifstream(folder_ / "two.pcap").rdbuf();
    options_.receive_depth = depth;
    PacketPort port = open();
    EXPECT_EQ(port.receiver().receive(Thread(), 1).size(), 1U);
    EXPECT_TRUE(eventually([&] { return port.counters().rule_matches[0] == 2; }));
    port.close();
    EXPECT_EQ(port.counters().dropped, 2 - depth);
    EXPECT_EQ(port.info().state, PacketPortInfo::State::ended);
  }
  Settings hasty = packet_settings();
  hasty.timeout = std::chrono::milliseconds(10);
  EXPECT_THAT(refusal([&] { PacketPort(options_, hasty); }), HasSubstr("nothing came"));
}

TEST_F(Ports, DatagramsBecomeFramesAndFramesDatagrams) {
  for (const auto& [address, ip] :
       {std::pair{" LocalHost : 0 ", "127.0.0.1"}, {"[::1]:0", "::1"}}) {
    PacketPort port = open_udp(address);
    EXPECT_EQ(port.info().source, PacketSource::udp);
    const UdpPeer peer(ip);
    const std::uint64_t before = packets::wall_clock();
    const std::string longest(65507, 'x');
    for (const std::string& text : {std::string("hello"), std::string(), longest}) {
      peer.send(address_of(port), text);
    }
    const std::vector<Arrival> arrivals = take(port.receiver(), 3);
    ASSERT_EQ(arrivals.size(), 3U);
    EXPECT_EQ(payload_of(arrivals[1].frame), "");
    EXPECT_TRUE(payload_of(arrivals[2].frame) == longest);
    EXPECT_GE(arrivals[0].timestamp, before);
    EXPECT_LE(arrivals[0].timestamp, packets::wall_clock());

    Frame frame = arrivals[0].frame;
    const PacketHeaders headers = parse_headers(packet_of(frame));
    EXPECT_TRUE(verify_checksums(packet_of(frame), headers));
    EXPECT_EQ(headers.destination_port, address_of(port).port);
    store_be16(&frame[headers.transport_offset + 2], headers.source_port);
    EXPECT_EQ(port.sender().send(Thread(), frame.data(), frame.size()), Status::ok);
    EXPECT_EQ(peer.receive(), "hello");
  }
}

TEST_F(Ports, AForkedChildDoesNotKeepTheUdpPort) {
  // No other test has this address, so none takes the port in between.
  std::optional<PacketPort> port = open_udp("127.0.70.2:0");
  const std::string address = port->info().name;
  const IdleChild child;
  port.reset();
  EXPECT_NO_THROW(open_udp(address.c_str()));
}

TEST_F(Ports, ReceivedPlusDroppedIsWhatWasSentWhenTheSocketOverflows) {
  PacketPort port = open_udp();
  const UdpPeer peer("127.0.0.1");
  const base::SocketAddress to = address_of(port);
  const std::string text(30000, 'x');
  for (int i = 0; i < 1000; ++i) peer.send(to, text);
  EXPECT_TRUE(eventually([&] { return port.counters().offered == 1000; }));
  port.close();
  peer.send(to, "after the end");
  EXPECT_EQ(take(port.receiver()).size() + port.counters().dropped, 1000U);
}

TEST_F(Ports, AFrameWaitsForItsTimeAndHoldsUpThoseBehindIt) {
  PacketPort port = open_udp();
  const UdpPeer peer("127.0.0.1");
  const PacketSender sender = port.sender();
  const std::uint64_t time = packets::wall_clock() + 30'000'000;
  EXPECT_EQ(sender.send(Thread(), frame_for(peer, 1).data(), 64, time), Status::ok);
  EXPECT_EQ(sender.send(Thread(), frame_for(peer, 2).data(), 64), Status::ok);
  EXPECT_EQ(peer.receive(), payload_of(frame_for(peer, 1)));
  EXPECT_GE(packets::wall_clock(), time);
  EXPECT_EQ(peer.receive(), payload_of(frame_for(peer, 2)));
}

TEST_F(Ports, EveryFrameThatIsNotSentGetsAStatusOrACount) {
  options_.send_depth = 4;
  options_.send_size = 100;
  PacketPort port = open_udp();
  const UdpPeer peer("127.0.0.1");
  const PacketSender sender = port.sender();
  const Frame frame = frame_for(peer, 1);
  EXPECT_EQ(sender.send(Thread(), frame.data(), 101), Status::too_large);
  EXPECT_EQ(sender.send(Thread(), frame.data(), 0), Status::invalid_argument);
  EXPECT_EQ(sender.reserve(Thread(), 5).status(), Status::invalid_argument);
  const SendBatch unfilled = sender.reserve(Thread(), 4);
  EXPECT_EQ(unfilled.set(4, 64), Status::out_of_range);
  EXPECT_EQ(unfilled.set(0, 101), Status::too_large);
  EXPECT_EQ(unfilled.commit(Thread()), Status::ok);
  EXPECT_EQ(sender.send(Thread(), frame.data(), 20), Status::ok);  // It is not UDP.
  EXPECT_EQ(sender.send(Thread(), frame.data(), 64, ~0ULL), Status::ok);
  EXPECT_EQ(sender.flush(Thread()), Status::ok);
  EXPECT_EQ(port.counters().send_failures, 2U);

  const std::uint64_t later = packets::wall_clock() + kMaxSendDelay / 2;
  for (int i = 0; i < 4; ++i) EXPECT_EQ(sender.send(Thread(), frame.data(), 64, later), Status::ok);
  EXPECT_EQ(sender.send(Thread(), frame.data(), 64, 0, kAtOnce), Status::timeout);
  EXPECT_EQ(sender.flush(Thread(), kAtOnce), Status::timeout);
  port.close();
  EXPECT_EQ(sender.send(Thread(), frame.data(), 64), Status::closed);
  EXPECT_EQ(port.counters().send_failures, 6U);
  EXPECT_EQ(port.counters().sent, 0U);
  EXPECT_EQ(peer.receive(MSG_DONTWAIT), "");
}

TEST_F(Ports, RingsAndEmptyHandlesReportWhyTheyCannotGoOn) {
  PacketPort port = open_udp();
  const BatchRing ring = port.create_ring(1, RunsOn::cpu, RunsOn::cpu);
  EXPECT_EQ(ring.pop(Thread(), kAtOnce).status, Status::timeout);
  EXPECT_EQ(ring.push(Thread(), {}, 7), Status::ok);
  EXPECT_EQ(ring.push(Thread(), {}, 8, kAtOnce), Status::timeout);
  ring.close(Thread());
  EXPECT_EQ(ring.pop(Thread()).note, 7U);
  EXPECT_EQ(ring.pop(Thread()).status, Status::closed);
  EXPECT_EQ(ring.push(Thread(), {}), Status::closed);
  EXPECT_EQ(BatchRing().pop(Thread()).status, Status::closed);
  EXPECT_EQ(PacketReceiver().receive(Thread(), 1).status(), Status::closed);
  EXPECT_EQ(PacketSender().flush(Thread()), Status::closed);
}

TEST_F(Ports, AKernelsWaitServesRdmaWhenNoMoverCanRun) {
  EmulatedGpu gpu;
  Settings settings = packet_settings();
  settings.path = Path::roce;
  settings.ports = {21000, 24000};
  settings.lanes = 2;
  settings.peer_timeout = patience();
  Nic nic = gpu.make_nic(settings);
  Frame sent = udp_frame(1, 5000);
  std::byte* target = gpu.allocate(MemoryKind::gpu, sent.size());
  const Region to = nic.register_memory(target, sent.size());
  const Region from = nic.register_memory(sent.data(), sent.size());
  Queue one = nic.create_queue();
  Queue other = nic.create_queue();
  one.connect(other.address());
  other.connect(one.address());
  options_.udp = "127.0.0.1:0";
  options_.runs_on = RunsOn::gpu;
  packets::Port port(options_, settings, gpu.platform());
  detail::ReceiveHandle handle = port.receiver(0, RunsOn::gpu);
  EXPECT_EQ(PacketReceiver(handle).receive(Thread(), 1).status(), Status::invalid_argument);
  EXPECT_THAT(refusal([&] { port.receiver(0, RunsOn::cpu); }),
              HasSubstr("already used by kernels"));

  handle.end.runs_on = RunsOn::cpu;  // As the emulated GPU's kernels do.
  gpu.set_stalled(true);
  const std::jthread kernel([&] { PacketReceiver(handle).receive(Thread(), 1); });
  one.write(to.remote(), from.span());
  EXPECT_EQ(one.wait_all(), Status::ok);
  port.close();
  EXPECT_TRUE(Frame(target, target + sent.size()) == sent);
}

TEST_F(Ports, BadOptionsAreRefusedWithTheRemedy) {
  using Options = PacketPortOptions;
  const UdpPeer occupant("127.0.0.1");
  const std::pair<std::function<void(Options&)>, const char*> cases[] = {
      {[](Options& o) { o.udp = ""; }, "one source"},
      {[](Options& o) { o.file = "x"; }, "one source"},
      {[](Options& o) { o.udp = "::1:5000"; }, "like 0.0.0.0:5000"},
      {[](Options& o) { o.udp = "127.0.0.1:65536"; }, "65535"},
      {[&](Options& o) { o.udp = occupant.address.to_string(); }, "take another"},
      {[](Options& o) { o.interface = "lo"; }, "no multicast group"},
      {[](Options& o) { o.source = PacketSource::xdp; }, "leave it at 'auto'"},
      {[](Options& o) { o.promiscuous = true; }, "only to an interface"},
      {[](Options& o) { o.receive_depth = 0; }, "receive_depth is 0; it must be from 1"},
      {[](Options& o) { o.receive_buffer = kMaxPacketBuffer + 1; }, "receive_buffer"},
      {[](Options& o) { o.send_depth = kMaxPacketDepth; }, "send_depth times send_size"},
      {[](Options& o) { o.rules.resize(kMaxPacketRules + 1); }, "at most 64 rules"},
      {[](Options& o) { o.rules = {PacketRule::spread("", ~0U, 2)}; }, "use queues 0 to 63"},
      {[](Options& o) { o.rules = {{std::string(5000, ' ')}}; }, "at most 4096"},
      {[](Options& o) { o.rules = {{"udp and"}}; }, "as for tcpdump"},
      {[](Options& o) { o.rules = {{"inbound"}}; }, "bad filter"},
      {[](Options&) { PacketRule::parse("udp => keep"); }, "'=> drop'"},
      {[](Options&) { PacketRule::parse("udp => queues 3-1"); }, "from 3 to 63"},
  };
  for (const auto& [spoil, words] : cases) {
    options_ = small_options();
    options_.udp = "127.0.0.1:0";
    EXPECT_THAT(refusal([&, &change = spoil] {
                  change(options_);
                  open();
                }),
                HasSubstr(words));
  }
  PacketPort port = open();
  EXPECT_THAT(refusal([&] { port.receiver(1); }), HasSubstr("name it in a rule"));
  EXPECT_THAT(refusal([&] { port.sender(1); }), HasSubstr("raise send_queues"));
  EXPECT_THAT(refusal([&] { port.sender(0, RunsOn::gpu); }), HasSubstr("for CPU threads only"));
  EXPECT_THAT(refusal([&] { port.create_ring(0, RunsOn::cpu, RunsOn::cpu); }), HasSubstr("from 1"));
}

}  // namespace
}  // namespace wv::test
