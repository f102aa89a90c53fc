#include "link/shared_ring.hpp"

#include <gmock/gmock.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "warpverbs/error.hpp"

namespace wv::link {
namespace {

class SharedRing : public testing::Test {
 protected:
  static base::FileDescriptor copy_of(const base::FileDescriptor& bell) {
    return base::FileDescriptor(::dup(bell.get()));
  }
  static bool rang(const base::FileDescriptor& bell) {
    eventfd_t count = 0;
    return ::eventfd_read(bell.get(), &count) == 0;
  }

  bool send(std::uint32_t number, std::size_t size = wire::kMaxMtu) {
    const std::vector payload(size, static_cast<std::byte>(number));
    const bool sent =
        writer.send({.opcode = wire::Opcode::write_only, .psn = wire::Psn(number)}, payload);
    writer.flush();
    return sent;
  }
  void fill() {
    while (writer.room(Time()) != 0) ASSERT_TRUE(send(0));
  }
  std::span<const Arrival> receive() { return reader.receive(arrivals, counters); }

  base::FileDescriptor memory = make_ring_memory();
  base::FileDescriptor readers_bell{::eventfd(0, EFD_NONBLOCK)};
  base::FileDescriptor writers_bell{::eventfd(0, EFD_NONBLOCK)};
  RingMapping shared = map_ring(memory.get());
  RingWriter writer{map_ring(memory.get()), copy_of(readers_bell)};
  RingReader reader{map_ring(memory.get()), copy_of(writers_bell), {}};
  std::array<Arrival, 8> arrivals{};
  NicCounters counters;
};

TEST_F(SharedRing, CarriesEverySizeInOrderThroughManyLapsWhileFull) {
  const auto size_of = [](std::uint32_t number) { return number * 37 % (wire::kMaxMtu + 1); };
  std::uint32_t sent = 0;
  for (std::uint32_t received = 0; received <= wire::kMaxMtu; reader.release()) {
    while (send(sent, size_of(sent))) ++sent;
    ASSERT_TRUE(reader.has_packets());
    for (const Arrival& arrival : receive()) {
      const std::vector wanted(size_of(received), static_cast<std::byte>(received));
      ASSERT_EQ(arrival.packet.headers.psn, wire::Psn(received++));
      ASSERT_TRUE(std::ranges::equal(arrival.packet.payload, wanted));
    }
  }
}

TEST_F(SharedRing, RingsABellOnlyForAnEndThatSleeps) {
  send(0);
  EXPECT_FALSE(rang(readers_bell));
  reader.arm();
  send(1);
  EXPECT_TRUE(rang(readers_bell));
  writer.arm();  // It has room, so it waits for nothing.
  receive();
  reader.release();
  fill();
  EXPECT_FALSE(rang(readers_bell) || rang(writers_bell));
  writer.arm();
  receive();
  reader.release();
  EXPECT_TRUE(rang(writers_bell));
}

TEST_F(SharedRing, HoldsAWriterBackUntilTheReaderMovesOrHasBeenStillTooLong) {
  fill();
  const Time late = Time() + RingWriter::kPatience;
  EXPECT_EQ(writer.room(late - Duration(1)), 0U);
  EXPECT_NE(writer.room(late), 0U);
  receive();
  reader.release();
  EXPECT_EQ(writer.room(late), arrivals.size());
}

TEST_F(SharedRing, EndsAtARecordOrACountThatCannotBe) {
  for (const auto& [size, written] : {std::pair<std::uint32_t, std::uint64_t>{0, 64},
                                      {0xfffffffc, kRingBytes},
                                      {4096, 64},
                                      {32, 63},
                                      {32, kRingBytes + 64}}) {
    send(0, 0);
    std::memcpy(shared->records.data(), &size, sizeof size);
    shared->written = written;
    RingReader fresh(map_ring(memory.get()), {}, {});
    counters = {};
    EXPECT_TRUE(fresh.receive(arrivals, counters).empty()) << size << " of " << written;
    EXPECT_EQ(counters.malformed_packets, 1U);
    EXPECT_FALSE(fresh.has_packets());
  }
}

TEST_F(SharedRing, DisbelievesAReaderThatIsAheadOfTheWriter) {
  fill();
  shared->read = 3 * kRingBytes;
  EXPECT_EQ(writer.room(Time()), 0U);
}

TEST_F(SharedRing, HasMemoryThatOnlyItsUserOpensAndNobodyShrinks) {
  struct stat status {};
  ASSERT_EQ(::fstat(memory.get(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600U);
  EXPECT_NE(::ftruncate(memory.get(), 0), 0);
  const base::FileDescriptor unsealed(::memfd_create("unsealed", 0));
  ASSERT_EQ(::ftruncate(unsealed.get(), sizeof(RingLayout)), 0);
  EXPECT_THROW(map_ring(unsealed.get()), Error);
}

}  // namespace
}  // namespace wv::link
