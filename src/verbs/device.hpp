#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "verbs/ports.hpp"
#include "warpverbs/region.hpp"

namespace wv::verbs {

/// How a NIC reaches a region. Peers learn it from two bits of the region's remote address, which
/// no real address uses.
enum class Home : std::uint8_t {
  host,
  gpu,          ///< By GPUDirect. A running kernel may see the NIC's writes in any order.
  ordered_gpu,  ///< The same, on a GPU that shows them in order.
  staged,       ///< Not at all: it takes the tunnel.
};
inline constexpr unsigned kHomeShift = 61;

constexpr std::uint64_t tagged(std::uint64_t address, Home home) {
  return address | static_cast<std::uint64_t>(home) << kHomeShift;
}
constexpr Home home_of(std::uint64_t address) {
  return static_cast<Home>(address >> kHomeShift & 3);
}
constexpr std::uint64_t untagged(std::uint64_t address) {
  return address & ~tagged(0, Home::staged);
}

/// A protection domain. Once a region of it has GPUDirect, so has a word of the library's, for
/// flushes to read. That changes only with every lane held.
struct Domain {
  Owned<ibv_pd> handle;
  Owned<ibv_mr> flush_region{nullptr, nullptr};
  std::uint64_t flush_address = 0;
  Home gpu = Home::host;
};

/// An open device, and the port that it is used through. Calls are thread-safe and throw `Error`.
class Device {
 public:
  Device(const Library& library, Port port);

  const Library& library() const { return library_; }
  const Port& port() const { return port_; }
  ibv_context* context() const { return context_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  bool has_atomics() const { return limits_.atomic_cap != IBV_ATOMIC_NONE; }
  std::uint32_t max_segments() const;
  /// The reads and atomics that a queue serves at once.
  std::uint32_t max_reads() const;

  /// It lasts as long as the device.
  Domain& domain(ProtectionDomain domain);

  Owned<ibv_mr> pin(const Domain& domain, void* address, std::uint64_t size, int access) const;

  /// Says what could not be done, and why, from `error`. A want of memory is traced to the limit
  /// on locked memory, if there is one.
  [[noreturn]] void fail(const std::string& doing, int error) const;

  /// Takes what a call of libibverbs has just returned, and fails if that is null.
  template <class Object>
  Owned<Object> own(Object* made, int (*release)(Object*), const char* doing) const {
    const int error = errno;
    if (made == nullptr) fail(doing, error);
    return {made, release};
  }

 private:
  const Library& library_;
  const Port port_;
  const Owned<ibv_context> context_;
  ibv_device_attr limits_{};
  std::mutex mutex_;
  std::map<std::uint32_t, Domain> domains_;
};

/// Zeroed, registered pages of the library's own.
class Pinned {
 public:
  Pinned(const Device& device, const Domain& domain, std::size_t size, int access);

  std::span<std::byte> bytes() const { return {pages_.get(), pages_.get_deleter().size}; }
  const ibv_mr& region() const { return *region_; }
  ibv_sge segment(std::size_t offset, std::size_t size) const {
    return {reinterpret_cast<std::uint64_t>(pages_.get() + offset),
            static_cast<std::uint32_t>(size), region_->lkey};
  }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* pages) const;
  };
  std::unique_ptr<std::byte, Unmap> pages_;
  Owned<ibv_mr> region_;
};

}  // namespace wv::verbs
