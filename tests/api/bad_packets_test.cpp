// A UDP socket of the test plays the peer of a queue, and sends what no good peer would.
#include <poll.h>
#include <sys/socket.h>

#include <optional>
#include <system_error>
#include <vector>

#include "api/fixture.hpp"
#include "link/socket.hpp"
#include "wire/icrc.hpp"
#include "wire/packet.hpp"

namespace wv::test {
namespace {

using Bytes = std::vector<std::byte>;
using wire::NakCode;
using wire::Opcode;
using wire::Syndrome;

constexpr std::uint64_t kPayloadSeed = 5;

class RawSocket {
 public:
  RawSocket(const char* ip, std::uint16_t nic_port)
      : socket_(link::open_udp_socket(true)), nic_{address_of("127.0.0.1"), nic_port} {
    sockaddr_storage native{};
    const socklen_t length = base::SocketAddress{address_of(ip), 0}.to_native(native);
    if (bind(socket_.get(), reinterpret_cast<sockaddr*>(&native), length) != 0) {
      throw std::system_error(errno, std::generic_category(), "bind");
    }
  }

  base::SocketAddress local() const { return link::bound_address(socket_.get()); }

  Bytes build(const wire::Headers& headers, std::size_t payload_size) const {
    Bytes bytes(wire::packet_size(headers.opcode, payload_size));
    fill_on_cpu(bytes.data() + wire::encode_headers(headers, payload_size, bytes), payload_size,
                kPayloadSeed);
    const std::size_t covered = bytes.size() - wire::kIcrcSize;
    wire::store_icrc(bytes.data() + covered,
                     wire::Icrc(local(), nic_).compute({bytes.data(), covered}, {}, 0));
    return bytes;
  }

  void send(const Bytes& bytes) const {
    sockaddr_storage native{};
    const socklen_t length = nic_.to_native(native);
    ASSERT_EQ(sendto(socket_.get(), bytes.data(), bytes.size(), 0,
                     reinterpret_cast<sockaddr*>(&native), length),
              static_cast<ssize_t>(bytes.size()));
  }

  std::optional<wire::Headers> receive(std::chrono::milliseconds time) const {
    pollfd event{socket_.get(), POLLIN, 0};
    if (poll(&event, 1, static_cast<int>(time.count())) != 1) return std::nullopt;
    Bytes bytes(wire::kMaxPacketSize);
    bytes.resize(std::max<ssize_t>(recv(socket_.get(), bytes.data(), bytes.size(), 0), 0));
    const std::optional<wire::Packet> packet = wire::parse(bytes);
    return packet ? packet->headers : wire::Headers{.opcode = Opcode::datagram_send_only};
  }

 private:
  static base::IpAddress address_of(const char* ip) {
    return base::IpAddress::parse(ip).value_or(base::IpAddress());
  }

  base::FileDescriptor socket_;
  base::SocketAddress nic_;
};

class BadPackets : public PlaceTest {
 protected:
  static constexpr wire::Psn kFirst{0xffffff};
  static constexpr std::uint32_t kPeerQueue = 0x1234;

  void SetUp() override {
    PlaceTest::SetUp();
    Layout alone = layout();
    alone.settings.ports = {26000, 27000};  // No other test's late packets are counted here.
    side_ = std::make_unique<Side>(gpu(), alone, 1);
    peer_ = std::make_unique<RawSocket>("127.0.0.1", side_->nic.info().port);
    renew_queue();
  }

  void renew_queue() {
    side_->queue = side_->nic.create_queue();
    side_->queue.connect(Address(RoceEndpoint{.ip = "127.0.0.1",
                                              .queue_number = kPeerQueue,
                                              .first_psn = kFirst.value(),
                                              .port = peer_->local().port}));
  }

  /// For 100 bytes at the start of the target.
  wire::Headers request(Opcode opcode = Opcode::write_only) const {
    const RemoteSpan target = side_->target.remote();
    return {.opcode = opcode,
            .ack_request = true,
            .destination_queue = side_->queue.info().number,
            .psn = kFirst,
            .address = target.address(),
            .key = target.key(),
            .length = 100,
            .operand = 1};
  }

  void expect_answer(const wire::Headers& headers, std::size_t size, Syndrome syndrome) const {
    peer_->send(peer_->build(headers, size));
    const std::optional<wire::Headers> answer = peer_->receive(patience());
    if (!answer) FAIL() << "no answer";
    EXPECT_EQ(answer->opcode, Opcode::acknowledge);
    EXPECT_EQ(answer->destination_queue, kPeerQueue);
    EXPECT_EQ(answer->psn.value(), kFirst.value());
    EXPECT_EQ(answer->syndrome.bits, syndrome.bits);
  }

  /// The bad packets drew no answer and did not use up their sequence number.
  void expect_unharmed() const {
    EXPECT_FALSE(peer_->receive({}));
    wire::Headers good = request();
    good.address += 1000;
    expect_answer(good, 100, Syndrome::ack());
    side_->expect(1000, 100, kPayloadSeed, 0, "the good write");
    EXPECT_TRUE(no(side_->differences()));
    EXPECT_EQ(side_->queue.counters().duplicate_requests, 0U);
  }

  void expect_counted(std::uint64_t NicCounters::*counter, std::uint64_t count) const {
    eventually([&] { return side_->nic.counters().*counter >= count; });
    EXPECT_EQ(side_->nic.counters().*counter, count);
  }

