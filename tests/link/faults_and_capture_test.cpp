#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>

#include "base/refusal.hpp"
#include "base/temporary_folder.hpp"
#include "link/fault_dice.hpp"
#include "link/links.hpp"

namespace wv::link {
namespace {

using namespace test;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<Fate> fates(const Faults& faults, std::uint64_t stream = 0) {
  FaultDice dice(faults, stream);
  std::vector<Fate> all(20000);
  for (Fate& fate : all) fate = dice.roll();
  return all;
}

TEST(FaultDice, ASeedAndAStreamDecideEveryFate) {
  EXPECT_EQ(fates({.drop = 0.1, .corrupt = 0.1, .seed = 7}),
            fates({.drop = 0.1, .corrupt = 0.1, .seed = 7}));
  EXPECT_NE(fates({.drop = 0.1, .seed = 7}), fates({.drop = 0.1, .seed = 8}));
  EXPECT_NE(fates({.drop = 0.1}, 0), fates({.drop = 0.1}, 1));
}

TEST(FaultDice, FaultsComeAtTheirRates) {
  std::array<int, 4> counts{};
  for (const Fate& fate : fates({.drop = 0.5, .reorder = 0.1, .duplicate = 0.2, .corrupt = 0.4})) {
    counts[0] += fate.drop ? 1 : 0;
    counts[1] += fate.reorder ? 1 : 0;
    counts[2] += fate.duplicate ? 1 : 0;
    counts[3] += fate.corrupt ? 1 : 0;
  }
  EXPECT_NEAR(counts[0], 10000, 300);
  EXPECT_NEAR(counts[1], 1000, 150);
  EXPECT_NEAR(counts[2], 2000, 200);
  EXPECT_NEAR(counts[3], 4000, 300);
}

void send_packets(UdpLink& from, const UdpLink& to, std::uint32_t count,
                  const Bytes& payload = {}) {
  const Route route = from.open_route(to.local(), 0);
  for (std::uint32_t i = 0; i < count; ++i) from.send(route, numbered(i), payload, kStable);
  from.flush();
}

/// The numbers of those that arrive whole, of three packets.
std::vector<std::uint32_t> survivors(const Faults& faults) {
  Settings settings;
  settings.faults = faults;
  const auto from = open_link(settings);
  const auto to = open_link();
  const Bytes payload = random_bytes(1001);
  send_packets(*from, *to, 3, payload);
  EXPECT_EQ(payload, random_bytes(1001));
  std::vector<std::uint32_t> numbers;
  for (const Kept& kept : receive_until(*to, from->counters().packets_sent)) {
    if (!kept.intact || kept.ip_id >= kMaxBatchPackets) continue;
    EXPECT_EQ(kept.payload, payload);
    numbers.push_back(kept.headers.psn.value());
  }
  EXPECT_EQ(to->counters().packets_received == 0, faults.drop == 1);
  return numbers;
}

TEST(Faults, DroppedPacketsNeverLeave) { EXPECT_THAT(survivors({.drop = 1}), ElementsAre()); }

TEST(Faults, CorruptedPacketsFailTheirIcrc) {
  EXPECT_THAT(survivors({.corrupt = 1}), ElementsAre());
}

TEST(Faults, DuplicatedPacketsArriveTwice) {
  EXPECT_THAT(survivors({.duplicate = 1}), ElementsAre(0, 0, 1, 1, 2, 2));
}

TEST(Faults, AReorderedPacketFollowsTheNextOneOrLeavesAtTheFlush) {
  EXPECT_THAT(survivors({.reorder = 1}), ElementsAre(1, 0, 2));
}

std::unique_ptr<UdpLink> capturing(const std::string& path,
                                   const std::string& address = own_loopback()) {
  Settings settings;
  settings.capture = path;
  return open_link(settings, address);
}

/// The one's complement sum of some of a packet, which is all ones where a checksum holds.
std::size_t sum_of(const IpPacket& packet, std::size_t begin, std::size_t end,
                   std::size_t sum = 0) {
  for (std::size_t at = begin; at < end; at += 2) sum += packet.word_at(at);
  return (sum - 1) % 0xffff + 1;
}

TEST(Capture, TwoLinksShareAFileOfValidPacketsThatIsCompleteWhileTheyLive) {
  const TemporaryFolder folder;
  for (const std::string& address : {own_loopback(), std::string("::1")}) {
    if (!refusal([&] { find_interface(address); }).empty()) continue;
    const auto from = capturing(folder / address, address);
    const auto to = capturing(folder / address, address);
    send_packets(*from, *to, 3, random_bytes(1001));
    receive_until(*to, 3);

    const auto packets = read_capture(folder / address);
    ASSERT_EQ(packets.size(), 6);
    for (std::size_t i = 0; i < 3; ++i) {
      const IpPacket& sent = packets[i];
      const std::size_t size = sent.bytes.size();
      EXPECT_EQ(sent.bytes, packets[i + 3].bytes) << "as received";
      EXPECT_EQ(sent.destination(), to->local());
      EXPECT_EQ(sent.reference_icrc(), sent.carried_icrc());
      EXPECT_EQ(sum_of(sent, sent.is_v4() ? 12 : 8, size, IPPROTO_UDP + size - sent.udp_start()),
                0xffff);
      EXPECT_TRUE(!sent.is_v4() || sum_of(sent, 0, 20) == 0xffff);
    }
  }
}

TEST(Capture, AnOldFileIsReplacedByAPrivateOneThatLaterLinksAddTo) {
  using std::filesystem::perms;
  const TemporaryFolder folder;
  const std::string path = folder / (std::to_string(getpid()) + ".pcap");
  std::ofstream(path) << std::string(1000, 'x');
  const auto to = open_link();
  send_packets(*capturing(folder / "%p.pcap"), *to, 1);
  send_packets(*capturing(folder / "%p.pcap"), *to, 2);
  EXPECT_EQ(read_capture(path).size(), 3);
  EXPECT_EQ(std::filesystem::status(path).permissions(), perms::owner_read | perms::owner_write);
}

TEST(Capture, AFileThatAnotherWriterHoldsIsJoined) {
  const TemporaryFolder folder;
  const auto first = capturing(folder / "a.pcap");
  send_packets(*first, *first, 1);
  send_packets(*capturing(folder / "./a.pcap"), *first, 1);
  EXPECT_EQ(read_capture(folder / "a.pcap").size(), 2);
}

TEST(Capture, AFileThatCannotBeWrittenIsRefusedAtOnce) {
  const TemporaryFolder folder;
  EXPECT_THAT(refusal([&] { capturing(folder / "no/folder.pcap"); }),
              HasSubstr("WARPVERBS_CAPTURE"));
  EXPECT_THAT(refusal([&] { capturing(folder / ""); }), HasSubstr("WARPVERBS_CAPTURE"));
}

TEST(CaptureDeathTest, AFullDiskIsLoggedOnceAndPacketsStillFlow) {
  const TemporaryFolder folder;
  const auto overflow = [&folder] {
    const rlimit limit{1000, 1000};
    if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_FSIZE, &limit) != 0) return;
    const auto link = capturing(folder / "full.pcap");
    for (int i = 0; i < 3; ++i) send_packets(*link, *link, 1, Bytes(2000));
    _exit(static_cast<int>(receive_until(*link, 3).size()));
  };
  EXPECT_EXIT(overflow(), testing::ExitedWithCode(3), "^[^\n]*capture has stopped[^\n]*\n$");
}

}  // namespace
}  // namespace wv::link
