// An NVMe over Fabrics target on RoCEv2, as `warpverbs serve` runs it. See docs/storage.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "warpverbs/storage.hpp"

namespace wv {

namespace storage {
class Target;
}

inline constexpr std::uint32_t kMaxTargetFiles = 1024;
inline constexpr std::uint32_t kMaxTargetQueues = 4096;  ///< Over all hosts.

struct StorageTargetOptions {
  std::vector<std::string> files;  ///< They become namespaces 1, 2 and so on.
  std::string nqn = kDefaultNqn;
  /// HOST, HOST:PORT or :PORT, where the host is an address or an interface of this one. What is
  /// left out is 127.0.0.1 and 4420, whatever `settings.address` says.
  std::string listen{};
  bool writable = false;
  std::vector<std::string> allowed_hosts{};  ///< Their NQNs. Empty lets in any host.
  Settings settings = Settings::from_environment();
};

/// Serves on threads of its own from when it is made until it is destroyed.
class StorageTarget {
 public:
  /// Throws an `Error` that names a file, name or address that it cannot use.
  explicit StorageTarget(const StorageTargetOptions& options);

  /// What to give `Storage::connect`, such as "127.0.0.1:4420".
  std::string address() const;

  /// Puts every write that has been answered on stable storage.
  [[nodiscard]] IoResult flush() const noexcept;

 private:
  std::shared_ptr<storage::Target> target_;
};

}  // namespace wv
