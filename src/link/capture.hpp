// Writing packets to a pcap file.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/ip_address.hpp"
#include "warpverbs/settings.hpp"

namespace wv::link {

/// The file that `Settings::capture` names. Any number of threads and processes may append, at
/// once or in turn. Packets that are there already stay; any other content is replaced. Both are
/// logged.
class CaptureFile {
 public:
  /// Throws `Error` if the file cannot be written.
  explicit CaptureFile(const Settings& settings);

  /// Whole records only. The first failure is logged, and ends the capture.
  void append(std::span<const std::byte> records) noexcept;

 private:
  std::string path_;
  LogLevel log_;
  base::FileDescriptor file_;
  std::atomic<bool> stopped_ = false;
};

/// One link's records on their way to the file.
class Capture {
 public:
  explicit Capture(std::shared_ptr<CaptureFile> file);

  /// Adds a datagram, given in pieces, under made-up Ethernet, IP and UDP headers.
  void add(const base::SocketAddress& source, const base::SocketAddress& destination,
           std::uint16_t ip_id, std::uint8_t traffic_class,
           std::initializer_list<std::span<const std::byte>> pieces);

  /// Hands what was added to the kernel, where it outlives the process.
  void flush();

 private:
  std::shared_ptr<CaptureFile> file_;
  std::vector<std::byte> records_;
  std::size_t used_ = 0;
};

}  // namespace wv::link
