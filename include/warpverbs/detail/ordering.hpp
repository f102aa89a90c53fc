// Memory ordering between kernels and the NIC's threads, explained once.
//
// Two kinds of word are shared. Words in *pinned* memory have one writer, the CPU or the GPU, and
// only those of counters are read-modify-written. Words in *GPU* memory belong to GPU code alone.
//
// Data is handed over in one way: write it, synchronise the group, `release_to_*`, `publish` a
// word; the reader `acquire`s that word and synchronises its own group. One fence thus covers the
// writes of a whole group, and any number of published words.
//
// The same code runs on CPU threads, for the NIC's side and for tests without a GPU. There a group
// is one thread, and the release rides on the store, which ThreadSanitizer understands.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>

#include "warpverbs/detail/annotations.hpp"

namespace wv::detail {

using Word = std::uint64_t;

struct alignas(16) WordPair {
  Word low;
  Word high;
};

#ifdef __CUDA_ARCH__
#define WV_ON_GPU_ELSE(on_gpu, on_cpu) (on_gpu)
#else
#define WV_ON_GPU_ELSE(on_gpu, on_cpu) (on_cpu)
#endif

// NOLINTBEGIN(readability-non-const-parameter): the atomic built-ins write through these pointers.

#ifdef __CUDA_ARCH__
/// Naming the address space matters: a generic atomic makes the warp wait for it, needed or not.
__device__ inline std::size_t global(const Word* word) { return __cvta_generic_to_global(word); }

#define WV_GPU_ATOMIC(scope, operation, word, operand)                     \
  Word old;                                                                \
  asm volatile("atom.relaxed." scope ".global." operation " %0, [%1], %2;" \
               : "=l"(old)                                                 \
               : "l"(global(word)), "l"(operand)                           \
               : "memory")
#endif

/// The current value, ordering nothing.
WV_HOST_DEVICE inline Word peek(const Word* word) {
#ifdef __CUDA_ARCH__
  Word value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(global(word)) : "memory");
  return value;
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

/// Two neighbours in one trip. Each word is whole; the pair need not be.
WV_HOST_DEVICE inline WordPair peek_pair(const Word* words) {
#ifdef __CUDA_ARCH__
  WordPair pair;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(pair.low), "=l"(pair.high)
               : "l"(global(words))
               : "memory");
  return pair;
#else
  return {peek(words), peek(words + 1)};
#endif
}

WV_HOST_DEVICE inline Word acquire(const Word* word) {
#ifdef __CUDA_ARCH__
  Word value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(global(word)) : "memory");
  return value;
#else
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
}

/// `peek_pair` that acquires the low word.
WV_HOST_DEVICE inline WordPair acquire_pair(const Word* words) {
#ifdef __CUDA_ARCH__
  WordPair pair;
  asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(pair.low), "=l"(pair.high)
               : "l"(global(words))
               : "memory");
  return pair;
#else
  return {acquire(words), peek(words + 1)};
#endif
}

/// Reads a counter that allows a slot to be overwritten. Only stores depend on it, and a GPU never
/// stores ahead of a branch, so this spares the caller's L1 cache the flush of an acquire.
WV_HOST_DEVICE inline Word peek_credit(const Word* word) {
  return WV_ON_GPU_ELSE(peek(word), acquire(word));
}

WV_HOST_DEVICE inline void release_to_gpu() {
#ifdef __CUDA_ARCH__
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
}

WV_HOST_DEVICE inline void release_to_host() {
#ifdef __CUDA_ARCH__
  asm volatile("fence.acq_rel.sys;" ::: "memory");
#endif
}

/// `release_to_host`, which also turns a `peek` of `word` that gave `value` into an acquire.
/// Returns that value, or a later one.
WV_HOST_DEVICE inline Word settle([[maybe_unused]] const Word* word, [[maybe_unused]] Word value) {
  release_to_host();
  return WV_ON_GPU_ELSE(value, acquire(word));
}

/// Stores a whole word. It hands over what came before the last `release_to_*`.
WV_HOST_DEVICE inline void publish(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(global(word)), "l"(value) : "memory");
#else
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

WV_HOST_DEVICE inline void publish_pair(Word* words, WordPair pair) {
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(global(words)), "l"(pair.low),
               "l"(pair.high)
               : "memory");
#else
  publish(words + 1, pair.high);
  publish(words, pair.low);
#endif
}

// Read-modify-writes return the old value, and hand over like `publish`.

WV_HOST_DEVICE inline Word add_to(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  WV_GPU_ATOMIC("gpu", "add.u64", word, value);
  return old;
#else
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
#endif
}

/// For a word of the application's, to which a peer's GPU may be adding too.
WV_HOST_DEVICE inline Word add_to_shared(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  WV_GPU_ATOMIC("sys", "add.u64", word, value);
  return old;
#else
  return add_to(word, value);
#endif
}

WV_HOST_DEVICE inline Word set_bits(Word* word, Word bits) {
#ifdef __CUDA_ARCH__
  WV_GPU_ATOMIC("gpu", "or.b64", word, bits);
  return old;
#else
  return __atomic_fetch_or(word, bits, __ATOMIC_ACQ_REL);
#endif
}

WV_HOST_DEVICE inline Word clear_bits(Word* word, Word bits) {
#ifdef __CUDA_ARCH__
  WV_GPU_ATOMIC("gpu", "and.b64", word, ~bits);
  return old;
#else
  return __atomic_fetch_and(word, ~bits, __ATOMIC_ACQ_REL);
#endif
}

/// Like `add_to_shared`, it is atomic towards other GPUs.
WV_HOST_DEVICE inline Word swap_if(Word* word, Word expected, Word desired) {
#ifdef __CUDA_ARCH__
  return atomicCAS_system(reinterpret_cast<unsigned long long*>(word), expected, desired);
#else
  __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return expected;
#endif
}

WV_HOST_DEVICE inline Word raise_to(Word* word, Word value) {
#ifdef __CUDA_ARCH__
  WV_GPU_ATOMIC("gpu", "max.u64", word, value);
  return old;
#else
  Word old = peek(word);
  for (Word expected = ~old; old < value && old != expected;) {
    expected = old;
    old = swap_if(word, expected, value);
  }
  return old;
#endif
}

#undef WV_GPU_ATOMIC
// NOLINTEND(readability-non-const-parameter)

WV_HOST_DEVICE inline std::uint64_t nanoseconds_now() {
#ifdef __CUDA_ARCH__
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#else
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(now.count());
#endif
}

/// A polling loop costs a GPU little, but on a CPU it may hold the core that it is waiting for.
WV_HOST_DEVICE inline void pause_on_cpu() { WV_ON_GPU_ELSE(void(), std::this_thread::yield()); }

/// Steps aside for other threads, which on a GPU includes those of the same warp.
WV_HOST_DEVICE inline void pause_for([[maybe_unused]] std::uint32_t nanoseconds) {
  WV_ON_GPU_ELSE(__nanosleep(nanoseconds), std::this_thread::yield());
}

}  // namespace wv::detail
