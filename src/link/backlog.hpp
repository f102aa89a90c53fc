// How full the socket of a peer on this host is, which lets senders with no window spare it.
#pragma once

#include <cstdint>
#include <optional>

#include "base/file_descriptor.hpp"
#include "link/route.hpp"

namespace wv::link {

class BacklogProbe {
 public:
  BacklogProbe();

  /// The bytes waiting in the socket where `route` ends. Nothing if that is on another host, or
  /// the kernel does not say. Never blocks, allocates or throws.
  std::optional<std::uint32_t> at(const Route& route) const;

 private:
  base::FileDescriptor socket_;
};

}  // namespace wv::link
