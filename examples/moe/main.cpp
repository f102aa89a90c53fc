// Takes tokens through layers of experts that are spread over the ranks, and checks the result
// against a serial one. It needs no MPI library: start it with mpirun, srun or torchrun, or alone.
#include <algorithm>
#include <cstdio>
#include <random>
#include <stdexcept>

#include "common/flags.hpp"
#include "model.hpp"

namespace {

constexpr const char* kUsage = R"(usage: mpirun -n RANKS moe [OPTION...]
  --tokens N    on each rank (default: 128)
  --experts N   on each rank (default: 4)
  --capacity N  tokens that an expert takes from one rank (default: half the tokens)
  --layers N    (default: 20)
)";

std::vector<float> random_numbers(std::size_t count, float limit, unsigned seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> any(-limit, limit);
  std::vector<float> numbers(count);
  for (float& number : numbers) number = any(generator);
  return numbers;
}

/// The gate favours the first expert, which overflows, and shuns the last, which stays empty.
Weights make_weights(std::size_t experts) {
  Weights weights{random_numbers(experts * (kWidth + 1), 0.2F, 1),
                  random_numbers(experts * kWidth * kWidth, 0.2F, 2)};
  weights.gate[kWidth] = 3;
  weights.gate.back() = -1e9F;
  return weights;
}

struct Loads {
  int empty = 0;
  int overfull = 0;
};

/// One rank's tokens, with every expert at hand.
Loads run_serially(const Shape& shape, const Weights& weights, std::vector<float>& tokens) {
  Loads loads;
  for (int layer = 0; layer < shape.layers; ++layer) {
    std::vector<int> asked(shape.experts);
    for (float* token = tokens.data(); token != tokens.data() + tokens.size(); token += kWidth) {
      const std::vector<float> before(token, token + kWidth);
      Choice choices[2];
      choose(weights.gate.data(), shape.experts, token, choices);
      for (const auto [expert, weight] : choices) {
        if (asked[expert]++ >= shape.capacity) continue;
        const float* matrix = &weights.matrices[std::size_t{kWidth} * kWidth * expert];
        for (int i = 0; i < kWidth; ++i) {
          token[i] = fmaf(weight, answer(matrix, i, before.data()), token[i]);
        }
      }
    }
    loads.empty += std::ranges::count(asked, 0);
    loads.overfull += std::ranges::count_if(asked, [&](int n) { return n > shape.capacity; });
  }
  return loads;
}

void run(Flags& flags) {
  Shape shape{};
  shape.tokens = flags.number("--tokens", 128, 1, 65'536);
  shape.local_experts = flags.number("--experts", 4, 2, 64);
  shape.capacity = flags.number("--capacity", (shape.tokens + 1) / 2, 1, shape.tokens);
  shape.layers = flags.number("--layers", 20, 1, 100'000);
  flags.finish();

  wv::World world = wv::World::from_environment();
  Processor processor(world);
  shape.experts = shape.local_experts * world.size();
  if (std::int64_t{shape.experts} * shape.capacity > 1 << 24) {
    throw std::invalid_argument("all the experts together take at most 2^24 tokens from a rank");
  }
  const Weights weights = make_weights(shape.experts);
  std::vector<float> tokens = random_numbers(shape.tokens * kWidth, 1, 3 + world.rank());

  const Result result = run_layers(world, processor, shape, weights, tokens);
  const Loads own = run_serially(shape, weights, tokens);
  if (result.tokens != tokens) throw std::runtime_error("the tokens differ from the serial result");

  Loads all;
  for (const Loads loads : world.all_gather(own)) {
    all.empty += loads.empty;
    all.overfull += loads.overfull;
  }
  if (world.rank() != 0) return;
  std::printf(
      "%d ranks, %d experts, %d tokens on each rank: %.1f us for each of %d layers.\n"
      "Of %lld dispatches, %d were empty and %d overfull. The result equals the serial one.\n",
      world.size(), shape.experts, shape.tokens, 1e6 * result.seconds / shape.layers, shape.layers,
      1LL * shape.layers * shape.experts * world.size(), all.empty, all.overfull);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Flags flags(argc, argv);
    if (flags.has("--help")) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
    run(flags);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "moe: %s\n", error.what());
    return 1;
  }
}
