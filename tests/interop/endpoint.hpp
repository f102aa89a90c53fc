// One end of a reliable connection, so that one scenario can drive warpverbs and libibverbs.
// Every call throws `std::runtime_error` if it fails or takes too long.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace wv::interop {

/// Far longer than anything takes, even in an emulated guest on a busy machine.
inline constexpr std::chrono::seconds kPatience{40};

/// Bytes of an endpoint's memory.
struct Segment {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};
using Segments = std::vector<Segment>;

inline std::uint64_t total_size(const Segments& segments) {
  std::uint64_t size = 0;
  for (const Segment& segment : segments) size += segment.size;
  return size;
}

enum class Kind : std::uint8_t { send, write, read, fetch_add, compare_swap };

/// A word of the responder that changes once a write has landed.
struct Notice {
  std::uint64_t offset = 0;
  std::uint64_t value = 0;
  bool add = false;  ///< Or else set.
};

struct Request {
  Kind kind = Kind::write;
  Segments local{};
  Segments remote{};  ///< One segment, but for a send, where it is the receive's list.
  std::optional<std::uint32_t> immediate{};
  std::optional<Notice> notice{};
  std::uint64_t operand = 0;
  std::uint64_t compare = 0;
  bool is_inline = false;
  bool bad_key = false;

  bool takes_receive() const { return kind == Kind::send || immediate.has_value(); }
};

struct Receipt {
  std::uint64_t size = 0;
  std::optional<std::uint32_t> immediate;
  bool was_write = false;

  bool operator==(const Receipt&) const = default;
};

/// What the ends tell each other.
struct Card {
  std::string ip;
  std::uint32_t queue_number = 0;
  std::uint32_t first_psn = 0;
  std::uint32_t max_reads = 0;
  std::uint64_t memory = 0;
  std::uint32_t key = 0;
  std::string warpverbs_address = "-";
};

class Endpoint {
 public:
  virtual ~Endpoint() = default;

  virtual Card card() const = 0;
  virtual void connect(const Card& peer) = 0;
  virtual void post(const Request& request) = 0;
  virtual void post_receive(const Segments& segments) = 0;

  /// Waits for all that was posted. False if the peer refused access.
  virtual bool complete() = 0;
  virtual Receipt next_receipt() = 0;
  virtual void await_word(std::uint64_t offset, std::uint64_t value) = 0;

  /// Waits until an RNR NAK has come or gone since the last `synchronise`. An endpoint that cannot
  /// tell returns at once.
  virtual void await_rnr_nak() {}

  /// Orders this thread's use of the memory with the NIC's in a way that the thread sanitizer can
  /// see. It knows nothing of the order that comes about through the other peer.
  virtual void synchronise() {}
};

/// Each peer program links one definition. The endpoint registers all of `memory`.
std::unique_ptr<Endpoint> open_endpoint(const std::string& ip, std::uint32_t mtu,
                                        std::span<std::byte> memory);

inline void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

/// Sleeps between looks, since the guest's one core also runs its NIC.
template <class Condition>
void await(const std::string& what, Condition condition,
           std::chrono::seconds patience = kPatience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("gave up on " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace wv::interop
