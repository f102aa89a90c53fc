#include "exchanges.hpp"

#include <dlfcn.h>
#include <mpi.h>

#include <array>
#include <vector>

#include "warpverbs/stream.hpp"

namespace {

class Warpverbs final : public Exchange {
 public:
  Warpverbs(const Relay& relay, std::size_t size, int queues)
      : stream_(relay.stream()),
        nic_(settings(queues)),
        region_(nic_.register_memory(relay.at(0), Relay::kBytes)) {
    for (int i = 0; i < queues; ++i) {
      wv::Queue& queue = queues_.emplace_back(nic_.create_queue());
      std::array<char, 256> address{};
      queue.address().to_string().copy(address.data(), address.size() - 1);
      queue.connect(wv::Address::parse(swap(address, relay.peer()).data()));
    }
    const wv::RemoteSpan peer = swap(region_.remote(), relay.peer());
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

  std::string fault() const override {
    for (const wv::Queue& queue : queues_) {
      if (queue.status() == wv::Status::ok) continue;
      std::string text = wv::describe(queue.status());
      for (const wv::WaitReport& report : nic_.wait_reports()) text += "; " + report.to_string();
      return text;
    }
    return "";
  }

  std::string remark() const override {
    const wv::NicCounters nic = nic_.counters();
    std::uint64_t again = 0;
    for (const wv::Queue& queue : queues_) again += queue.counters().retransmitted_packets;
    return std::to_string(nic.packets_sent) + " packets in " + std::to_string(nic.send_calls) +
           " calls, " + std::to_string(again) + " resent, " + std::to_string(nic.gpu_jobs) +
           " jobs, " + std::to_string(nic.mover_launches) + " movers";
  }

 private:
  static wv::Settings settings(int lanes) {
    wv::Settings settings = wv::Settings::from_environment();
    settings.address = "127.0.0.1";
    settings.path = wv::Path::roce;
    settings.lanes = lanes;
    settings.local_ranks = 2;
    settings.timeout = std::chrono::seconds(3);
    return settings;
  }

  template <class T>
  static T swap(T value, int peer) {
    MPI_Sendrecv_replace(&value, sizeof value, MPI_BYTE, peer, 0, peer, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    return value;
  }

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

}  // namespace

std::unique_ptr<Exchange> warpverbs_exchange(const Relay& relay, std::size_t size, int queues) {
  return std::make_unique<Warpverbs>(relay, size, queues);
}

std::unique_ptr<Exchange> staged_mpi_exchange(const Relay& relay, std::size_t size) {
  return std::make_unique<StagedMpi>(relay, size);
}

/// The little of nccl.h that is needed.
struct Nccl::Library {
  struct UniqueId {
    char bytes[128];
  };
  static constexpr int kUint8 = 1;
  using Transfer = int(void*, std::size_t, int, int, void*, cudaStream_t);

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(handle, name);
    if (symbol == nullptr) throw std::runtime_error(std::string("this NCCL has no ") + name);
    return reinterpret_cast<Function*>(symbol);
  }

  void check(int result) const {
    if (result == 0) return;
    throw std::runtime_error(std::string("NCCL: ") + describe(result) + "; try NCCL_DEBUG=WARN");
  }

  void* handle;
  void* communicator = nullptr;
  const char* (*describe)(int) = find<const char*(int)>("ncclGetErrorString");
  int (*get_version)(int*) = find<int(int*)>("ncclGetVersion");
  int (*get_unique_id)(UniqueId*) = find<int(UniqueId*)>("ncclGetUniqueId");
  int (*join)(void**, int, UniqueId,
              int) = find<int(void**, int, UniqueId, int)>("ncclCommInitRank");
  int (*leave)(void*) = find<int(void*)>("ncclCommDestroy");
  int (*group_start)() = find<int()>("ncclGroupStart");
  int (*group_end)() = find<int()>("ncclGroupEnd");
  Transfer* send = find<Transfer>("ncclSend");
  Transfer* receive = find<Transfer>("ncclRecv");
};

class Nccl::SendReceive final : public Exchange {
 public:
  SendReceive(const Library& nccl, const Relay& relay, std::size_t size)
      : nccl_(nccl), relay_(relay), size_(size) {}

  void enqueue(int turn) override {
    nccl_.check(nccl_.group_start());
    transfer(nccl_.send, Relay::kOutbox);
    transfer(nccl_.receive, Relay::inbox(1 - turn));
    nccl_.check(nccl_.group_end());
  }

 private:
  void transfer(Library::Transfer* call, std::size_t offset) const {
    nccl_.check(call(relay_.at(offset), size_, Library::kUint8, relay_.peer(), nccl_.communicator,
                     relay_.stream()));
  }

  const Library& nccl_;
  const Relay& relay_;
  std::size_t size_;
};

Nccl::Nccl(int rank) {
  void* handle = dlopen("libnccl.so.2", RTLD_NOW);
  int present = handle != nullptr ? 1 : 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text for each thread.
  const std::string why = handle != nullptr ? "the other rank cannot load it" : dlerror();
  MPI_Allreduce(MPI_IN_PLACE, &present, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (present == 0 || handle == nullptr) {
    why_absent_ = why;
    return;
  }
  library_ = std::make_unique<Library>(Library{.handle = handle});
  Library::UniqueId id{};
  if (rank == 0) library_->check(library_->get_unique_id(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  library_->check(library_->join(&library_->communicator, 2, id, rank));
}

Nccl::~Nccl() {
  // After a failure the peer may never come to its own call.
  if (library_ && std::uncaught_exceptions() == 0) library_->leave(library_->communicator);
}

std::string Nccl::version() const {
  int code = 0;
  library_->check(library_->get_version(&code));
  return std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100);
}

std::unique_ptr<Exchange> Nccl::exchange(const Relay& relay, std::size_t size) const {
  return std::make_unique<SendReceive>(*library_, relay, size);
}
