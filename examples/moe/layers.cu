// Dispatch and combine from one kernel. Only the GPU knows how many tokens go to each expert: it
// writes just those, and their count travels in the signal that follows them.
#include <cstdint>
#include <stdexcept>

#include "common/cooperative.hpp"
#include "model.hpp"

namespace {

/// A *route* joins one rank's tokens to one expert. Each rank is the source of `experts` routes,
/// numbered by expert, and the target of as many, numbered by source and then by local expert.
/// Its window has four boxes and two signals for each number.
enum class Box : std::uint8_t { sent, received, answered, returned };
enum class Flag : std::uint8_t { received, returned };

struct Layers {
  static constexpr std::size_t kTokenBytes = kWidth * sizeof(float);

  WV_HOST_DEVICE std::size_t box(Box which, int route) const {
    return (4 * route + static_cast<int>(which)) * kTokenBytes * shape.capacity;
  }
  WV_HOST_DEVICE std::size_t flag(Flag which, int route) const {
    return box(Box::sent, shape.experts) + (2 * route + static_cast<int>(which)) * std::size_t{8};
  }
  WV_HOST_DEVICE float* tokens_in(Box which, int route) const {
    return window.subspan(box(which, route)).data<float>();
  }
  /// What the rank at the other end calls a route.
  WV_HOST_DEVICE int far_end(int route) const {
    return rank * shape.local_experts + route % shape.local_experts;
  }

  /// Sends an expert the tokens that chose it, up to its capacity, and even if there are none.
  FOR_GPU_OR_CPU
  template <class Block, class Queue>
  WV_HOST_DEVICE void dispatch(const Block& block, const Queue& queue, int expert,
                               std::uint64_t layer) const {
    int* chosen = members + expert * shape.capacity;
    if (block.thread_rank() == 0) {
      int count = 0;
      for (int i = 0; i < 2 * shape.tokens; ++i) {
        if (choices[i].expert != expert) continue;
        places[i] = count < shape.capacity ? count : -1;
        if (count < shape.capacity) chosen[count++] = i / 2;
      }
      counts[expert] = count;
    }
    block.sync();
    const int count = counts[expert];
    for (int i = block.thread_rank(); i < count * kWidth; i += block.num_threads()) {
      tokens_in(Box::sent, expert)[i] = tokens[chosen[i / kWidth] * kWidth + i % kWidth];
    }
    block.sync();
    const wv::RemoteSpan peer = peers[expert / shape.local_experts];
    const wv::RemoteSignal arrived(peer.subspan(flag(Flag::received, far_end(expert))));
    queue.write(block, peer.subspan(box(Box::received, far_end(expert))),
                window.subspan(box(Box::sent, expert), count * kTokenBytes),
                wv::then_set(arrived, layer << 32 | count));
  }

  /// Applies a local expert to one rank's tokens, and sends the answers back.
  FOR_GPU_OR_CPU
  template <class Block, class Queue>
  WV_HOST_DEVICE wv::Status serve(const Block& block, const Queue& queue, int route,
                                  std::uint64_t layer) const {
    const wv::Signal arrived(window.subspan(flag(Flag::received, route)));
    const wv::Status waited = queue.wait(block, arrived, layer << 32);
    if (waited != wv::Status::ok) return waited;
    const int count = static_cast<int>(*arrived.word.data<volatile std::uint64_t>() & 0xffffffff);
    const float* matrix = matrices + route % shape.local_experts * kWidth * kWidth;
    for (int i = block.thread_rank(); i < count * kWidth; i += block.num_threads()) {
      const float* token = tokens_in(Box::received, route) + i / kWidth * kWidth;
      tokens_in(Box::answered, route)[i] = answer(matrix, i % kWidth, token);
    }
    block.sync();
    const wv::RemoteSpan peer = peers[route / shape.local_experts];
    const wv::RemoteSignal returned(peer.subspan(flag(Flag::returned, far_end(route))));
    const wv::Ticket ticket =
        queue.write(block, peer.subspan(box(Box::returned, far_end(route))),
                    window.subspan(box(Box::answered, route), count * kTokenBytes),
                    wv::then_set(returned, layer));
    return ticket.status;
  }

