// One persistent kernel: it computes, exchanges and tests convergence until it is done.
#include <stdexcept>

#include "common/cooperative.hpp"
#include "forms.hpp"
#include "warpverbs/collectives.hpp"
#include "warpverbs/device_collectives.hpp"

namespace {

constexpr int kMessages = 26;

/// Each rank's window has two inboxes, since a neighbour may be a step ahead, then the outbox, and
/// then a signal for each message, which counts the steps whose message has arrived.
struct Solver {
  WV_HOST_DEVICE std::size_t inbox(int step) const { return sizeof(double) * halo * (step % 2); }
  WV_HOST_DEVICE std::size_t outbox() const { return sizeof(double) * halo * 2; }
  WV_HOST_DEVICE std::size_t signal(int number) const { return outbox() / 2 * 3 + 8 * number; }

  FOR_GPU_OR_CPU
  template <class Block, class Queue>
  WV_HOST_DEVICE wv::Status send(const Block& block, const Queue* queues, int step, int number,
                                 wv::Ticket& last) const {
    const Message message = messages[number];
    if (message.to == kNobody) return wv::Status::ok;
    // The last step's write must have completed before its source changes.
    const wv::Status waited = queues[message.to].wait(block, last);
    if (waited != wv::Status::ok) return waited;
    for (int i = block.thread_rank(); i < message.count; i += block.num_threads()) {
      cells.pack(step, window.subspan(outbox()).data<double>(), message.offset + i);
    }
    block.sync();
    const std::size_t offset = message.offset * sizeof(double);
    const wv::RemoteSpan peer = peers[message.to];
    last = queues[message.to].write(
        block, peer.subspan(inbox(step) + offset),
        window.subspan(outbox() + offset, message.count * sizeof(double)),
        wv::then_set(wv::RemoteSignal(peer.subspan(signal(number))), step + 1));
    return last.status;
  }

  FOR_GPU_OR_CPU
  template <class Block, class Queue>
  WV_HOST_DEVICE wv::Status receive(const Block& block, const Queue* queues, int step,
                                    int number) const {
    const Message message = messages[number];
    if (message.from == kNobody) return wv::Status::ok;
    const wv::Status waited =
        queues[message.from].wait(block, wv::Signal(window.subspan(signal(number))), step + 1);
    if (waited != wv::Status::ok) return waited;
    for (int i = block.thread_rank(); i < message.count; i += block.num_threads()) {
      cells.unpack(step, window.subspan(inbox(step)).data<double>(), message.offset + i);
    }
    return wv::Status::ok;
  }

  wv::Status find_greatest(CpuBlock /*block*/, double* value) const {
    return on_cpu->all_reduce(value, value, 1, wv::Reduction::max);
  }
  template <class Block>
  WV_HOST_DEVICE wv::Status find_greatest(const Block& block, double* value) const {
    return on_gpu.all_reduce(block, value, value, 1, wv::Reduction::max);
  }

  /// The kernel. Each block has its own messages. A barrier lies between any change of
  /// `progress` and any test of it, so all the blocks leave together.
  FOR_GPU_OR_CPU
  template <class Grid, class Block, class Queue>
  WV_HOST_DEVICE void operator()(const Grid& grid, const Block& block, const Queue* queues) const {
    Progress& progress = *cells.progress;
    const int blocks = grid.num_blocks();
    wv::Ticket tickets[kMessages];
    for (int step = 0; step < steps; ++step) {
      wv::Status own = wv::Status::ok;
      for (int i = grid.block_rank(); i < kMessages && own == wv::Status::ok; i += blocks) {
        own = send(block, queues, step, i, tickets[i]);
      }
      for (int i = grid.block_rank(); i < kMessages && own == wv::Status::ok; i += blocks) {
        own = receive(block, queues, step, i);
      }
      if (own != wv::Status::ok) progress.status = own;
      grid.sync();
      if (progress.status != wv::Status::ok) return;
      for (int i = grid.thread_rank(); i < cells.count(); i += grid.num_threads()) {
        cells.relax(step, i);
      }
      grid.sync();
      if ((step + 1) % kStepsInRound != 0) continue;

      if (grid.block_rank() == 0) own = find_greatest(block, &progress.change);
      if (own != wv::Status::ok) progress.status = own;
      if (grid.thread_rank() == 0) cells.judge();
      grid.sync();
      if (progress.converged) return;
    }
  }

  Cells cells;
  int steps;
  int halo;
  const Message* messages;
  wv::Span window{};
  const wv::RemoteSpan* peers = nullptr;
  wv::DeviceCollectives on_gpu{};
  wv::Collectives* on_cpu = nullptr;
};

}  // namespace

Timing solve_from_kernel(wv::World& world, const Domain& domain) {
  Processor& processor = domain.processor;
  Solver solver{domain.cells, domain.problem.steps, domain.halo, processor.upload(domain.messages)};

  const std::size_t bytes = solver.signal(kMessages);
  const wv::Window window = world.expose(processor.allocate<std::byte>(bytes), bytes);
  solver.window = window.span();
  solver.peers = upload_peers(world, processor, window);

  std::vector<wv::Queue> queues = world.connect_all();

  wv::Collectives collectives(
      world, {.memory = processor.on_gpu() ? wv::MemoryKind::gpu : wv::MemoryKind::host});
  solver.on_cpu = &collectives;
  if (processor.on_gpu()) solver.on_gpu = collectives.device();

  const double seconds = run_cooperatively(world, processor, queues, solver);
  const Progress progress = processor.download(domain.cells.progress)[0];
  if (progress.status != wv::Status::ok) throw std::runtime_error(wv::describe(progress.status));
  world.barrier();  // Keep the window until every rank is done with it.
  return {seconds, progress.steps};
}
