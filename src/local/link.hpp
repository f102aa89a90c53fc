#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/file_descriptor.hpp"
#include "local/mappings.hpp"
#include "local/table.hpp"

namespace wv::local {

/// One queue's mappings of its peer's regions: its table, and its talk with that peer's `Exporter`.
class Link {
 public:
  Link(const Settings& settings, gpu::Runtime& runtime, GpuWords words, const nic::PathQueue& queue,
       ProtectionDomain domain);

  ProtectionDomain domain() const { return domain_; }
  /// Until `close`.
  Table& table() const { return *table_; }

  // For the application's threads.
  /// Greets the peer. If that fails, `why_not_mapped` tells.
  void dial(const Address& peer);
  /// Waits, for at most `kSetUpPatience`, until the peer's present regions are mapped.
  void await_welcome();
  /// Before the queue goes.
  void close();
  /// It waits for no GPU and no peer.
  std::string why_not_mapped(const RemoteSpan& span) const;

  // For the thread that listens.
  /// Negative if there is nothing to listen to.
  int socket() const;
  /// Once the socket is readable. Returns a notice that needs `take_up`, if that is what came.
  std::optional<Notice> receive();
  void end_if_failed();

  /// For the thread that maps, which the driver may hold up.
  void take_up(const Notice& notice, Mappings& mappings);

 private:
  struct Known {
    std::uint64_t serial = 0;  ///< Of its offer.
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    std::string why_not;
  };

  bool is_current(const Notice& notice) const;
  void answer(const Notice& notice) const;
  void end(std::string why);

  const Settings& settings_;
  const ProtectionDomain domain_;

  std::mutex changing_;  ///< Held while the table's peers change, which waits for the GPU.
  std::unique_ptr<Table> table_;

  mutable std::mutex mutex_;
  std::condition_variable welcome_;
  const nic::PathQueue* queue_;
  base::FileDescriptor socket_;  ///< Set once.
  bool same_process_ = false;
  bool welcomed_ = false;
  std::string why_ended_;
  std::map<std::uint32_t, Known> known_;  ///< By key.
};

}  // namespace wv::local
