// The same as from_kernel.cu, between CPU threads and ordinary memory.
#include <stdexcept>

#include "first_write.hpp"

Words write_from_cpu(wv::World& world, std::span<const std::uint64_t> words) {
  Words buffer(words.begin(), words.end());
  std::uint64_t counter = 0;

  const wv::Window data = world.expose(buffer.data(), words.size_bytes());
  const wv::Window arrived = world.expose(&counter, sizeof counter);
  wv::Queue queue = world.connect(1 - world.rank());

  wv::Status result{};
  if (world.rank() == 0) {
    const wv::Ticket ticket =
        queue.write(data.remote(1), data.span(), wv::then_add(arrived.remote_signal(1, 0), 1));
    result = queue.wait(ticket);
  } else {
    result = queue.wait(arrived.signal(0), 1);
  }
  if (result != wv::Status::ok) throw std::runtime_error(wv::describe(result));
  world.barrier();  // Keep the queue open until the writer has its acknowledgement.
  return buffer;
}
