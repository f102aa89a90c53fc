// The mock's objects, and how requests run between them. Everything needs `Fabric::mutex`.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "verbs/mock.hpp"

namespace wv::test::mock {

struct Context : verbs_context {
  const MockDevice* device;
};

struct Region : ibv_mr {
  int access;
  bool on_gpu;
};

struct CompletionQueue : ibv_cq {
  std::deque<ibv_wc> entries;
  bool armed;
};

struct Request {
  ibv_send_wr send{};  ///< Of a receive, only the ID.
  std::vector<ibv_sge> segments;
};

struct QueuePair : ibv_qp {
  ibv_qp_cap limits;
  const MockPort* port;
  ibv_qp_attr route;
  std::deque<Request> sends;
  std::deque<Request> receives;
  std::uint32_t unreported;  ///< Finished sends, which keep their places until a completion.
};

class Fabric {
 public:
  /// Runs its sends, as far as their peer lets them.
  void run(QueuePair& pair);
  void fail(QueuePair& pair);
  void settle();

  std::mutex mutex;
  MockHost host;
  MockRecord record;
  std::vector<ibv_device> devices;
  std::map<std::uint32_t, Region> regions;  ///< By local key. The remote key is one more.
  std::map<std::uint32_t, QueuePair> pairs;
  std::multiset<std::uint64_t> gpu_addresses;  ///< Several NICs may be registering the same word.
  std::uint64_t pinned = 0;
  std::uint32_t last_number = 0x100;

 private:
  using Bytes = std::vector<std::byte>;
  struct Held {
    std::uint64_t address;
    Bytes bytes;
  };

  QueuePair* peer_of(const QueuePair& pair);
  const Region* find(const QueuePair& pair, std::uint32_t key, std::uint64_t address,
                     std::uint64_t size, int access) const;
  void order_after_writes(std::uint64_t address, std::uint64_t size);
  void store(const Region& region, std::uint64_t address, Bytes bytes);
  bool gather(const QueuePair& pair, const Request& request, Bytes& bytes);
  bool scatter(const QueuePair& pair, const Request& request, const Bytes& bytes);
  ibv_wc_status deliver(QueuePair& peer, const ibv_send_wr& send, const Bytes& bytes);
  ibv_wc_status fetch(QueuePair& pair, QueuePair& peer, const Request& request);

  std::vector<Held> held_;
};

}  // namespace wv::test::mock
