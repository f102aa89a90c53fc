// How full the socket of a peer on this host is, which lets senders with no window spare it.
#pragma once

#include <cstdint>
#include <optional>

#include "base/file_descriptor.hpp"
#include "link/route.hpp"

namespace wv::link {

/// Tells the socket apart from the first lane's, which shares its port and has all the queues with
/// no window.
void mark_as_further_lane(int socket);

class BacklogProbe {
 public:
  BacklogProbe();

  /// The bytes waiting in the first lane where `route` ends. Nothing if that is on another host, or
  /// the kernel does not say. Never blocks, allocates or throws.
  std::optional<std::uint32_t> at(const Route& route);

 private:
  struct Answer {
    std::uint32_t backlog = 0;
    bool further_lane = false;
  };
  std::optional<Answer> ask(const Route& route) const;

  base::FileDescriptor socket_;
  std::uint16_t source_port_ = 1;  ///< The last that led to a first lane.
};

}  // namespace wv::link
