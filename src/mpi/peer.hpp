// The messages to and from one rank: matching, early arrivals, and the rendezvous of long ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "mpi/link.hpp"
#include "mpi/transfer.hpp"

namespace wv::mpi {

/// A longer message waits for its receive.
inline constexpr std::uint32_t kMostEagerSize = 256U << 10;
/// So does any message, while the peer holds this much that has arrived before its receives.
inline constexpr std::uint64_t kMostEarlyBytes = std::uint64_t{8} << 20;

/// Only the engine's thread uses it. It reports on a transfer to that transfer's schedule.
class Peer {
 public:
  Peer(Rings& rings, int rank) : link_(rings, rank), rank_(rank) {}

  void begin(Transfer& transfer);

  /// Lets go of a transfer that has failed, begun or not, and spares its other half the wait.
  void withdraw(const Transfer& transfer);

  /// Returns whether anything moved. With `watch`, a peer that is waited for is checked on.
  bool advance(bool watch);

  void drain() { link_.drain(); }

 private:
  /// A receive, its message, or both.
  struct Match {
    Transfer* receive = nullptr;
    std::vector<std::byte> early;
    std::uint32_t size = 0;
    std::uint32_t arrived = 0;
    bool announced = false;
    bool offered = false;
    bool aborted = false;
    bool withdrawn = false;

    bool is_wanted() const { return receive != nullptr || withdrawn; }
  };
  using Matches = std::unordered_map<Key, Match, KeyHash>;
  using Sends = std::unordered_set<const Transfer*>;

  void drop_withdrawn_sends();
  void take(const Record& record);
  void meet(Matches::iterator entry);
  void end_if_whole(Matches::iterator entry);
  bool send_some();
  void send_part(Transfer& send);
  void fail_all(const FailurePointer& failure);

  Link link_;
  const int rank_;
  Matches matches_;
  std::size_t receives_ = 0;  ///< In `matches_`.
  std::deque<Record> notices_;
  std::deque<Transfer*> sends_;
  /// They may have been freed. One pass takes them all out of `sends_`, before that is next used.
  Sends withdrawn_sends_;
  std::unordered_map<Key, Transfer*, KeyHash> offers_;
  std::uint64_t charged_ = 0;  ///< For all the messages that did not wait for their receives.
};

}  // namespace wv::mpi
