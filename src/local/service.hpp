#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "local/exporter.hpp"
#include "local/importer.hpp"
#include "nic/lane_path.hpp"

namespace wv::local {

inline constexpr const char* kNotLocal =
    "the queue is not connected on the local path; see QueueInfo::path_reason";

/// A NIC's part in mapping GPU memory between the processes of a host. It is thread-safe.
class Service {
 public:
  /// Null if no queue of this path can be local.
  static std::unique_ptr<Service> make(const Settings& settings, nic::Path& path,
                                       gpu::Platform& platform);

  Service(const Settings& settings, nic::LanePath& path, gpu::Platform& platform)
      : settings_(settings), path_(path), platform_(platform), exporter_(settings) {}

  /// Adds GPU or pinned memory to the path, under a key that has a place in the tables if one is
  /// left. `ordinal` is that of the GPU that it is on.
  std::uint32_t add_region(const memory::Registration& region, int ordinal);
  /// Before the path loses it.
  void remove_region(std::uint32_t key) noexcept;

 private:
  friend class Member;

  /// Null past `detail::kMaxMappingQueues`.
  std::shared_ptr<Link> open_link(gpu::Runtime& runtime, const nic::PathQueue& queue,
                                  ProtectionDomain domain);
  void close_link(const std::shared_ptr<Link>& link);
  bool take_place(const Reachable& own);
  Importer* importer();
  /// Calls `change` on the tables of this domain, and then waits for the GPU without the lock.
  template <class Change>
  void change_tables(std::unique_lock<std::mutex>& lock, ProtectionDomain domain, Change change);

  const Settings& settings_;
  nic::LanePath& path_;
  gpu::Platform& platform_;
  Exporter exporter_;

  std::mutex mutex_;
  std::array<std::optional<Reachable>, detail::kTablePlaces> places_;
  std::uint32_t region_count_ = 0;
  std::vector<std::shared_ptr<Link>> links_;
  std::unique_ptr<Importer> importer_;  ///< Made with the first link.
};

/// A queue's part. One thread at a time may use it, and the queue must outlive it.
class Member {
 public:
  Member(Service& service, const nic::PathQueue& queue, ProtectionDomain domain);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member();

  // Once both have been called, in either order, the peer's regions are mapped.
  void connected(const Address& peer);
  /// Returns the table for kernels, unless the queue is known to have no use for one.
  detail::DirectTable* attach(gpu::Runtime& runtime);

  std::string why_not_mapped(const RemoteSpan& span) const;

 private:
  void dial();

  Service& service_;
  const nic::PathQueue& queue_;
  const ProtectionDomain domain_;
  std::optional<Address> peer_;  ///< If it is local.
  bool is_remote_ = false;
  bool attached_ = false;
  std::shared_ptr<Link> link_;
};

}  // namespace wv::local
