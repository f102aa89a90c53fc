#pragma once

#include <fcntl.h>

#include <memory>
#include <optional>

#include "support/emulated_gpu.hpp"
#include "support/side.hpp"
#include "verbs/mock.hpp"

namespace wv::test {

/// What the GPU's driver offers a NIC.
enum class Offer : std::uint8_t { nothing, peermem, dma_buf };

/// The emulated GPU, on a host with the mock's devices or, without a `MockHost`, its real ones.
class Rig final : public EmulatedGpu {
 public:
  Rig(const std::optional<MockHost>& host, Offer offer)
      : mock_(host ? std::make_unique<MockVerbs>(*host) : nullptr) {
    if (offer == Offer::nothing) return;
    const bool ordered = host && host->gpu_orders_writes;
    share_by([this, offer, ordered](std::uint64_t address) {
      if (mock_) MockVerbs::mark_gpu(address);
      cuda::Sharing sharing{.offset = address % 4096, .shows_writes_in_order = ordered};
      if (offer == Offer::dma_buf) {
        sharing.dma_buf = base::FileDescriptor(::open("/dev/null", O_RDONLY | O_CLOEXEC));
      }
      return sharing;
    });
  }

  void download(std::byte* to, const std::byte* from, std::size_t size) override {
    if (mock_) MockVerbs::settle();
    EmulatedGpu::download(to, from, size);
  }

 private:
  std::unique_ptr<MockVerbs> mock_;
};

}  // namespace wv::test
