#pragma once

#include <cstdint>

#include "nic/work_source.hpp"
#include "transport/queue_pair.hpp"

namespace wv::nic {

/// Whose work a transport request is.
enum class Origin : std::uint8_t { host, kernel, keepalive };

/// A request's ID says how many of its origin's entries are complete once it is.
constexpr std::uint64_t request_id(Origin origin, std::uint64_t completed) {
  return completed << 2 | static_cast<std::uint64_t>(origin);
}
constexpr Origin origin_of(std::uint64_t id) { return static_cast<Origin>(id & 3); }
constexpr std::uint64_t completed_by(std::uint64_t id) { return id >> 2; }

/// Turns posted operations into work requests.
///
/// On the wire `then_set` is an 8-byte write and `then_add` a fetch-add, so any RoCE peer can be
/// signalled. A signal between two writes breaks their batch; so when short writes that signal the
/// same word are ready together, they go first and one signal follows for all of them.
class Submitter {
 public:
  explicit Submitter(transport::QueuePair& queue_pair) : queue_pair_(queue_pair) {}

  /// Hands over as much as the queue pair takes. Returns whether there was anything.
  bool submit(WorkSource& source, Origin origin);

 private:
  bool submit_receives(WorkList& list, Origin origin);
  bool submit_sends(WorkList& list, Origin origin);
  void post_operation(const Posted& posted, std::uint64_t id);
  void post_signal(Posted& posted, std::uint64_t id);
  void post(const transport::SendRequest& request);

  transport::QueuePair& queue_pair_;
  bool unfenced_read_ = false;  ///< A signal must not overtake a read before it.
};

}  // namespace wv::nic
