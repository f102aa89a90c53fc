// A pcap or pcapng file, or a pipe that carries one.
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <cstdio>
#include <utility>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"
#include "base/text.hpp"
#include "packets/pcapng_interfaces.hpp"
#include "packets/source.hpp"

namespace wv::packets {
namespace {

class FileSource final : public Source {
 public:
  FileSource(const PacketPortOptions& options, Rules& rules, std::chrono::nanoseconds timeout,
             KeepWaiting keep_waiting)
      : name_(options.file == "-" ? "standard input" : base::quote(options.file)),
        // Opening a named pipe would wait for its writer.
        input_(options.file == "-"
                   ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                   : ::open(options.file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    if (!input_) {
      base::fail("cannot open {}: {}; check its path and permissions", name_, base::error_text());
    }
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    keep_waiting_ = [deadline] { return std::chrono::steady_clock::now() < deadline; };
    read_header();
    keep_waiting_ = std::move(keep_waiting);
    info.source = PacketSource::file;
    info.name = options.file;
    info.link = link_type();
    info.detail = pcap_datalink_val_to_description(pcap_datalink(reader_.get()));
    rules.compile(reader_.get());
    if (!options.output_file.empty()) open_output(options.output_file);
  }

  std::span<const Packet> next() override {
    if (info.state != PacketPortInfo::State::open) return {};
    pcap_pkthdr* header = nullptr;
    const u_char* data = nullptr;
    const int result = pcap_next_ex(reader_.get(), &header, &data);
    if (result != 1) {
      end(result == PCAP_ERROR_BREAK);
      return {};
    }
    ++packets_;
    // A pcap file's seconds have no sign, but some versions of libpcap give them one.
    const time_t seconds = header->ts.tv_sec;
    packet_ = {reinterpret_cast<const std::byte*>(data),
               std::min(header->caplen, kMaxPacketSize),
               std::max(header->len, header->caplen),
               nanoseconds_of(seconds < 0 ? static_cast<std::uint32_t>(seconds) : seconds,
                              header->ts.tv_usec),
               0,
               info.link};
    return {&packet_, 1};
  }

  Sent send(std::span<const Packet> frames) override {
    for (const Packet& frame : frames) {
      const std::uint64_t time = frame.timestamp != 0 ? frame.timestamp : wall_clock();
      const pcap_pkthdr header{{static_cast<time_t>(time / 1'000'000'000),
                                static_cast<suseconds_t>(time % 1'000'000'000)},
                               frame.length,
                               frame.length};
      pcap_dump(reinterpret_cast<u_char*>(writer_.get()), &header,
                reinterpret_cast<const u_char*>(frame.data));
    }
    const bool failed =
        pcap_dump_flush(writer_.get()) != 0 || std::ferror(pcap_dump_file(writer_.get())) != 0;
    return failed ? Sent{0, frames.size()} : Sent{frames.size(), 0};
  }

  void stop() override {
    if (info.state == PacketPortInfo::State::open) info.state = PacketPortInfo::State::ended;
  }

 private:
  /// libpcap reads through this, so that a silent pipe holds up neither sends nor `close`.
  static ssize_t read_some(void* cookie, char* to, std::size_t size) {
    FileSource& self = *static_cast<FileSource*>(cookie);
    pollfd input{self.input_.get(), POLLIN, 0};
    for (int milliseconds = 0;; milliseconds = 2) {
      if (::poll(&input, 1, milliseconds) > 0) {
        const ssize_t got = ::read(input.fd, to, size);
        if (got > 0 && self.first_bytes_.empty())
          self.first_bytes_.assign(to, std::min<ssize_t>(got, 4));
        if (got > 0) self.interfaces_.make_alike({to, static_cast<std::size_t>(got)});
        self.at_end_ = got == 0;
        if (got >= 0 || (errno != EAGAIN && errno != EINTR)) return got;
      }
      self.gave_up_ = !self.keep_waiting_();
      if (self.gave_up_) return 0;
    }
  }

  void read_header() {
    std::FILE* stream = ::fopencookie(this, "r", {read_some, nullptr, nullptr, nullptr});
    if (stream == nullptr) throw std::bad_alloc();
    std::setvbuf(stream, buffer_.data(), _IOFBF, buffer_.size());
    char error[PCAP_ERRBUF_SIZE] = "";
    reader_.reset(
        pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO, error));
    if (reader_) return;
    std::fclose(stream);
    if (at_end_ && interfaces_.are_none()) {
      reader_ = pcap_without_source(DLT_EN10MB);
      return stop();
    }
    if (gave_up_) {
      base::fail("nothing came from {} in time; give tcpdump -U, or raise WARPVERBS_TIMEOUT",
                 name_);
    }
    if (at_end_ && first_bytes_.empty()) base::fail("{} is empty; capture it again", name_);
    for (const auto& [magic, tool] : {std::pair{"\x1f\x8b", "zcat"},
                                      {"\x28\xb5\x2f\xfd", "zstdcat"},
                                      {"\x04\x22\x4d\x18", "lz4cat"},
                                      {"\xfd\x37\x7a\x58", "xzcat"},
                                      {"BZh", "bzcat"}}) {
      if (!first_bytes_.starts_with(magic)) continue;
      base::fail("{} is compressed; pipe it through {} and read '-'", name_, tool);
    }
    base::fail("cannot read {}: {}; give a pcap or pcapng file, as `tcpdump -w` and editcap write",
               name_, error);
  }

  LinkType link_type() const {
    switch (const int link = pcap_datalink(reader_.get())) {
      case DLT_EN10MB:
        return LinkType::ethernet;
      case DLT_RAW:
      case DLT_IPV4:
      case DLT_IPV6:
        return LinkType::raw_ip;
      case DLT_LINUX_SLL:
        return LinkType::linux_cooked;
      case DLT_LINUX_SLL2:
        return LinkType::linux_cooked_v2;
      case DLT_NULL:
      case DLT_LOOP:
        return LinkType::bsd_loopback;
      default:
        base::fail(
            "{} holds packets of the link type {}; capture Ethernet, raw IP, loopback or `-i any`",
            name_, pcap_datalink_val_to_description_or_dlt(link));
    }
  }

  void open_output(const std::string& path) {
    struct stat in {};
    struct stat out {};
    const bool exists = ::stat(path.c_str(), &out) == 0;
    // A pipe's reader could hold up the port's thread for ever.
    if (path == "-" || (exists && S_ISFIFO(out.st_mode))) {
      base::fail("cannot write frames to {}, which is a stream; name a file", base::quote(path));
    }
    if (exists && ::fstat(input_.get(), &in) == 0 && in.st_dev == out.st_dev &&
        in.st_ino == out.st_ino) {
      base::fail("{} is the file that is being read; write to another", base::quote(path));
    }
    const PcapHandle format = pcap_without_source(pcap_datalink(reader_.get()));
    writer_.reset(pcap_dump_open(format.get(), path.c_str()));
    if (!writer_) {
      base::fail("cannot write {}; check the path and its permissions", pcap_geterr(format.get()));
    }
    info.send_size = kDefaultSendSize;
  }

  void end(bool cleanly) {
    if (cleanly || gave_up_) return stop();
    if (at_end_) {
      info.state = PacketPortInfo::State::cut_short;
      info.problem = fmt::format(
          "{} ends in the middle of packet {}, so only those before it were read; let the capture "
          "end before copying it",
          name_, packets_ + 1);
    } else {
      info.state = PacketPortInfo::State::failed;
      info.problem = fmt::format(
          "cannot read {} after {} packets: {}; if it mixes link types, save each interface by "
          "itself (`tshark -r IN -Y frame.interface_id==0 -w - | editcap -F nsecpcap -T ether - "
          "OUT`, with that interface's type after -T), and otherwise repair it with pcapfix",
          name_, packets_, pcap_geterr(reader_.get()));
    }
  }

  const std::string name_;
  const base::FileDescriptor input_;
  KeepWaiting keep_waiting_;
  std::vector<char> buffer_ = std::vector<char>(256U << 10);
  PcapHandle reader_{nullptr, pcap_close};
  std::unique_ptr<pcap_dumper_t, decltype(&pcap_dump_close)> writer_{nullptr, pcap_dump_close};
  std::string first_bytes_;
  PcapngInterfaces interfaces_;
  Packet packet_;
  std::uint64_t packets_ = 0;
  bool at_end_ = false;
  bool gave_up_ = false;
};

}  // namespace

std::unique_ptr<Source> open_file(const PacketPortOptions& options, Rules& rules,
                                  std::chrono::nanoseconds timeout, KeepWaiting keep_waiting) {
  return std::make_unique<FileSource>(options, rules, timeout, std::move(keep_waiting));
}

}  // namespace wv::packets
