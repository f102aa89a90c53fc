#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

#include "base/ip_address.hpp"
#include "link/backlog.hpp"
#include "memory/window_table.hpp"
#include "nic/turns.hpp"

namespace wv::gpu {
class Binding;
class Platform;
}  // namespace wv::gpu

namespace wv::nic {
class Progress;
class RocePath;
}  // namespace wv::nic

namespace wv::ibverbs {

/// The software NIC behind `wv0`: one to a process, which all contexts share. It is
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
  std::uint32_t lanes() const { return lanes_; }
  nic::Progress& lane(std::uint32_t index) const;
  std::uint32_t lane_of(std::uint32_t number) const { return link::lane_of(number) % lanes_; }
  const base::IpAddress& ip() const { return ip_; }
  std::uint32_t mtu() const { return mtu_; }

  const char* interface_name() const;
  std::uint32_t interface_index() const;

  std::uint32_t management_number() const;
  /// A queue pair number that is free: on `lane`, or if that is full and `anywhere`, on another.
  std::uint32_t choose_number(std::uint32_t lane, bool anywhere) const;
  /// Goes round them.
  std::uint32_t next_lane() { return next_lane_++ % lanes_; }
  /// Makes the lanes take turns, so that one cannot unbind a window while another writes through
  /// it.
  void expect_windows();
  /// Checks an address vector as the kernel would, and finds the way there.
  link::Route route_to(const ibv_ah_attr& vector, std::uint32_t peer_number,
                       std::uint32_t from_lane = 0) const;
  /// Refuses memory that is not there. Returns whether it is a GPU's, which the NIC then serves.
  bool prepare_memory(std::uint64_t address, std::uint64_t size, bool writable);

  /// For when a queue pair or the process ends: see `Progress::send_held`.
  void send_held(std::uint32_t index) const;

  std::uint32_t queue_pairs = 0;
  memory::WindowTable windows;
  link::BacklogProbe backlog;  ///< Needs the first lane's lock.

 private:
  explicit Adapter(std::unique_ptr<nic::RocePath> path);
  ~Adapter();
  friend struct ProcessHooks;

  const std::unique_ptr<nic::RocePath> path_;
  const std::uint32_t lanes_;
  const base::IpAddress ip_;
  const std::uint32_t mtu_;
  const std::uint32_t number_prefix_;
  bool inherited_ = false;
  std::uint32_t next_lane_ = 0;
  nic::Turns turns_;
  std::shared_ptr<gpu::Platform> platform_;
  std::unique_ptr<gpu::Binding> binding_;
};

void warn(const char* message);

}  // namespace wv::ibverbs
