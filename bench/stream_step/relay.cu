#include <algorithm>
#include <numeric>
#include <vector>

#include "relay.hpp"

namespace {

using Word = std::uint64_t;

__global__ void add_one_to_each(Word* to, const Word* from) {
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

void Relay::add_one(int turn, std::size_t size) const {
  const unsigned words = size / sizeof(Word);
  const unsigned threads = std::min(words, 256U);
  add_one_to_each<<<words / threads, threads, 0, stream()>>>(
      reinterpret_cast<Word*>(at(kOutbox)), reinterpret_cast<const Word*>(at(inbox(turn))));
  check(cudaGetLastError());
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