  /// Waits for an expert's answers, and until the next layer may refill the boxes that were sent.
  FOR_GPU_OR_CPU
  template <class Block, class Queue>
  WV_HOST_DEVICE wv::Status collect(const Block& block, const Queue& queue, int expert,
                                    std::uint64_t layer) const {
    const wv::Signal returned(window.subspan(flag(Flag::returned, expert)));
    const wv::Status waited = queue.wait(block, returned, layer);
    return waited == wv::Status::ok ? queue.wait_all(block) : waited;
  }

  WV_HOST_DEVICE void combine(int index) const {
    const int token = index / kWidth;
    for (int i = 2 * token; i < 2 * token + 2; ++i) {
      if (places[i] < 0) continue;
      const float* answers = tokens_in(Box::returned, choices[i].expert) + places[i] * kWidth;
      tokens[index] = fmaf(choices[i].weight, answers[index % kWidth], tokens[index]);
    }
  }

  /// The kernel. A block makes all its sends before its first wait, so no two ranks wait in a ring.
  FOR_GPU_OR_CPU
  template <class Grid, class Block, class Queue>
  WV_HOST_DEVICE void operator()(const Grid& grid, const Block& block, const Queue* queues) const {
    const int threads = grid.num_threads();
    const int blocks = grid.num_blocks();
    for (int layer = 1; layer <= shape.layers; ++layer) {
      for (int i = grid.thread_rank(); i < shape.tokens; i += threads) {
        choose(gate, shape.experts, tokens + i * kWidth, choices + 2 * i);
      }
      grid.sync();
      wv::Status own = wv::Status::ok;
      for (int i = grid.block_rank(); i < shape.experts; i += blocks) {
        dispatch(block, queues[i / shape.local_experts], i, layer);
      }
      for (int i = grid.block_rank(); i < shape.experts && own == wv::Status::ok; i += blocks) {
        own = serve(block, queues[i / shape.local_experts], i, layer);
      }
      for (int i = grid.block_rank(); i < shape.experts && own == wv::Status::ok; i += blocks) {
        own = collect(block, queues[i / shape.local_experts], i, layer);
      }
      if (own != wv::Status::ok) *status = own;
      grid.sync();
      if (*status != wv::Status::ok) return;  // Every block leaves together.
      for (int i = grid.thread_rank(); i < shape.tokens * kWidth; i += threads) combine(i);
      grid.sync();
    }
  }

  Shape shape;
  int rank;
  const float* gate;
  const float* matrices;  ///< Of the local experts.
  float* tokens;
  Choice* choices;  ///< Two for each token.
  int* places;      ///< For each choice, where the token is in its expert's box, or -1.
  int* members;     ///< For each expert, the tokens in its box.
  int* counts;
  wv::Status* status;
  wv::Span window{};
  const wv::RemoteSpan* peers = nullptr;
};

}  // namespace

Result run_layers(wv::World& world, Processor& processor, const Shape& shape,
                  const Weights& weights, const std::vector<float>& tokens) {
  const std::ptrdiff_t local = std::ptrdiff_t{shape.local_experts} * kWidth * kWidth;
  const auto matrices = weights.matrices.begin() + world.rank() * local;
  Layers layers{.shape = shape,
                .rank = world.rank(),
                .gate = processor.upload(weights.gate),
                .matrices = processor.upload(std::vector<float>(matrices, matrices + local)),
                .tokens = processor.upload(tokens),
                .choices = processor.allocate<Choice>(2 * shape.tokens),
                .places = processor.allocate<int>(2 * shape.tokens),
                .members = processor.allocate<int>(shape.experts * shape.capacity),
                .counts = processor.allocate<int>(shape.experts),
                .status = processor.allocate<wv::Status>(1)};

  const std::size_t bytes = layers.flag(Flag::received, shape.experts);
  const wv::Window window = world.expose(processor.allocate<std::byte>(bytes), bytes);
  layers.window = window.span();
  layers.peers = upload_peers(world, processor, window);
  std::vector<wv::Queue> queues = world.connect_all();

  const double seconds = run_cooperatively(world, processor, queues, layers);
  const wv::Status status = processor.download(layers.status)[0];
  if (status != wv::Status::ok) throw std::runtime_error(wv::describe(status));
  world.barrier();  // Keep the queues open until every rank has its acknowledgements.
  return {processor.download(layers.tokens, tokens.size()), seconds};
}
