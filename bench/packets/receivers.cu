#include <arpa/inet.h>
#include <sys/socket.h>

#include <atomic>
#include <future>
#include <system_error>
#include <vector>

#include "base/file_descriptor.hpp"
#include "common/cuda.hpp"
#include "receivers.hpp"
#include "warpverbs/packets.hpp"

namespace {

using wv::detail::Word;

constexpr unsigned kThreads = 256;

__device__ bool is_whole(const std::byte* payload, std::uint32_t length, std::uint32_t expected) {
  return length == expected && payload[length - 1] == kLastByte;
}

__device__ void count_whole(bool whole, Word* delivered) {
  const int count = __syncthreads_count(whole ? 1 : 0);
  if (threadIdx.x == 0) wv::detail::add_to(delivered, count);
}

/// What both ways keep.
class Results : public Receiver {
 public:
  std::uint64_t delivered() final {
    Word count = 0;
    check(cudaMemcpyAsync(&count, counter(), sizeof count, cudaMemcpyDefault, reader_.get()));
    check(cudaStreamSynchronize(reader_.get()));
    return count;
  }
  const std::uint64_t* latest() const final { return mailbox(); }

 protected:
  Results() { *mailbox() = 0; }
  Word* counter() const { return static_cast<Word*>(counter_.get()); }
  Word* mailbox() const { return static_cast<Word*>(mailbox_.get()); }

 private:
  Owned<void*> counter_ = gpu_memory(sizeof(Word));
  Owned<void*> mailbox_ = pinned_memory(sizeof(Word));
  Owned<cudaStream_t> reader_ = make_stream();
};

__global__ void __launch_bounds__(kThreads)
    gather_all(wv::PacketReceiver queue, std::byte* payloads, std::uint32_t size,
               std::uint32_t most, Word* delivered) {
  __shared__ wv::GatheredPayload index[kThreads];
  const auto block = cooperative_groups::this_thread_block();
  const wv::GatherTarget target{payloads + Word{blockIdx.x} * kThreads * size,
                                Word{kThreads} * size, index};
  for (;;) {
    const wv::PacketBatch batch = queue.receive_some(block, most);
    if (batch.status() == wv::Status::closed) return;
    const wv::Gathered gathered = wv::gather_payloads(block, batch, target);
    batch.release(block);
    const wv::GatheredPayload& mine = index[threadIdx.x];
    count_whole(threadIdx.x < gathered.packets &&
                    is_whole(target.payloads + mine.offset, mine.length, size),
                delivered);
  }
}

/// Unless it `parses`, it finds the payload where its rule implies, as the usual way's kernel does.
__global__ void __launch_bounds__(1)
    report_each(wv::PacketReceiver queue, bool parses, Word* mailbox) {
  constexpr std::uint32_t kHeaders = 42;
  for (;;) {
    const wv::PacketBatch batch = queue.receive_some(wv::Thread(), 1);
    if (batch.status() == wv::Status::closed) return;
    const wv::Packet packet = batch[0];
    const std::uint32_t offset = parses ? wv::parse_headers(packet).payload_offset : kHeaders;
    if (offset + 4 <= packet.length)
      wv::detail::publish(mailbox, wv::load_be32(packet.data + offset));
    batch.release(wv::Thread());
  }
}

class PortReceiver final : public Results {
 public:
  explicit PortReceiver(const Setup& setup)
      : payloads_(gpu_memory(std::size_t{kBlocks} * kThreads * setup.payload_size)),
        port_(options_for(setup)) {
    if (setup.for_latency) {
      report_each<<<1, 1, 0, stream_.get()>>>(port_.receiver(), setup.parses, mailbox());
    } else {
      // A warp copies its long payloads one by one, so those are better shared among blocks.
      const std::uint32_t most = setup.payload_size > 128 ? 32 : kThreads;
      gather_all<<<kBlocks, kThreads, 0, stream_.get()>>>(port_.receiver(),
                                                          static_cast<std::byte*>(payloads_.get()),
                                                          setup.payload_size, most, counter());
    }
    check(cudaGetLastError());
  }

  ~PortReceiver() override {
    port_.close();
    cudaStreamSynchronize(stream_.get());
  }

  std::optional<wv::PacketCounters> counters() const override { return port_.counters(); }

 private:
  static constexpr unsigned kBlocks = 16;

  static wv::PacketPortOptions options_for(const Setup& setup) {
    wv::PacketPortOptions options;
    if (setup.source == wv::PacketSource::udp) {
      options.udp = "10.9.0.2:" + std::to_string(kFirstPort);
    } else {
      options.interface = "near";
    }
    options.source = setup.source;
    options.rules = {wv::PacketRule::to_queue("udp", 0)};
    options.source_buffer = setup.buffer;
    return options;
  }

