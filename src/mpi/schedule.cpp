#include "mpi/schedule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/log.hpp"
#include "base/text.hpp"
#include "mpi/engine.hpp"
#include "mpi/shape.hpp"

namespace wv::mpi {
namespace {

using Role = Transfer::Role;

/// Of each kind, so that many of one cannot hide another.
constexpr std::ptrdiff_t kMostFailuresKept = 64;

std::string name_of(const Transfer& transfer) {
  if (transfer.role == Role::exposure) {
    return fmt::format("MPIX_Win_complete_stream of rank {}", transfer.peer);
  }
  return fmt::format("the {} rank {} with tag {}",
                     transfer.role == Role::send ? "send to" : "receive from", transfer.peer,
                     transfer.key.tag);
}

}  // namespace

FailurePointer Schedule::take_unreported(bool even_with_request) {
  const std::scoped_lock lock(mutex_);
  FailurePointer first;
  std::erase_if(failed_, [&](const std::shared_ptr<Transfer>& transfer) {
    if (transfer->reported.load()) return true;
    if (transfer->has_request.load() && !even_with_request) return false;
    if (!first || (first->truncated && !transfer->failure->truncated)) first = transfer->failure;
    return true;
  });
  return first;
}

void Schedule::add(std::shared_ptr<Batch> batch) {
  batch->unfinished = batch->transfers.size();
  for (const std::shared_ptr<Transfer>& transfer : batch->transfers) {
    transfer->schedule = this;
    transfer->batch = batch.get();
    if (transfer->peer != Transfer::kNobody) engine_.peer(transfer->peer);  // Connects ahead.
  }
  batches_.push_back(std::move(batch));
}

void Schedule::fail(const FailurePointer& cause) {
  if (failure_) return;
  base::log(engine_.settings().log, LogLevel::warning, "an MPI queue failed: " + cause->text);
  failure_ = cause;
  if (fate_) *fate_ = cause;
}

void Schedule::abandon(const FailurePointer& cause) {
  fail(cause);
  abandoned_ = true;
}

void Schedule::begin(Transfer& transfer) {
  if (failure_) return withdraw(transfer);
  if (transfer.peer == Transfer::kNobody) return end(transfer, nullptr);
  engine_.peer(transfer.peer).begin(transfer);
}

void Schedule::withdraw(Transfer& transfer) {
  if (transfer.peer != Transfer::kNobody) engine_.peer(transfer.peer).withdraw(transfer);
  end(transfer, failure_);
}

void Schedule::withdraw_all() {
  held_.clear();
  for (std::size_t index = 0; index < triggered_; ++index) {
    for (const std::shared_ptr<Transfer>& transfer : batches_[index]->transfers) {
      if (!transfer->ended.load()) withdraw(*transfer);
    }
  }
}

void Schedule::end(Transfer& transfer, FailurePointer cause) {
  if (cause) {
    if (!cause->truncated) fail(cause);
    transfer.failure = std::move(cause);
    const std::scoped_lock lock(mutex_);
    std::erase_if(failed_, [](const auto& earlier) { return earlier->reported.load(); });
    const auto is_alike = [&](const std::shared_ptr<Transfer>& earlier) {
      return earlier->has_request.load() == transfer.has_request.load() &&
             earlier->failure->truncated == transfer.failure->truncated;
    };
    if (std::ranges::count_if(failed_, is_alike) < kMostFailuresKept) {
      failed_.push_back(*std::ranges::find(transfer.batch->transfers, &transfer,
                                           &std::shared_ptr<Transfer>::get));
    }
  }
  --transfer.batch->unfinished;
  progressed_ = true;
  unfinished.fetch_sub(1);
  transfer.ended.store(true, std::memory_order_release);
}

std::size_t Schedule::feed(Transfer& receive, std::uint32_t offset,
                           std::span<const std::byte> bytes) {
  const std::size_t chute = port_->feeder(kStreamChute).is_open() ? kStreamChute : kSideChute;
  Feeder& feeder = port_->feeder(chute);
  const std::size_t fed = feeder.is_open() ? feeder.feed(receive.memory, offset, bytes) : 0;
  if (fed != 0) receive.last_parcels[chute] = feeder.posted();
  progressed_ |= fed != 0;
  return fed;
}

void Schedule::place(Transfer& receive, std::uint32_t offset, std::span<const std::byte> bytes) {
  progressed_ = true;
  if (receive.role == Role::exposure) {
    receive.list.insert(receive.list.end(), bytes.begin(), bytes.end());
    return;
  }
  if (offset >= receive.memory.size) return;
  bytes = bytes.first(std::min<std::size_t>(bytes.size(), receive.memory.size - offset));
  if (!receive.on_gpu) return scatter(receive.memory, offset, bytes);
  const std::size_t fed = held_.empty() ? feed(receive, offset, bytes) : 0;
  if (fed == bytes.size()) return;
  held_.push_back({&receive, offset, fed, {bytes.begin(), bytes.end()}});
  ++receive.parcels_held;
}

void Schedule::arrive(Transfer& receive) {
  if (receive.role != Role::exposure && receive.parcels_held == 0) return complete(receive);
  receive.stranded_since.store(now());
  if (receive.role == Role::exposure) exposures_.push_back(&receive);
}

void Schedule::complete(Transfer& receive) {
  if (receive.message_size <= receive.memory.size) return end(receive, nullptr);
  end(receive, failure_of(fmt::format("message truncated: {} has room for {} bytes, and {} came",
                                      name_of(receive), receive.memory.size, receive.message_size),
                          true));
}

void Schedule::feed_held() {
  for (; !held_.empty(); held_.pop_front()) {
    Held& held = held_.front();
    Transfer& receive = *held.receive;
    held.fed += feed(receive, held.offset + held.fed, std::span(held.bytes).subspan(held.fed));
    if (held.fed != held.bytes.size()) return;
    if (--receive.parcels_held == 0 && receive.stranded_since.load() != kNever) complete(receive);
  }
}

void Schedule::begin_puts(Transfer& exposure) {
  for (std::size_t index = 0; index < exposure.list.size() / sizeof(gpu::Strided); ++index) {
    auto put = std::make_shared<Transfer>();
    std::memcpy(&put->memory, &exposure.list[index * sizeof put->memory], sizeof put->memory);
    if (!lies_within(put->memory, exposure.window_size)) {
      return end(exposure,
                 failure_of(fmt::format("rank {} put outside the window", exposure.peer)));
    }
    put->memory.address += exposure.memory.address;
    put->key = {exposure.key.context, exposure.key.number, static_cast<std::int32_t>(index + 1)};
    put->peer = exposure.peer;
    put->role = Role::receive;
    put->on_gpu = exposure.on_gpu;
    put->schedule = this;
    put->batch = exposure.batch;
    ++put->batch->unfinished;
    unfinished.fetch_add(1);
    begin(*exposure.batch->transfers.emplace_back(std::move(put)));
  }
  end(exposure, nullptr);
}

void Schedule::retire_batches() {
  for (; triggered_ != 0 && batches_.front()->unfinished == 0; --triggered_) {
    finished_to.store(batches_.front()->number);
    batches_.pop_front();
  }
}

void Schedule::serve_kernels(Time time) {
  Feeder& stream = port_->feeder(kStreamChute);
  Feeder& side = port_->feeder(kSideChute);
  if (side.is_open() && held_.empty()) side.release(side.released() + 1);
  if (abandoned_) side.release(std::max(side.released(), last_waits_[kSideChute]));
  for (; !waits_.empty(); waits_.pop_front()) {
    const Wait& wait = waits_.front();
    if (!abandoned_ && !(stream.is_open() && finished_to.load() >= wait.batch && side.is_empty())) {
      break;
    }
    stream.release(last_waits_[kStreamChute] = wait.number);
    progressed_ = true;
  }
  stream.publish(time);
  side.publish(time);
}

/// The clock runs only while the stream or the host waits, and starts again when anything moves.
void Schedule::keep_deadline(Time time) {
  const bool awaited = host_waiters.load() != 0 || (port_ && port_->feeder(kStreamChute).is_open());
  if (progressed_ || !awaited || triggered_ == 0) {
    stalled_since_ = kNever;
    return;
  }
  stalled_since_ = std::min(stalled_since_, time);
  const Duration timeout = engine_.settings().timeout;
  if (time - stalled_since_ < timeout) return;
  for (const std::shared_ptr<Transfer>& transfer : batches_.front()->transfers) {
    if (transfer->ended.load()) continue;
    return fail(
        failure_of(fmt::format("timeout: waited {}, and the oldest unfinished operation is {}. "
                               "Check that the rank starts the matching "
                               "operation, or raise WARPVERBS_TIMEOUT",
                               base::format_duration(timeout), name_of(*transfer))));
  }
}

bool Schedule::advance(Time time) {
  if (is_idle()) return false;
  if (fate_ && !failure_) failure_ = *fate_;
  if (port_ && !abandoned_ &&
      (port_->feeder(kStreamChute).is_abandoned() || port_->feeder(kSideChute).is_abandoned())) {
    abandon(failure_of("a wait on the GPU gave up, since this process was stopped for too long"));
  }
  if (failure_ && !std::exchange(withdrawn_, true)) {
    exposures_.clear();
    withdraw_all();
  }
  while (triggered_ < batches_.size() &&
         (!port_ || abandoned_ || port_->has_triggered(*batches_[triggered_]))) {
    for (const auto& transfer : batches_[triggered_++]->transfers) begin(*transfer);
    progressed_ = true;
  }
  if (!failure_) {
    for (Transfer* exposure : std::exchange(exposures_, {})) begin_puts(*exposure);
    feed_held();
  }
  // What is held or listed may point into any batch, until a failure has cleared it.
  if (!failure_ || withdrawn_) retire_batches();
  if (port_) serve_kernels(time);
  keep_deadline(time);
  return std::exchange(progressed_, false);
}

bool Schedule::is_idle() const {
  return batches_.empty() && waits_.empty() &&
         (!port_ || port_->feeder(kSideChute).released() >= last_waits_[kSideChute]);
}

bool Schedule::retire() {
  if (!closed_ || !is_idle()) return false;
  for (std::size_t chute = 0; port_ && !abandoned_ && chute < kChutes; ++chute) {
    const Feeder& feeder = port_->feeder(chute);
    if (!feeder.has_left(last_waits_[chute]) || !feeder.is_empty()) return false;
  }
  port_.reset();
  return true;
}

}  // namespace wv::mpi
