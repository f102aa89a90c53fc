#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

#include "base/ip_address.hpp"
#include "link/backlog.hpp"
#include "memory/window_table.hpp"

namespace wv::gpu {
class Binding;
class Platform;
}  // namespace wv::gpu

namespace wv::nic {
class Progress;
class RocePath;
}  // namespace wv::nic

namespace wv::ibverbs {

/// The software NIC behind `wv0`: one to a process, with one lane, which all contexts share. It is
/// never destroyed, so the GID lasts and verbs work during exit. Calls need the set-up lock.
class Adapter {
 public:
  /// Starts it if need be. The child of a fork gets another.
  static Adapter& get();

  /// For tests: the GPUs to use in place of CUDA's. Call it before any memory is registered.
  void use_platform(std::shared_ptr<gpu::Platform> platform);

  // These need no lock.
  bool inherited() const { return inherited_; }  ///< It is the parent's, and must be left alone.
  nic::RocePath& path() const { return *path_; }
  nic::Progress& lane() const { return lane_; }
  const base::IpAddress& ip() const { return ip_; }
  std::uint32_t mtu() const { return mtu_; }

  const char* interface_name() const;
  std::uint32_t interface_index() const;

  /// A queue pair number that is free, or queue pair 1's.
  std::uint32_t choose_number(bool management) const;
  /// Checks an address vector as the kernel would, and finds the way there.
  link::Route route_to(const ibv_ah_attr& vector, std::uint32_t peer_number) const;
  /// Refuses memory that is not there. Returns whether it is a GPU's, which the NIC then serves.
  bool prepare_memory(std::uint64_t address, std::uint64_t size, bool writable);

  /// For when a queue pair or the process ends: see `Progress::send_held`.
  void send_held() const;

  std::uint32_t queue_pairs = 0;
  memory::WindowTable windows;
  const link::BacklogProbe backlog;  ///< Needs the lane's lock.

 private:
  explicit Adapter(std::unique_ptr<nic::RocePath> path);
  ~Adapter();
  friend struct ProcessHooks;

  const std::unique_ptr<nic::RocePath> path_;
  nic::Progress& lane_;
  const base::IpAddress ip_;
  const std::uint32_t mtu_;
  const std::uint32_t number_prefix_;
  bool inherited_ = false;
  std::shared_ptr<gpu::Platform> platform_;
  std::unique_ptr<gpu::Binding> binding_;
};

void warn(const char* message);

}  // namespace wv::ibverbs
