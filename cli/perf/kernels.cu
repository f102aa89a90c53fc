// The kernels of `warpverbs perf`. Each queue has a block of its own.
#include <cooperative_groups.h>

#include <array>
#include <type_traits>

#include "perf/kernels.hpp"
#include "perf/workloads.hpp"

namespace wv::cli {
namespace {

namespace cg = cooperative_groups;

constexpr unsigned kMostThreads = kMostWarps * kWarpSize;

template <Scope kScope>
__device__ __forceinline__ auto group() {
  if constexpr (kScope == Scope::thread) {
    return Thread{};
  } else if constexpr (kScope == Scope::warp) {
    return cg::tiled_partition<kWarpSize>(cg::this_thread_block());
  } else {
    return cg::this_thread_block();
  }
}

template <Scope kScope>
__device__ __forceinline__ unsigned threads_in() {
  if (kScope == Scope::block) return blockDim.x;
  return kScope == Scope::warp ? kWarpSize : 1;
}

template <Scope kScope>
struct KernelPort {
  const DeviceQueue& queue;

  __device__ __forceinline__ Ticket post(const Operation& operation) const {
    return queue.post(group<kScope>(), operation);
  }
  __device__ __forceinline__ ReceiveTicket receive(Span to) const {
    return queue.receive(group<kScope>(), to);
  }
  template <class... Arguments>
  __device__ __forceinline__ auto wait(Arguments... arguments) const {
    return queue.wait(group<kScope>(), arguments...);
  }

  // These two are not timed, and one copy of each keeps the compile time down.
  __device__ Status flag(RemoteSignal signal) const { return flag(queue, signal); }
  __device__ Status await(Signal signal, Timeout timeout) const {
    return await(queue, signal, timeout);
  }
  __device__ __noinline__ static Status flag(const DeviceQueue& queue, RemoteSignal signal) {
    return queue.wait(group<kScope>(), queue.signal(group<kScope>(), then_set(signal, 1)));
  }
  __device__ __noinline__ static Status await(const DeviceQueue& queue, Signal signal,
                                              Timeout timeout) {
    return queue.wait(group<kScope>(), signal, 1, timeout);
  }

