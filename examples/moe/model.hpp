// A small mixture-of-experts layer. Every token goes to its two best experts, and their answers
// are added to it. The arithmetic has a fixed order, so the GPU and the CPU agree to the bit.
#pragma once

#include <cmath>
#include <vector>

#include "common/processor.hpp"
#include "warpverbs/detail/annotations.hpp"

inline constexpr int kWidth = 64;  ///< Numbers in a token.

struct Shape {
  int tokens;         ///< On each rank.
  int local_experts;  ///< On each rank. Expert `e` is on rank `e / local_experts`.
  int experts;
  int capacity;  ///< The most tokens that an expert takes from one rank. Later ones skip it.
  int layers;
};

/// The same on every rank.
struct Weights {
  std::vector<float> gate;      ///< For each expert, `kWidth` weights and a bias.
  std::vector<float> matrices;  ///< For each expert, `kWidth` by `kWidth`.
};

/// One of a token's two experts.
struct Choice {
  int expert;
  float weight;
};

WV_HOST_DEVICE inline float dot(const float* left, const float* right) {
  float sum = 0;
  for (int i = 0; i < kWidth; ++i) sum = fmaf(left[i], right[i], sum);
  return sum;
}

WV_HOST_DEVICE inline void choose(const float* gate, int experts, const float* token,
                                  Choice* best) {
  Choice first{0, -INFINITY};
  Choice second = first;
  for (int expert = 0; expert < experts; ++expert, gate += kWidth + 1) {
    const Choice next{expert, dot(gate, token) + gate[kWidth]};
    if (next.weight > first.weight) {
      second = first;
      first = next;
    } else if (next.weight > second.weight) {
      second = next;
    }
  }
  const float share = 1 / (2 + (first.weight - second.weight));
  best[0] = {first.expert, 1 - share};
  best[1] = {second.expert, share};
}

/// Number `row` of an expert's answer to a token.
WV_HOST_DEVICE inline float answer(const float* matrix, int row, const float* token) {
  const float sum = dot(matrix + row * kWidth, token);
  return sum / (1 + fabsf(sum));
}

struct Result {
  std::vector<float> tokens;
  double seconds = 0;
};

/// Collective. Takes this rank's tokens through all the layers in one kernel.
Result run_layers(wv::World& world, Processor& processor, const Shape& shape,
                  const Weights& weights, const std::vector<float>& tokens);
