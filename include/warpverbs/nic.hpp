#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "warpverbs/counter.hpp"
#include "warpverbs/counters.hpp"
#include "warpverbs/queue.hpp"
#include "warpverbs/region.hpp"
#include "warpverbs/settings.hpp"

namespace wv {

namespace api {
class NicState;
struct NicMaker;
}  // namespace api

struct NicInfo {
  Path path = Path::roce;
  std::string path_reason;
  std::string ip;
  std::string interface;
  std::vector<std::string> rails;  ///< Their IP addresses. The first is `ip`.
  std::uint32_t nearest_rail = 0;  ///< To the GPU, on PCIe.
  std::uint16_t port = 0;
  std::uint32_t mtu = 0;  ///< The largest that the interface and the settings allow.
  std::uint32_t lanes = 0;
  std::uint64_t receive_buffer = 0;  ///< As granted to each lane by the kernel.
  bool batching = false;             ///< Whether the kernel takes many packets in one call.
  int gpu = -1;                      ///< The CUDA device that the NIC is bound to, if any yet.

  // On the verbs path, where `ip` is the GID and there is no port, buffer or batching.
  std::string device;
  std::uint8_t device_port = 0;
  std::uint8_t gid_index = 0;
  std::uint16_t lid = 0;  ///< Zero on Ethernet.
  /// By what means GPU memory has GPUDirect, or why some of it is staged. Empty until there is any.
  std::string gpu_memory;
};

/// A network interface card: an address and port, progress threads, regions and queues. Every
/// call is thread-safe. Regions and queues keep the NIC running, so it may be destroyed first.
/// A NIC serves one GPU; a process may have several NICs. It does not survive `fork`.
class Nic {
 public:
  /// Throws `Error` for a bad setting, an address that is not this host's, or no free port.
  explicit Nic(const Settings& settings = Settings::from_environment());

  /// Registers host memory or any CUDA memory, at any alignment; it finds out which. Nothing is
  /// copied, and only the verbs path pins it. Earlier GPU work on the memory, such as a
  /// `cudaMemset`, must have finished before peers use it. Throws `Error` if the range is not
  /// mapped, or is read-only and `access` would let it be written.
  Region register_memory(void* address, std::uint64_t size, Access access = Access::all,
                         ProtectionDomain domain = {});

  ProtectionDomain create_domain();

  /// A queue that is not connected yet. Queues are spread over the lanes in turn.
  Queue create_queue(const QueueOptions& options = {});

  /// For triggered operations. Like a queue, it keeps the NIC running.
  Counter create_counter(const CounterOptions& options = {});

  const Settings& settings() const;
  NicInfo info() const;
  NicCounters counters() const;

  /// `Queue::wait_reports` of every queue. It makes no CUDA call, so it works while kernels are
  /// stuck.
  std::vector<WaitReport> wait_reports() const;

 private:
  friend struct api::NicMaker;
  friend class Collectives;
  friend class Counter;
  friend class Sequence;
  explicit Nic(std::shared_ptr<api::NicState> state);
  api::NicState& state() const;
  std::shared_ptr<api::NicState> state_;
};

}  // namespace wv
