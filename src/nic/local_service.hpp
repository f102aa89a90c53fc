// How a software NIC sets up the local path. Each direction has a ring of its own, which the sender
// offers and the receiver takes, so the two ends have nothing to agree on.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "nic/progress.hpp"
#include "warpverbs/address.hpp"

namespace wv::nic {

/// Offers rings to peers, and takes theirs on a thread that otherwise sleeps.
class LocalService {
 public:
  /// The lanes must outlive it. `scope` is the index of the NIC's interface.
  LocalService(const Settings& settings, const base::SocketAddress& self, std::uint32_t scope,
               std::vector<Progress*> lanes);
  LocalService(const LocalService&) = delete;
  LocalService& operator=(const LocalService&) = delete;
  ~LocalService();

  /// The ring from that lane, which the caller must not hold, to the lane of the peer's queue at
  /// `nic`. It blocks, and throws an `Error` that says why there is none.
  std::shared_ptr<Outlet> reach(Progress& lane, const base::SocketAddress& nic,
                                const Address& peer) const;

 private:
  struct Caller {
    base::FileDescriptor socket;
    Progress* lane = nullptr;
    link::RingReader* ring = nullptr;  ///< The lane's. Null until the caller has made its offer.
  };

  std::shared_ptr<Outlet> offer(Progress& lane, const base::SocketAddress& nic,
                                const Address& peer) const;
  void run();
  void admit();
  bool take_offer(Caller& caller);
  static void dismiss(Caller& caller);

  const Settings& settings_;
  const base::SocketAddress self_;
  const std::uint32_t scope_;
  const std::vector<Progress*> lanes_;
  std::string why_closed_;  ///< Empty if it listens.
  base::FileDescriptor listener_;
  base::FileDescriptor stop_;
  std::vector<Caller> callers_;  ///< The thread's.
  std::thread thread_;
};

}  // namespace wv::nic
