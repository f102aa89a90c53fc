// Memory windows: remote keys for part of a region, which work requests grant and take back.
#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "memory/region_table.hpp"

namespace wv::memory {

inline constexpr std::uint32_t kMaxWindows = 1U << 18;

enum class WindowType : std::uint8_t {
  /// Type 1: any queue pair of the domain reaches it. A bind replaces the last, and one of no bytes
  /// takes it back.
  per_domain = 1,
  /// Type 2B: only the queue pair that bound it reaches it. It is invalidated between binds.
  per_queue = 2,
};

struct Binding {
  std::uint32_t window = 0;  ///< Any key that the window has had.
  std::uint8_t tag = 0;      ///< The low byte of its key from now on.
  Access access = Access::none;
  bool zero_based = false;    ///< Peers call its first byte 0 instead of `address`. Type 2 only.
  std::uint32_t region = 0;   ///< Its key.
  std::uint64_t address = 0;  ///< As work requests name the region's bytes.
  std::uint64_t size = 0;
};

/// The queue pair that uses a window.
struct Accessor {
  ProtectionDomain domain{};
  std::uint32_t queue = 0;
};

/// The windows of one NIC. Any thread may call it; `bind` and `locate` also read the regions. A
/// packet that another thread has already checked is not stopped by taking its window back.
class WindowTable {
 public:
  /// Returns an unpredictable key that no region has. Throws `Error` past `kMaxWindows`.
  std::uint32_t add(WindowType type, ProtectionDomain domain);
  void remove(std::uint32_t key);

  /// Whether any window is bound to the region, which then must not be removed or replaced.
  bool is_bound_to(std::uint32_t region) const;

  // Each returns false, and changes nothing, if a rule forbids it.
  bool bind(const RegionTable& regions, const Accessor& by, const Binding& binding);
  bool invalidate(std::uint32_t key, ProtectionDomain domain);
  bool invalidate_for_peer(std::uint32_t key, const Accessor& through);

  /// Invalidates the type 2 windows of a queue pair that is going.
  void release(std::uint32_t queue);

  Location locate(const RegionTable& regions, std::uint32_t key, const Accessor& through,
                  std::uint64_t address, std::uint64_t size, Access wanted) const;

 private:
  struct Entry {
    WindowType type = WindowType::per_domain;
    ProtectionDomain domain{};
    std::uint32_t queue = 0;
    Binding binding{};

    bool bound() const { return binding.size != 0; }
    bool admits(std::uint32_t key, const Accessor& accessor) const;
  };
  static std::uint32_t index_of(std::uint32_t key) { return key >> 8; }
  static std::uint8_t tag_of(std::uint32_t key) { return static_cast<std::uint8_t>(key); }
  Entry* find(std::uint32_t key);

  mutable std::mutex mutex_;
  std::unordered_map<std::uint32_t, Entry> entries_;
};

}  // namespace wv::memory
