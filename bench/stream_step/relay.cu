#include <algorithm>
#include <numeric>
#include <vector>

#include "relay.hpp"

namespace {

using Word = std::uint64_t;

template <bool kEarly>
__global__ void add_one_to_each(Word* to, const Word* from) {
#if __CUDA_ARCH__ >= 900
  if (kEarly) {
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
  }
#endif
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  to[index] = from[index] + 1;
}

Word first_word(int rank) { return static_cast<Word>(rank + 1) << 40; }

}  // namespace

void Relay::reset(std::size_t size) const {
  std::vector<Word> words(kBytes / sizeof(Word));
  std::iota(words.begin(), words.begin() + size / sizeof(Word), first_word(rank_));
  check(cudaMemcpyAsync(at(0), words.data(), kBytes, cudaMemcpyHostToDevice, stream()));
  check(cudaStreamSynchronize(stream()));
}

bool Relay::can_launch_early() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, add_one_to_each<true>));
  return attributes.ptxVersion >= 90;
}

void Relay::add_one(int turn, std::size_t size, bool early) const {
  const unsigned words = size / sizeof(Word);
  const unsigned threads = std::min(words, 256U);
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{words / threads, threads, 0, stream(), &overlap, early ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, early ? add_one_to_each<true> : add_one_to_each<false>,
                           reinterpret_cast<Word*>(at(kOutbox)),
                           reinterpret_cast<const Word*>(at(inbox(turn)))));
}

std::string Relay::fault(std::size_t size, std::uint64_t steps) const {
  std::vector<Word> words(size / sizeof(Word));
  check(cudaMemcpyAsync(words.data(), at(inbox(0)), size, cudaMemcpyDeviceToHost, stream()));
  check(cudaStreamSynchronize(stream()));
  for (std::size_t i = 0; i < words.size(); ++i) {
    const auto counted = static_cast<std::int64_t>(words[i] - first_word(rank_) - i);
    if (counted == static_cast<std::int64_t>(steps)) continue;
    return "word " + std::to_string(i) + " counts " + std::to_string(counted) + " steps of " +
           std::to_string(steps);
  }
  return "";
}
