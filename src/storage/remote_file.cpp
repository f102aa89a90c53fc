#include "storage/remote_file.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "storage/addresses.hpp"
#include "storage/association.hpp"

namespace wv::storage {
namespace {

IoResult result_of(const Exchange& exchange, std::uint64_t bytes) {
  IoStatus status = exchange.delivery;
  if (status == IoStatus::ok && exchange.status != nvme::kSuccess) {
    status = exchange.status == nvme::kCapacityExceeded ? IoStatus::no_space
             : exchange.status == nvme::kWriteProtected ? IoStatus::read_only
                                                        : IoStatus::io_error;
  }
  return {bytes, status, IoRoute::nvme_of, exchange.status};
}

class RemoteFile final : public Backing {
 public:
  RemoteFile(const base::SocketAddress& target, const RemoteOptions& options,
             const Settings& settings)
      : association_(target, options, settings),
        number_(options.namespace_id),
        name_(fmt::format("namespace {} at {}", number_, target.to_string())) {
    const Association::Namespace& space = association_.space();
    if (options.writable && space.write_protected) {
      base::fail("it exports namespace {} read-only", number_);
    }
    shape_ = {space.block, 1, space.size, options.writable, IoRoute::nvme_of};
  }

  IoResult flush() override {
    Exchange exchange = exchange_for(nvme::kFlush);
    association_.run({&exchange, 1});
    return result_of(exchange, 0);
  }

  std::uint64_t size() const override { return shape_.end; }

  FileInfo info() const override {
    return {name_,        shape_.writable,      false, shape_.route, shape_.route, "",
            shape_.block, association_.queues()};
  }

 private:
  Exchange exchange_for(nvme::Opcode opcode) const {
    Exchange exchange{.sends_data = opcode == nvme::kWrite};
    nvme::command::kOpcode.set(exchange.command, opcode);
    nvme::command::kNamespace.set(exchange.command, number_);
    return exchange;
  }

  void run_aligned(Desk& /*desk*/, std::span<Piece> pieces) override {
    std::array<Exchange, 2 * kPiecesPerTurn> exchanges;
    std::array<Piece*, exchanges.size()> owners{};
    std::size_t count = 0;
    const auto send = [&] {
      association_.run(std::span(exchanges).first(count));
      for (std::size_t i = 0; i < count; ++i) {
        IoResult& result = owners[i]->result;
        if (result.ok()) result = result_of(exchanges[i], result.bytes);
        if (result.ok()) result.bytes += exchanges[i].data.size();
      }
      count = 0;
    };
    for (Piece& piece : pieces) {
      piece.result = {0, IoStatus::ok, IoRoute::nvme_of};
      for (std::uint32_t at = 0; at < piece.size && piece.result.ok();) {
        const std::uint32_t size = std::min(piece.size - at, association_.largest_transfer());
        Exchange& exchange = exchanges[count] =
            exchange_for(piece.kind == IoKind::write ? nvme::kWrite : nvme::kRead);
        exchange.data = {piece.memory + at, size};
        nvme::command::kFirstBlock.set(exchange.command, (piece.offset + at) / shape_.block);
        nvme::command::kLastBlock.set(exchange.command, size / shape_.block - 1);
        owners[count++] = &piece;
        at += size;
        if (count == exchanges.size()) send();
      }
    }
    if (count != 0) send();
  }

  /// Reads the first and last blocks, and writes them back with the rest.
  IoResult write_unaligned(Desk& desk, const Piece& piece) override {
    const std::uint32_t block = shape_.block;
    const std::uint64_t first = round_down(piece.offset, block);
    const auto wide =
        static_cast<std::uint32_t>(round_up(piece.offset + piece.size, block) - first);
    std::byte* memory = desk.scratch(wide);
    if (memory == nullptr) return {0, IoStatus::io_error, IoRoute::nvme_of};
    std::array ends{Piece{IoKind::read, memory, block, first},
                    Piece{IoKind::read, memory + wide - block, block, first + wide - block}};
    const std::span<Piece> needed = std::span(ends).first(wide == block ? 1 : 2);
    run_aligned(desk, needed);
    for (const Piece& end : needed) {
      if (!end.result.ok()) return {0, end.result.status, IoRoute::nvme_of, end.result.code};
    }
    const std::uint64_t lead = piece.offset - first;
    std::memcpy(memory + lead, piece.memory, piece.size);
    Piece whole{IoKind::write, memory, wide, first};
    run_aligned(desk, {&whole, 1});
    IoResult result = whole.result;
    result.bytes = std::min<std::uint64_t>(result.bytes - std::min(result.bytes, lead), piece.size);
    return result;
  }

  Association association_;
  const std::uint32_t number_;
  const std::string name_;
};

}  // namespace

std::shared_ptr<Backing> open_remote(const std::string& address, const RemoteOptions& options,
                                     const Settings& settings) {
  constexpr const char* kWhat = "the target";
  const HostAndPort parts = split_address(kWhat, address);
  const base::SocketAddress target{resolve_host(kWhat, parts.host), parts.port};
  if (options.queues > kMaxRemoteQueues) {
    base::fail("a connection has at most {} queues, not {}", kMaxRemoteQueues, options.queues);
  }
  if (options.namespace_id == 0 || options.namespace_id == nvme::kAllNamespaces) {
    base::fail("there is no namespace {}; they count from 1", options.namespace_id);
  }
  try {
    return std::make_shared<RemoteFile>(target, options, settings);
  } catch (const Error& error) {
    base::fail("cannot connect to the NVMe target at {}: {}", target.to_string(), error.what());
  }
}

}  // namespace wv::storage
