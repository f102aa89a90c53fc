// A stream of records each way between two ranks, through rings in host memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <thread>

#include "mpi/transfer.hpp"
#include "warpverbs/world.hpp"

namespace wv::mpi {

/// Its payload follows it, padded to a whole number of records.
struct Record {
  enum class Kind : std::uint16_t {
    message,  ///< The beginning of a message that does not wait for its receive.
    offer,    ///< Announces one that does.
    accept,   ///< The answer, once the receive has begun.
    more,
    abort,  ///< The message will not come, or not all of it.
  };
  static constexpr std::uint32_t kMostPayload = 32768;

  std::uint64_t context = 0;
  std::uint64_t number = 0;
  std::int32_t tag = 0;
  std::uint32_t message_size = 0;
  std::uint32_t offset = 0;
  std::uint16_t length = 0;
  Kind kind = Kind::message;

  Key key() const { return {context, number, tag}; }
};
static_assert(sizeof(Record) == 32);

/// Every rank's rings, exposed once. Pages are touched only for ranks that are talked to.
class Rings {
 public:
  static constexpr std::size_t kSize = std::size_t{1} << 20;

  /// What one peer writes.
  struct Inbox {
    alignas(64) std::uint64_t written;
    alignas(64) std::uint64_t consumed;  ///< Of the ring that goes to that peer.
    alignas(64) std::uint64_t refunded;  ///< See `Link::refund`.
    alignas(4096) std::byte ring[kSize];
  };

  /// Collective.
  explicit Rings(World& world);

 private:
  friend class Link;
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* memory) const;
  };
  using Mapping = std::unique_ptr<std::byte, Unmap>;
  static Mapping map(std::size_t size);

  World& world_;
  Mapping inbox_memory_;
  Mapping outbox_memory_;
  Region outboxes_;
  Window inboxes_;
};

/// Only the engine's thread uses it.
class Link {
 public:
  /// Connects in the background. Records may be written and read meanwhile.
  Link(Rings& rings, int peer);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  bool has_room() const { return room() != 0; }
  /// With `has_room`: appends the record, with as much of `wanted` bytes of payload as fits, and
  /// returns the place for them.
  std::span<std::byte> append(Record record, std::uint32_t wanted = 0);

  /// The next record, or null. It and its payload are valid until the next call.
  const Record* take();

  /// Sends what has been appended, and tells the peer of room. Returns whether it sent records.
  bool flush();

  /// A running total that goes back to the peer in steps of `kRefundStep`, and the peer's.
  static constexpr std::uint64_t kRefundStep = std::uint64_t{1} << 20;
  void refund(std::uint64_t amount) { refunded_ += amount; }
  std::uint64_t refunded_by_peer() const;

  /// Says that somebody waits for the peer, so that the NIC checks on it.
  void watch();

  /// The one call that blocks. A send ends once it is in the ring, so at the end of the program
  /// the ring must still go out.
  void drain();

  /// Null while it works.
  const FailurePointer& failure();

 private:
  /// Once its ticket is complete, the ring is free up to its position.
  struct Checkpoint {
    Ticket ticket;
    std::uint64_t position = 0;
  };

  std::size_t room() const;
  bool connected() const { return settled_.load() && why_unconnected_.empty(); }
  void tell(std::size_t word, std::uint64_t value);
  void send_appended();

  const int peer_;
  const bool to_self_;
  Rings::Inbox& inbox_;
  const Span own_word_;
  const Span outbox_;
  const RemoteSpan remote_;

  std::uint64_t appended_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::deque<Checkpoint> checkpoints_;
  Checkpoint last_checkpoint_;

  std::uint64_t consumed_ = 0;
  std::uint64_t told_consumed_ = 0;
  std::uint64_t refunded_ = 0;
  std::uint64_t told_refunded_ = 0;
  FailurePointer failure_;

  // The connecting thread writes these before `settled_`.
  Queue queue_;
  std::string why_unconnected_;
  std::atomic<bool> settled_{false};
  std::thread connecting_;
};

}  // namespace wv::mpi
