#include "gpu/kernels.hpp"

#include <cooperative_groups.h>

#include <algorithm>

#include "support/interpreter.hpp"
#include "support/reduce_loop.hpp"

namespace wv::test {
namespace {

namespace cg = cooperative_groups;

constexpr unsigned kThreads = 256;

/// The threads in a scope; zero for the whole block.
template <unsigned kSize>
__device__ auto scope_of(const cg::thread_block& block) {
  if constexpr (kSize == 0) {
    return block;
  } else if constexpr (kSize == 1) {
    return Thread{};
  } else {
    return cg::tiled_partition<kSize>(block);
  }
}

template <unsigned kSize>
__global__ void __launch_bounds__(kThreads) interpret(Program* programs, unsigned count) {
  const cg::thread_block block = cg::this_thread_block();
  const auto scope = scope_of<kSize>(block);
  const unsigned threads = block.size();
  const unsigned index = (blockIdx.x * threads + block.thread_rank()) / (kSize ? kSize : threads);
  if (index >= count) return;
  const DeviceQueue queue = programs[index].queue;
  Interpreter<decltype(scope), DeviceQueue>(scope, queue, programs[index]).run();
}

template <unsigned kSize>
__global__ void __launch_bounds__(kThreads) reduce(const ReduceLoop loop) {
  loop.run(scope_of<kSize>(cg::this_thread_block()));
}

__device__ std::size_t thread_index() { return std::size_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ std::size_t thread_count() { return std::size_t{gridDim.x} * kThreads; }

__global__ void __launch_bounds__(kThreads) fill(std::byte* to, std::size_t size, Word seed) {
  for (std::size_t i = thread_index(); i < size; i += thread_count()) to[i] = pattern_byte(seed, i);
}

__global__ void __launch_bounds__(kThreads)
    compare(const std::byte* bytes, std::size_t size, Word seed, std::size_t from, Word* first) {
  for (std::size_t i = thread_index(); i < size; i += thread_count()) {
    if (bytes[i] == pattern_byte(seed, from + i)) continue;
    atomicMin(reinterpret_cast<unsigned long long*>(first), i);
    return;
  }
}

__global__ void __launch_bounds__(kThreads) add_one(Word* to, const Word* from, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) to[i] = from[i] + 1;
}

__global__ void __launch_bounds__(1) unloaded(Word* word) { *word = 1; }

__global__ void __launch_bounds__(kThreads) occupy(Word nanoseconds, Word* arrived, Word* full) {
  if (threadIdx.x == 0) {
    const Word start = detail::nanoseconds_now();
    if (detail::add_to(arrived, 1) + 1 == gridDim.x) detail::publish(full, 1);
    while (detail::nanoseconds_now() - start < nanoseconds) detail::pause_for(10'000);
  }
  __syncthreads();  // A warp that left would make room.
}

unsigned blocks_for(std::size_t size) {
  return static_cast<unsigned>(std::min<std::size_t>(size / (16 * kThreads) + 1, 4096));
}

template <class... Kernels>
void preload(Kernels*... kernels) {
  cudaFuncAttributes attributes;
  (cudaFuncGetAttributes(&attributes, kernels), ...);
}

template <unsigned kSize>
void launch_scopes(cudaStream_t stream, const Shape& shape, std::span<Program> programs) {
  const unsigned per_block = kSize == 0 ? 1 : shape.width * shape.height / std::max(kSize, 1U);
  const auto count = static_cast<unsigned>(programs.size());
  interpret<kSize>
      <<<(count + per_block - 1) / per_block, dim3(shape.width, shape.height), 0, stream>>>(
          programs.data(), count);
}

}  // namespace

void preload_kernels() {
  preload(interpret<0>, interpret<1>, interpret<8>, interpret<32>, fill, compare, add_one, occupy);
  preload(reduce<0>, reduce<1>);
}

void launch_programs(cudaStream_t stream, const Shape& shape, std::span<Program> programs) {
  if (shape.poster == Poster::thread) launch_scopes<1>(stream, shape, programs);
  if (shape.poster == Poster::tile_of_8) launch_scopes<8>(stream, shape, programs);
  if (shape.poster == Poster::warp) launch_scopes<32>(stream, shape, programs);
  if (shape.poster == Poster::block) launch_scopes<0>(stream, shape, programs);
}

void launch_reduce_loop(cudaStream_t stream, const Shape& shape, const ReduceLoop& loop) {
  if (shape.poster == Poster::thread) reduce<1><<<1, 1, 0, stream>>>(loop);
  if (shape.poster == Poster::block) reduce<0><<<1, shape.width, 0, stream>>>(loop);
}

void launch_fill(cudaStream_t stream, std::byte* to, std::size_t size, std::uint64_t seed) {
  fill<<<blocks_for(size), kThreads, 0, stream>>>(to, size, seed);
}

void launch_compare(cudaStream_t stream, const std::byte* bytes, std::size_t size,
                    std::uint64_t seed, std::size_t from, std::uint64_t* first) {
  compare<<<blocks_for(size), kThreads, 0, stream>>>(bytes, size, seed, from, first);
}

void launch_add_one(cudaStream_t stream, std::uint64_t* to, const std::uint64_t* from,
                    std::size_t count) {
  add_one<<<blocks_for(8 * count), kThreads, 0, stream>>>(to, from, count);
}

void launch_unloaded(cudaStream_t stream, std::uint64_t* word) {
  unloaded<<<1, 1, 0, stream>>>(word);
}

void launch_saturation(cudaStream_t stream, std::uint64_t nanoseconds, std::uint64_t* arrived,
                       std::uint64_t* full) {
  int device = 0;
  int processors = 0;
  int blocks_each = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, occupy, kThreads, 0);
  occupy<<<processors * blocks_each, kThreads, 0, stream>>>(nanoseconds, arrived, full);
}

}  // namespace wv::test
