#include "contenders.hpp"

#include <algorithm>

#include "ranks/ranks.hpp"
#include "warpverbs/pages.hpp"
#include "warpverbs/stream.hpp"

namespace {

std::vector<wv::Queue*> addresses_of(std::vector<wv::Queue>& queues) {
  std::vector<wv::Queue*> addresses;
  for (wv::Queue& queue : queues) addresses.push_back(&queue);
  return addresses;
}

class Group final : public Contender {
 public:
  Group(const Buffers& buffers, int queues)
      : buffers_(buffers),
        nic_(loopback_settings(queues)),
        region_(nic_.register_memory(buffers.at(0), buffers.bytes())),
        queues_(connect_queues(nic_, queues, 1 - buffers.rank, {.depth = 256})),
        peer_(swap_with(1 - buffers.rank, region_.remote())),
        group_(addresses_of(queues_)) {
    group_.prepare();
  }

  void enqueue(int target) override {
    cudaStream_t stream = buffers_.stream.get();
    ++transfers_;
    if (buffers_.rank != kSender) {
      group_.wait(stream, region_.signal(buffers_.signal()), transfers_);
      return;
    }
    const wv::RemoteSpan to = peer_.subspan(buffers_.target(target), buffers_.size);
    const wv::Span from = region_.span(0, buffers_.size);
    const wv::Extras done =
        wv::then_set(wv::RemoteSignal(peer_.subspan(buffers_.signal())), transfers_);
    group_.transfer(stream, wv::op::write(to, from, done));
  }

  void check_status() const override {
    if (const std::string fault = fault_of(nic_, queues_); !fault.empty())
      throw std::runtime_error(fault);
  }

 private:
  const Buffers& buffers_;
  wv::Nic nic_;
  wv::Region region_;
  std::vector<wv::Queue> queues_;
  wv::RemoteSpan peer_;
  wv::QueueGroup group_;
  std::uint64_t transfers_ = 0;
};

/// Two pinned chunks take turns at each end, so that the copy of one overlaps the send of another.
class StagedMpi final : public Contender {
 public:
  StagedMpi(const Buffers& buffers, std::size_t chunk) : buffers_(buffers), chunk_(chunk) {}

  void enqueue(int target) override { buffers_.rank == kSender ? send() : receive(target); }

 private:
  void* stage(std::size_t offset) const {
    return static_cast<std::byte*>(stages_.get()) + offset / chunk_ % 2 * chunk_;
  }
  int length(std::size_t offset) const {
    return static_cast<int>(std::min(chunk_, buffers_.size - offset));
  }

  void copy_out(std::size_t offset) const {
    check(cudaMemcpyAsync(stage(offset), buffers_.at(offset), length(offset),
                          cudaMemcpyDeviceToHost, buffers_.stream.get()));
  }

  void send() const {
    copy_out(0);
    for (std::size_t offset = 0; offset < buffers_.size; offset += chunk_) {
      check(cudaStreamSynchronize(buffers_.stream.get()));
      if (offset + chunk_ < buffers_.size) copy_out(offset + chunk_);
      MPI_Send(stage(offset), length(offset), MPI_BYTE, 1 - kSender, 0, MPI_COMM_WORLD);
    }
  }

  void receive(int target) const {
    for (std::size_t offset = 0; offset < buffers_.size; offset += chunk_) {
      MPI_Recv(stage(offset), length(offset), MPI_BYTE, kSender, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
      check(cudaStreamSynchronize(buffers_.stream.get()));  // Frees the other stage.
      check(cudaMemcpyAsync(buffers_.at(buffers_.target(target) + offset), stage(offset),
                            length(offset), cudaMemcpyHostToDevice, buffers_.stream.get()));
    }
  }

  const Buffers& buffers_;
  std::size_t chunk_;
  Owned<void*> stages_ = pinned_memory(2 * chunk_);
};

class NcclCall final : public Contender {
 public:
  NcclCall(const Buffers& buffers, const Nccl& nccl, bool reduces)
      : buffers_(buffers), nccl_(nccl), reduces_(reduces) {}

  void enqueue(int target) override {
    void* to = buffers_.at(buffers_.target(target));
    if (reduces_) {
      nccl_.sum(to, buffers_.at(0), buffers_.size, buffers_.stream.get());
    } else if (buffers_.rank == kSender) {
      nccl_.send(buffers_.at(0), buffers_.size, buffers_.stream.get());
    } else {
      nccl_.receive(to, buffers_.size, buffers_.stream.get());
    }
  }

 private:
  const Buffers& buffers_;
  const Nccl& nccl_;
  bool reduces_;
};

}  // namespace

std::unique_ptr<Contender> queue_group(const Buffers& buffers, int queues) {
  return std::make_unique<Group>(buffers, queues);
}

std::unique_ptr<Contender> staged_mpi(const Buffers& buffers, std::size_t chunk) {
  return std::make_unique<StagedMpi>(buffers, chunk);
}

std::unique_ptr<Contender> nccl_send(const Buffers& buffers, const Nccl& nccl) {
  return std::make_unique<NcclCall>(buffers, nccl, false);
}

std::unique_ptr<Contender> nccl_all_reduce(const Buffers& buffers, const Nccl& nccl) {
  return std::make_unique<NcclCall>(buffers, nccl, true);
}
