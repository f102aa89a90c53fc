#include "link/shared_ring.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "base/outside_order.hpp"

namespace wv::link {
namespace {

/// The reader can begin on this much while the writer copies more.
constexpr std::uint64_t kBytesPerFlush = 32U << 10;
/// Kept free for the acknowledgements of many queues.
constexpr std::uint64_t kRingReserve = 64U << 10;
/// With more room than a queue uses in one turn, the reader's cache line is left alone.
constexpr std::uint32_t kAmpleRoom = 128;

void wake_sleeper(std::atomic<std::uint32_t>& sleeps, const base::FileDescriptor& bell) {
  if (sleeps.load() == 0 || sleeps.exchange(0) == 0) return;
  // Unlike `eventfd_write` this is no cancellation point.
  constexpr eventfd_t kOne = 1;
  ::syscall(SYS_write, bell.get(), &kOne, sizeof kOne);
}

}  // namespace

void UnmapRing::operator()(RingLayout* ring) const { ::munmap(ring, sizeof *ring); }

base::FileDescriptor make_ring_memory() {
  base::FileDescriptor memory(::memfd_create("warpverbs-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::fchmod(memory.get(), S_IRUSR | S_IWUSR) != 0 ||
      ::ftruncate(memory.get(), sizeof(RingLayout)) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    base::fail("cannot make shared memory ({}); check `ulimit -n`", base::error_text());
  }
  return memory;
}

RingMapping map_ring(int memory) {
  // Memory that shrank under the mapping would end this process with SIGBUS.
  const int seals = ::fcntl(memory, F_GET_SEALS);
  struct stat status {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(memory, &status) != 0 ||
      status.st_size != sizeof(RingLayout)) {
    base::fail("the shared memory is no sealed ring; use one release at both ends");
  }
  void* ring = ::mmap(nullptr, sizeof(RingLayout), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (ring == MAP_FAILED) {
    base::fail("cannot map shared memory ({}); check `ulimit -v`", base::error_text());
  }
  ::madvise(ring, sizeof(RingLayout), MADV_DONTFORK);  // A child would keep it alive.
  return RingMapping(static_cast<RingLayout*>(ring));
}

RingWriter::RingWriter(RingMapping ring, base::FileDescriptor bell)
    : ring_(std::move(ring)), bell_(std::move(bell)) {}

std::uint32_t RingWriter::free_packets() const {
  const std::uint64_t bytes = std::max(free_bytes(), kRingReserve) - kRingReserve;
  return static_cast<std::uint32_t>(bytes / kLongestRingRecord);
}

void RingWriter::look() {
  const std::uint64_t read = ring_->read.load();
  if (read <= read_ || read > written_) return;
  read_ = read;
  full_since_ = kNever;
}

std::uint32_t RingWriter::room(Time now) {
  if (free_packets() < kAmpleRoom) look();
  if (const std::uint32_t packets = free_packets(); packets != 0) return packets;
  full_since_ = std::min(full_since_, now);
  return now < patience_ends() ? 0 : kAmpleRoom;
}

bool RingWriter::send(const wire::Headers& headers, std::span<const std::byte> payload) {
  const std::size_t size = wire::packet_size(headers.opcode, payload.size());
  if (free_bytes() < kLongestRingRecord) look();
  if (size > wire::kMaxPacketSize || free_bytes() < ring_record_size(size)) return false;
  const std::span<std::byte> record = std::span(ring_->records).subspan(written_ % kRingBytes);
  const auto stated = static_cast<std::uint32_t>(size);
  std::memcpy(record.data(), &stated, sizeof stated);
  const std::span<std::byte> packet = record.subspan(sizeof stated, size);
  const std::size_t start = wire::encode_headers(headers, payload.size(), packet);
  if (!payload.empty()) std::memcpy(&packet[start], payload.data(), payload.size());
  written_ += ring_record_size(size);
  if (written_ - shown_ >= kBytesPerFlush) flush();
  return true;
}

void RingWriter::flush() {
  if (shown_ == written_) return;
  shown_ = written_;
  base::show_outside_order();
  ring_->written.store(written_);
  wake_sleeper(ring_->reader_sleeps, bell_);
}

void RingWriter::arm() {
  if (free_packets() == 0) ring_->writer_sleeps.store(1);
}

RingReader::RingReader(RingMapping ring, base::FileDescriptor bell,
                       const base::SocketAddress& source)
    : ring_(std::move(ring)), bell_(std::move(bell)), source_(source) {}

/// The size and the headers are read once, since the writer could change them after their check.
bool RingReader::take(std::uint64_t available, wire::Packet& packet) {
  std::byte* record = &ring_->records[read_ % kRingBytes];
  const std::size_t size = *reinterpret_cast<volatile std::uint32_t*>(record);
  if (!wire::is_packet_size(size) || ring_record_size(size) > available) return false;
  const std::byte* bytes = record + sizeof(std::uint32_t);
  std::memcpy(copy_.data(), bytes, wire::kMaxHeadersSize);
  if (!wire::parse_into(std::span(copy_).first(size), packet)) return false;
  packet.payload = {bytes + (packet.payload.data() - copy_.data()), packet.payload.size()};
  read_ += ring_record_size(size);
  return true;
}

std::span<const Arrival> RingReader::receive(std::span<Arrival> arrivals, NicCounters& counters) {
  const std::uint64_t written = ring_->written.load();
  base::show_outside_order();
  std::size_t count = 0;
  while (!broken_ && read_ != written && count < arrivals.size()) {
    Arrival& arrival = arrivals[count];
    ++counters.packets_received;
    if (written - read_ <= kRingBytes && take(written - read_, arrival.packet)) {
      arrival.source = source_;
      arrival.intact = true;
      ++count;
    } else {
      ++counters.malformed_packets;
      broken_ = true;
    }
  }
  return arrivals.first(count);
}

void RingReader::release() {
  ring_->read.store(read_);
  wake_sleeper(ring_->writer_sleeps, bell_);
}

}  // namespace wv::link