  __device__ static bool leads() { return threadIdx.x == 0; }
  __device__ static std::uint64_t ticks() { return clock64(); }
  __device__ static std::uint64_t nanoseconds() {
    std::uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
  }
};

using BlockPort = KernelPort<Scope::block>;

/// Every acquire in a wait drops cached global memory, so the job is read from shared memory.
__device__ __forceinline__ const KernelJob& load(const KernelJob* jobs) {
  static_assert(std::is_trivially_copyable_v<KernelJob>);
  __shared__ alignas(KernelJob) unsigned char copy[sizeof(KernelJob)];
  if (threadIdx.x == 0) memcpy(copy, jobs + blockIdx.x, sizeof(KernelJob));
  __syncthreads();
  return *reinterpret_cast<const KernelJob*>(copy);
}

/// Ends the test unless it has failed. The outcome is in pinned memory, and was left alone so far.
template <class Port>
__device__ __forceinline__ void finish(const Port& port, const KernelJob& given, Status status,
                                       Outcome outcome) {
  outcome.status = status == Status::ok ? part(port, given.job) : status;
  if (Port::leads()) *given.outcome = outcome;
}

/// The block is exactly one scope.
template <Scope kScope>
__global__ void __launch_bounds__(kScope == Scope::block ? kMostThreads : kWarpSize, 1)
    time_rounds(const KernelJob* jobs) {
  if (jobs == nullptr) return;
  const KernelJob& given = load(jobs);
  const KernelPort<kScope> port{given.queue};
  Outcome outcome;
  Status status = meet(port, given.job);
  if (status == Status::ok) status = measure_latency(port, given.job, given.samples, outcome);
  finish(port, given, status, outcome);
}

/// Fills a run with operations `first` onward, sharing its slots among the threads of the scope.
template <Scope kScope>
__device__ __forceinline__ void fill(const Batch& batch, const Job& job, std::uint32_t first,
                                     std::uint32_t count) {
  const unsigned threads = threads_in<kScope>();
  const unsigned rank = threadIdx.x % threads;
  if (kScope == Scope::thread || job.spec.fills_by_thread()) {
    for (unsigned slot = rank; slot < count; slot += threads) {
      batch.set(Thread{}, slot, job.streamed(first + slot));
    }
  } else {
    for (unsigned slot = rank / kWarpSize; slot < count; slot += threads / kWarpSize) {
      batch.set(group<Scope::warp>(), slot, job.streamed(first + slot));
    }
  }
}

/// Posts runs `poster`, `poster + posters` and so on.
template <Scope kScope>
__device__ __forceinline__ Status post_in_runs(const DeviceQueue& queue, const Job& job,
                                               unsigned poster, unsigned posters) {
  const std::uint32_t total = job.spec.operations();
  const std::uint32_t run = job.spec.run;
  Status status = Status::ok;
  for (std::uint32_t first = poster * run; first < total && status == Status::ok;
       first += posters * run) {
    const std::uint32_t count = min(run, total - first);
    const Batch batch = queue.reserve(group<kScope>(), count);
    fill<kScope>(batch, job, first, count);
    status = batch.commit(group<kScope>()).status;
  }
  return status;
}

/// Every scope of the block posts its share. Returns a failure of any of them to all.
template <Scope kScope>
__device__ __forceinline__ Status post_all(const DeviceQueue& queue, const Job& job) {
  __shared__ int failure;
  if (threadIdx.x == 0) failure = static_cast<int>(Status::ok);
  __syncthreads();
  const unsigned threads = threads_in<kScope>();
  const unsigned poster = threadIdx.x / threads;
  const unsigned posters = blockDim.x / threads;
  const Status status = job.spec.posting == Posting::reserved
                            ? post_in_runs<kScope>(queue, job, poster, posters)
                            : post_singly(KernelPort<kScope>{queue}, job, poster, posters);
  if (status != Status::ok) atomicExch(&failure, static_cast<int>(status));
  __syncthreads();
  return static_cast<Status>(failure);
}

template <Scope kScope>
__global__ void __launch_bounds__(kMostThreads) stream(const KernelJob* jobs) {
  if (jobs == nullptr) return;
  const KernelJob& given = load(jobs);
  const BlockPort port{given.queue};
  Outcome outcome;
  Status status = meet(port, given.job);
  outcome.start_ns = BlockPort::nanoseconds();
  if (status == Status::ok) status = post_all<kScope>(given.queue, given.job);
  if (status == Status::ok)
    status = given.queue.wait_all(group<Scope::block>(), drain_timeout(given.job));
  outcome.stop_ns = BlockPort::nanoseconds();
  finish(port, given, status, outcome);
}

/// The wait is the work: it moves the data of whoever posts.
__device__ __forceinline__ Status lend_warps(const KernelJob& given) {
  return BlockPort{given.queue}.await(given.job.own.release, whole_test());
}

/// Runs beside CPU threads that post from or into GPU memory.
__global__ void __launch_bounds__(kMostThreads) assist(const KernelJob* jobs) {
  if (jobs == nullptr) return;
  const KernelJob& given = load(jobs);
  const Status status = lend_warps(given);
  if (threadIdx.x == 0) given.outcome->status = status;
}

/// The passive end. For `send-bw` one warp posts the receives while a second block moves the data.
__global__ void __launch_bounds__(kMostThreads) answer(const KernelJob* jobs) {
  if (jobs == nullptr) return;
  const KernelJob& given = load(jobs);
  if (blockIdx.y == 1) {
    lend_warps(given);  // The first block waits on the same queue, and reports any failure.
    return;
  }
  const BlockPort port{given.queue};
  __shared__ Status received;
  Status status = meet(port, given.job);
  if (status == Status::ok && given.job.spec.test == Test::send_bw) {
    if (threadIdx.x < kWarpSize) {
      status = receive_stream(KernelPort<Scope::warp>{given.queue}, given.job);
      if (threadIdx.x == 0) received = status;
    }
    __syncthreads();
    status = received;
  }
  finish(port, given, status, Outcome());
}

using Kernel = void (*)(const KernelJob*);

Launch launch_of(Kernel kernel, dim3 grid, unsigned threads) {
  return {reinterpret_cast<const void*>(kernel), grid, dim3(threads)};
}

}  // namespace

Launch launch_for(const Job& job) {
  const Case& spec = job.spec;
  const unsigned warp_threads = spec.warps * kWarpSize;
  const unsigned waiting_threads = spec.is_bandwidth() ? kMostThreads : warp_threads;
  if (spec.from == From::cpu) return launch_of(assist, spec.queues, waiting_threads);
  if (job.is_passive()) {
    const dim3 grid(spec.queues, spec.test == Test::send_bw ? 2 : 1);
    return launch_of(answer, grid, waiting_threads);
  }

  constexpr std::array<Kernel, 3> kStreams{stream<Scope::thread>, stream<Scope::warp>,
                                           stream<Scope::block>};
  constexpr std::array<Kernel, 3> kTimers{time_rounds<Scope::thread>, time_rounds<Scope::warp>,
                                          time_rounds<Scope::block>};
  const Kernel kernel = (spec.is_bandwidth() ? kStreams : kTimers)[static_cast<int>(spec.scope)];
  const bool one_scope = !spec.is_bandwidth() || spec.test == Test::send_bw;
  return launch_of(kernel, spec.queues,
                   one_scope && spec.scope == Scope::thread ? 1 : warp_threads);
}

}  // namespace wv::cli
