// An initiator's queues to one controller, from connecting them to closing them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "storage/fabric.hpp"
#include "storage/host_queue.hpp"
#include "warpverbs/storage.hpp"

namespace wv::storage {

class Association {
 public:
  struct Namespace {
    std::uint64_t size = 0;
    std::uint32_t block = 0;
    bool write_protected = false;
  };

  /// Throws an `Error` that says which step failed.
  Association(const base::SocketAddress& target, const RemoteOptions& options,
              const Settings& settings);

  const Namespace& space() const { return space_; }
  std::uint32_t largest_transfer() const { return largest_transfer_; }
  std::uint32_t queues() const { return static_cast<std::uint32_t>(queues_.size() - 1); }

  /// On the least busy I/O queue. Once one queue has ended, nothing more is sent on any.
  void run(std::span<Exchange> exchanges);

 private:
  struct Closer {
    Fabric* fabric;
    cm::Id id;
    void operator()(HostQueue* /*queue*/) const { fabric->close(id); }
  };
  struct Queue {
    std::shared_ptr<HostQueue> protocol;
    std::unique_ptr<HostQueue, Closer> open;
  };

  void add_queue(std::uint32_t entries);
  std::uint64_t ask(Exchange exchange, const char* doing);
  std::uint64_t property(nvme::FabricsType type, nvme::Property which, std::uint32_t value = 0);
  std::uint64_t enable();
  std::vector<std::byte> identify(nvme::Subject subject, std::uint32_t number);
  void find_namespace(std::uint32_t number);

  const base::SocketAddress target_;
  const Settings settings_;
  const std::string nqn_;
  const std::string host_nqn_;
  const std::shared_ptr<Fabric> fabric_;
  std::vector<Queue> queues_;  ///< The admin queue is the first.
  std::uint16_t controller_ = nvme::kAnyController;
  std::uint32_t largest_transfer_ = 1U << 20;
  Namespace space_;
  std::atomic<std::uint32_t> turn_ = 0;
  std::atomic<bool> lost_ = false;
};

}  // namespace wv::storage