  Owned<void*> payloads_;
  Owned<cudaStream_t> stream_ = make_stream();
  wv::PacketPort port_;
};

/// A slot holds a length and then a payload, so that a batch takes one copy.
constexpr std::uint32_t kSlotHeader = 8;

__global__ void check_batch(const std::byte* slots, std::uint32_t stride, std::uint32_t count,
                            std::uint32_t size, Word* delivered, Word* mailbox) {
  const std::uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  const std::byte* slot = slots + Word{i} * stride;
  if (mailbox != nullptr) return wv::detail::publish(mailbox, wv::load_be32(slot + kSlotHeader));
  count_whole(i < count &&
                  is_whole(slot + kSlotHeader, *reinterpret_cast<const std::uint32_t*>(slot), size),
              delivered);
}

/// The usual way at its best: a socket for each flow, busy polling, large batches straight into
/// pinned memory, and several batches in flight so that the thread never waits for the GPU.
class UsualReceiver final : public Results {
 public:
  explicit UsualReceiver(const Setup& setup)
      : setup_(setup),
        stride_((kSlotHeader + setup.payload_size + 7) / 8 * 8),
        batch_(setup.for_latency ? 1 : 1024),
        lanes_(setup.threads) {
    for (unsigned i = 0; i < setup.senders; ++i)
      lanes_[i % setup.threads].sockets.push_back(open(i));
    const std::size_t slots = std::size_t{kInFlight} * batch_;
    for (Lane& lane : lanes_) {
      lane.on_gpu = gpu_memory(slots * stride_);
      if (setup.is_pinned) {
        lane.pinned = pinned_memory(slots * stride_);
      } else {
        lane.pageable.resize(slots * stride_);
      }
    }
    for (Lane& lane : lanes_)
      lane.thread = std::async(std::launch::async, [this, &lane] { run(lane); });
  }

  ~UsualReceiver() override {
    stop_ = true;
    for (Lane& lane : lanes_) lane.thread.wait();
  }

 private:
  static constexpr unsigned kInFlight = 8;

  struct Lane {
    std::vector<wv::base::FileDescriptor> sockets;
    Owned<void*> on_gpu{nullptr, cudaFree};
    Owned<void*> pinned{nullptr, cudaFreeHost};
    std::vector<std::byte> pageable;
    Owned<cudaStream_t> stream = make_stream();
    std::future<void> thread;
  };

  wv::base::FileDescriptor open(unsigned sender) const {
    wv::base::FileDescriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const auto size = static_cast<int>(setup_.buffer / setup_.senders / 2);  // Linux doubles it.
    const sockaddr_in address{AF_INET, htons(kFirstPort + sender), {}, {}};
    if (::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof size) != 0 ||
        ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot set up a UDP socket");
    }
    return socket;
  }

  void run(Lane& lane) const {
    auto* host =
        setup_.is_pinned ? static_cast<std::byte*>(lane.pinned.get()) : lane.pageable.data();
    std::vector<iovec> pieces(std::size_t{kInFlight} * batch_);
    std::vector<mmsghdr> messages(pieces.size());
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      pieces[i] = {host + i * stride_ + kSlotHeader, setup_.payload_size};
      messages[i].msg_hdr.msg_iov = &pieces[i];
      messages[i].msg_hdr.msg_iovlen = 1;
    }
    std::vector<Owned<cudaEvent_t>> done;
    for (unsigned i = 0; i < kInFlight; ++i) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
      done.emplace_back(event, cudaEventDestroy);
    }
    for (std::size_t turn = 0, socket = 0; !stop_; turn = (turn + 1) % kInFlight) {
      check(cudaEventSynchronize(done[turn].get()));
      const std::size_t first = turn * batch_;
      std::uint32_t count = 0;
      for (std::size_t tried = 0;
           count < batch_ && (count == 0 || tried < lane.sockets.size()) && !stop_; ++tried) {
        count += std::max(
            0, ::recvmmsg(lane.sockets[socket++ % lane.sockets.size()].get(),
                          &messages[first + count], batch_ - count, MSG_DONTWAIT, nullptr));
      }
      if (count == 0) break;
      for (std::size_t i = first; i < first + count; ++i) {
        std::memcpy(host + i * stride_, &messages[i].msg_len, sizeof(std::uint32_t));
      }
      std::byte* slots = static_cast<std::byte*>(lane.on_gpu.get()) + first * stride_;
      cudaStream_t stream = lane.stream.get();
      check(cudaMemcpyAsync(slots, host + first * stride_, std::size_t{count} * stride_,
                            cudaMemcpyHostToDevice, stream));
      check_batch<<<(count + kThreads - 1) / kThreads, setup_.for_latency ? 1 : kThreads, 0,
                    stream>>>(slots, stride_, count, setup_.payload_size, counter(),
                              setup_.for_latency ? mailbox() : nullptr);
      check(cudaEventRecord(done[turn].get(), stream));
    }
    check(cudaStreamSynchronize(lane.stream.get()));
  }

  const Setup setup_;
  const std::uint32_t stride_;
  const std::uint32_t batch_;
  std::atomic<bool> stop_ = false;
  std::vector<Lane> lanes_;
};

}  // namespace

std::unique_ptr<Receiver> make_receiver(const Setup& setup) {
  if (setup.source == wv::PacketSource::automatic) return std::make_unique<UsualReceiver>(setup);
  return std::make_unique<PortReceiver>(setup);
}
