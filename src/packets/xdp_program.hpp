// A port's rules as a program in Linux, with its maps.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/file_descriptor.hpp"
#include "packets/ebpf_translator.hpp"
#include "packets/interface.hpp"
#include "packets/sockets.hpp"

namespace wv::packets {

/// Set-up throws `Error`. The interface loses the program with this object, or with the process.
class XdpProgram {
 public:
  /// It passes every packet until `set_open`.
  XdpProgram(const Rules& rules, std::uint32_t receive_queues, bool in_pieces);
  XdpProgram(const XdpProgram&) = delete;
  XdpProgram& operator=(const XdpProgram&) = delete;
  ~XdpProgram() { detach(); }

  /// Returns whether the driver runs it. Otherwise Linux does, later and more slowly.
  bool attach(const Interface& interface);
  void detach();
  void add_socket(std::uint32_t receive_queue, int socket);
  void set_open(bool open);

  /// For each rule, and then for the packets that matched none, on the queues from one on.
  std::vector<std::uint64_t> matches(std::size_t first_queue = 0) const;
  int descriptor() const { return program_.get(); }

 private:
  const std::uint32_t rules_;
  const base::FileDescriptor row_map_;
  const base::FileDescriptor socket_map_;
  const Mapping mapping_;
  const std::span<XdpRow> rows_;
  base::FileDescriptor program_;
  base::FileDescriptor link_;
};

}  // namespace wv::packets
