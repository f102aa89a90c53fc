#include "exchanges.hpp"

#include <array>
#include <vector>

#include "ranks/ranks.hpp"
#include "warpverbs/stream.hpp"

namespace {

class Warpverbs final : public Exchange {
 public:
  Warpverbs(const Relay& relay, std::size_t size, int queues)
      : stream_(relay.stream()),
        nic_(loopback_settings(queues)),
        region_(nic_.register_memory(relay.at(0), Relay::kBytes)),
        queues_(connect_queues(nic_, queues, relay.peer())) {
    const wv::RemoteSpan peer = swap_with(relay.peer(), region_.remote());
    const std::size_t stripe = size / queues;
    for (const int next : {1, 0}) {
      wv::Sequence& sequence = turns_.emplace_back(nic_);
      const std::size_t signal = Relay::inbox(next) + size;
      const wv::RemoteSignal arrived(peer.subspan(signal));
      const wv::Extras count = queues == 1 ? wv::then_set(arrived, 1) : wv::then_add(arrived, 1);
      for (int i = 0; i < queues; ++i) {
        sequence.write(queues_[i], peer.subspan(Relay::inbox(next) + i * stripe),
                       region_.span(Relay::kOutbox + i * stripe, stripe), count);
      }
      sequence.consume(queues_[0], region_.signal(signal), queues).wait_sources();
    }
  }

  void enqueue(int turn) override { turns_[turn].enqueue(stream_); }

  std::string fault() const override { return fault_of(nic_, queues_); }

  std::string remark() const override {
    const wv::NicCounters nic = nic_.counters();
    std::uint64_t again = 0;
    for (const wv::Queue& queue : queues_) again += queue.counters().retransmitted_packets;
    return std::to_string(nic.packets_sent) + " packets in " + std::to_string(nic.send_calls) +
           " calls, " + std::to_string(again) + " resent, " + std::to_string(nic.gpu_jobs) +
           " jobs, " + std::to_string(nic.mover_launches) + " movers";
  }

 private:
  cudaStream_t stream_;
  wv::Nic nic_;
  wv::Region region_;
  std::vector<wv::Queue> queues_;
  std::vector<wv::Sequence> turns_;
};

/// The host waits for the GPU only once in a step, and the receive is posted before that.
class StagedMpi final : public Exchange {
 public:
  StagedMpi(const Relay& relay, std::size_t size) : relay_(relay), size_(static_cast<int>(size)) {}

  void enqueue(int turn) override {
    cudaStream_t stream = relay_.stream();
    void* in = in_.at(turn).get();
    MPI_Request receive = MPI_REQUEST_NULL;
    check(cudaMemcpyAsync(out_.get(), relay_.at(Relay::kOutbox), size_, cudaMemcpyDeviceToHost,
                          stream));
    MPI_Irecv(in, size_, MPI_BYTE, relay_.peer(), 0, MPI_COMM_WORLD, &receive);
    check(cudaStreamSynchronize(stream));
    MPI_Send(out_.get(), size_, MPI_BYTE, relay_.peer(), 0, MPI_COMM_WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    check(cudaMemcpyAsync(relay_.at(Relay::inbox(1 - turn)), in, size_, cudaMemcpyHostToDevice,
                          stream));
  }

 private:
  const Relay& relay_;
  int size_;
  Owned<void*> out_ = pinned_memory(size_);
  std::array<Owned<void*>, 2> in_{pinned_memory(size_), pinned_memory(size_)};
};

class SendReceive final : public Exchange {
 public:
  SendReceive(const Nccl& nccl, const Relay& relay, std::size_t size)
      : nccl_(nccl), relay_(relay), size_(size) {}

  void enqueue(int turn) override {
    nccl_.exchange(relay_.at(Relay::inbox(1 - turn)), relay_.at(Relay::kOutbox), size_,
                   relay_.stream());
  }

 private:
  const Nccl& nccl_;
  const Relay& relay_;
  std::size_t size_;
};

}  // namespace

std::unique_ptr<Exchange> warpverbs_exchange(const Relay& relay, std::size_t size, int queues) {
  return std::make_unique<Warpverbs>(relay, size, queues);
}

std::unique_ptr<Exchange> staged_mpi_exchange(const Relay& relay, std::size_t size) {
  return std::make_unique<StagedMpi>(relay, size);
}

std::unique_ptr<Exchange> nccl_exchange(const Nccl& nccl, const Relay& relay, std::size_t size) {
  return std::make_unique<SendReceive>(nccl, relay, size);
}
