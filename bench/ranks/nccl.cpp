#include "nccl.hpp"

#include <dlfcn.h>
#include <mpi.h>

#include <stdexcept>

/// The little of nccl.h that is needed.
struct Nccl::Library {
  struct UniqueId {
    char bytes[128];
  };
  static constexpr int kUint8 = 1;
  static constexpr int kUint32 = 3;
  static constexpr int kSum = 0;
  using Transfer = int(const void*, std::size_t, int, int, void*, cudaStream_t);
  using Reduction = int(const void*, void*, std::size_t, int, int, void*, cudaStream_t);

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
  Reduction* all_reduce = find<Reduction>("ncclAllReduce");
};

Nccl::Nccl(int rank) : peer_(1 - rank) {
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

void Nccl::send(const void* from, std::size_t bytes, cudaStream_t stream) const {
  library_->check(
      library_->send(from, bytes, Library::kUint8, peer_, library_->communicator, stream));
}

void Nccl::receive(void* to, std::size_t bytes, cudaStream_t stream) const {
  library_->check(
      library_->receive(to, bytes, Library::kUint8, peer_, library_->communicator, stream));
}

void Nccl::exchange(void* to, const void* from, std::size_t bytes, cudaStream_t stream) const {
  library_->check(library_->group_start());
  send(from, bytes, stream);
  receive(to, bytes, stream);
  library_->check(library_->group_end());
}

void Nccl::sum(void* to, const void* from, std::size_t bytes, cudaStream_t stream) const {
  library_->check(library_->all_reduce(from, to, bytes / 4, Library::kUint32, Library::kSum,
                                       library_->communicator, stream));
}