  Side& side() { return *side_; }
  const RawSocket& peer() const { return *peer_; }

 private:
  std::unique_ptr<RawSocket> peer_;
  std::unique_ptr<Side> side_;
};

TEST_P(BadPackets, ThatAreMalformedAreDroppedAndCounted) {
  const Bytes good = peer().build(request(), 100);
  std::vector<Bytes> bad;
  for (const std::size_t size : {0, 3, 12, 24, 127, 5000}) bad.emplace_back(good).resize(size);
  bad.emplace_back(good)[1] |= std::byte{1};  // The header version.
  bad.emplace_back(good)[3] = std::byte{1};   // The partition.
  for (const Bytes& bytes : bad) peer().send(bytes);
  expect_counted(&NicCounters::malformed_packets, bad.size());
  expect_unharmed();
}

TEST_P(BadPackets, WithABadIcrcAreDroppedAndCounted) {
  const Bytes good = peer().build(request(), 100);
  // In the address, the payload and the ICRC itself.
  for (const std::size_t at : {19, 60, 131}) {
    Bytes bytes = good;
    bytes.at(at) ^= std::byte{0x10};
    peer().send(bytes);
  }
  expect_counted(&NicCounters::icrc_errors, 3);
  expect_unharmed();
}

TEST_P(BadPackets, FromAStrangerAreDroppedSilentlyAndCounted) {
  const RawSocket stranger("127.0.0.2", side().nic.info().port);
  stranger.send(stranger.build(request(), 100));
  stranger.send(stranger.build(request(Opcode::read_request), 0));
  stranger.send(stranger.build(request(Opcode::fetch_add), 0));
  expect_counted(&NicCounters::stranger_packets, 3);
  expect_unharmed();
  EXPECT_FALSE(stranger.receive({}));
}

TEST_P(BadPackets, ForNoQueueOrAnUnconnectedOneAreDroppedAndCounted) {
  const Queue unconnected = side().nic.create_queue();
  wire::Headers headers = request();
  for (const std::uint32_t number : {1U, unconnected.info().number}) {
    headers.destination_queue = number;
    peer().send(peer().build(headers, 100));
  }
  expect_counted(&NicCounters::unknown_queue_packets, 2);
  expect_unharmed();
}

TEST_P(BadPackets, ThatAnswerNothingAreDroppedAndCounted) {
  peer().send(peer().build(request(Opcode::read_response_only), 100));
  EXPECT_TRUE(eventually([&] { return side().queue.counters().stray_responses == 1; }));
  expect_unharmed();
}

TEST_P(BadPackets, OutOfSequenceDrawANakWithTheExpectedNumber) {
  wire::Headers early = request();
  early.psn = kFirst + 5;
  expect_answer(early, 100, Syndrome::nak(NakCode::sequence_error));
  EXPECT_EQ(side().queue.counters().out_of_sequence_requests, 1U);
  expect_unharmed();
}

TEST_P(BadPackets, WithAWrongKeyOrRangeDrawAnAccessErrorAndAreCounted) {
  const RemoteSpan target = side().target.remote();
  for (const Opcode opcode : {Opcode::write_only, Opcode::read_request, Opcode::fetch_add}) {
    const std::uint64_t overlap = opcode == Opcode::fetch_add ? 0 : 96;
    for (const auto& [address, key] :
         {std::pair(target.address(), target.key() ^ 1),
          std::pair(target.address(), side().source.remote().key()),
          std::pair(target.address() - 8, target.key()),
          std::pair(target.address() + target.size() - overlap, target.key()),
          std::pair(~std::uint64_t{7}, target.key())}) {
      SCOPED_TRACE(testing::Message() << "opcode " << static_cast<int>(opcode) << ", offset "
                                      << static_cast<std::int64_t>(address - target.address()));
      renew_queue();
      wire::Headers headers = request(opcode);
      headers.address = address;
      headers.key = key;
      expect_answer(headers, opcode == Opcode::write_only ? 100 : 0,
                    Syndrome::nak(NakCode::remote_access_error));
      EXPECT_EQ(side().queue.counters().access_errors, 1U);
      EXPECT_EQ(side().queue.status(), Status::refused_request);
    }
  }
  EXPECT_TRUE(no(side().differences()));
}

TEST_P(BadPackets, OfTheWrongFormDrawAnInvalidRequestAndAreCounted) {
  // Longer than it says, over the MTU, a middle with no first, and an atomic that is not aligned.
  for (const auto& [opcode, size] :
       {std::pair(Opcode::write_only, 104), std::pair(Opcode::send_only, 1028),
        std::pair(Opcode::write_middle, 1024), std::pair(Opcode::fetch_add, 0)}) {
    SCOPED_TRACE(testing::Message() << "opcode " << static_cast<int>(opcode));
    renew_queue();
    side().queue.receive(side().target.span());
    wire::Headers headers = request(opcode);
    headers.address += 4;
    expect_answer(headers, size, Syndrome::nak(NakCode::invalid_request));
    EXPECT_EQ(side().queue.counters().invalid_requests, 1U);
  }
  EXPECT_TRUE(no(side().differences()));
}

INSTANTIATE_TEST_SUITE_P(Emulated, BadPackets,
                         testing::Values(Place{"host", kCpu, MemoryKind::host},
                                         Place{"gpu", kCpu, MemoryKind::gpu}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace wv::test
