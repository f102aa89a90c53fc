#include "nic/progress.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/thread.hpp"

namespace wv::nic {
namespace {

/// How long after the application last polled the progress thread takes over again.
constexpr Duration kStandBack = std::chrono::milliseconds(1);

/// The same after a `drive`. With few cores, this thread's own waking can cause such a gap.
constexpr Duration kDriveGap = std::chrono::microseconds(5);
constexpr Duration kShortestNap = std::chrono::microseconds(50);

/// A yield that takes this long met a thread that keeps the core for whole time slices. For a while
/// threads then sleep on the socket instead, since the scheduler favours one that wakes. The while
/// grows as long as the core stays crowded, so that one passing thread costs little.
constexpr Duration kSlowYield = std::chrono::microseconds(500);
constexpr Duration kLeastCrowdedFor = std::chrono::milliseconds(2);
constexpr Duration kMostCrowdedFor = std::chrono::milliseconds(128);
constexpr Duration kStillCrowded = std::chrono::milliseconds(32);
constexpr Duration kDriversSleep = std::chrono::microseconds(200);

/// A yield that is this quick found no other thread. It still costs several polls, so the next
/// waits.
constexpr Duration kLoneYield = std::chrono::microseconds(2);
constexpr Duration kLoneYieldPeriod = std::chrono::microseconds(20);

/// So many packets in one poll are a stream, which is taken to go on for a while.
constexpr std::uint64_t kStreamPackets = 12;
constexpr Duration kStreamingFor = std::chrono::milliseconds(1);

/// A few microseconds' worth, which is how late a timer or a `Hold` can then be.
constexpr std::uint32_t kLooksWhileQuiet = 16;

}  // namespace

void News::announce() {
  // A read-modify-write, so that either this sees the sleeper or the sleeper sees the news.
  const std::uint64_t sleepers = sleepers_.fetch_add(0);
  if (sleepers == 0) return;
  if (sleepers >= kListener) {
    const std::lock_guard lock(listening_);
    for (Progress* lane : listeners_) {
      if (lane != nullptr) lane->wake_if_due();
    }
  }
  if (sleepers % kListener == 0) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

void News::listen(Progress& lane) {
  const std::lock_guard lock(listening_);
  *std::ranges::find(listeners_, nullptr) = &lane;
  sleepers_.fetch_add(kListener);
}

void News::stop_listening(Progress& lane) {
  const std::lock_guard lock(listening_);
  *std::ranges::find(listeners_, &lane) = nullptr;
  sleepers_.fetch_sub(kListener);
}

Progress::Hold::Hold(Progress& progress) : progress_(progress) {
  progress.holders_.fetch_add(1);
  progress.mutex_.lock();
  progress.holders_.fetch_sub(1);
  progress.lane_.settle();
}

Progress::Hold::~Hold() {
  progress_.groups_.store(progress_.lane_.group_descriptor());
  progress_.mutex_.unlock();
  if (progress_.rest_.load() == Rest::asleep) progress_.wake();
}

Progress::Progress(const Settings& settings, const memory::RegionTable& regions, Medium medium,
                   News& news, Lookout& lookout, bool scarce, std::uint32_t most_busy)
    : settings_(settings),
      news_(news),
      lookout_(lookout),
      scarce_(scarce),
      lane_(settings, regions, std::move(medium)),
      socket_(lane_.descriptor()),
      alarm_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!alarm_) base::fail("cannot make an eventfd: {}; raise `ulimit -n`", base::error_text());
  if (most_busy != 0) lane_.hire_courier(most_busy);
  thread_ = base::start_thread("wv-lane", [this] { run(); });
}

Progress::~Progress() {
  stopping_.store(true);
  ::eventfd_write(alarm_.get(), 1);
  thread_.join();
}

void Progress::wake() {
  // Unlike `eventfd_write` this is no cancellation point, where the wake-up would be lost.
  constexpr eventfd_t kOne = 1;
  if (rest_.exchange(Rest::none) != Rest::none)
    ::syscall(SYS_write, alarm_.get(), &kOne, sizeof kOne);
}

void Progress::ring(Endpoint& endpoint) {
  lane_.ring(endpoint);
  if (rest_.load() == Rest::asleep) wake();
}

bool Progress::try_poll(Time now, std::uint32_t looks, bool stays) {
  if (holders_.load(std::memory_order_relaxed) != 0 || !mutex_.try_lock()) return false;
  // After work there is often more to send, which must not wait for news.
  const bool worked = lane_.poll(now, busy_ ? 1 : looks, stays);
  busy_ = worked;
  if (worked) note_traffic(now);
  mutex_.unlock();
  if (worked) news_.announce();
  return worked;
}

void Progress::note_traffic(Time time) {
  if (scarce_ || !has_drivers_.load(std::memory_order_relaxed)) return;
  const std::uint64_t before = std::exchange(traffic_, lane_.traffic());
  if (traffic_ - before < kStreamPackets || is_streaming(time + kStreamingFor / 2)) return;
  streaming_until_.store(time + kStreamingFor, std::memory_order_relaxed);
}

bool Progress::is_streaming(Time time) const {
  return time < streaming_until_.load(std::memory_order_relaxed);
}

bool Progress::assist(Time now) {
  if (!scarce_) return false;
  lease_.store(now + kStandBack, std::memory_order_relaxed);
  const bool worked = try_poll(now, 1);
  // That thread chose how long to sleep before this work was done.
  if (worked && rest_.load() == Rest::asleep) wake();
  if (!worked) yield_now_and_then(now);
  return worked;
}

bool Progress::drive(bool again) {
  const Time start = now();
  if (is_streaming(start)) {
    if (rest_.load(std::memory_order_relaxed) == Rest::standing_back) stand_down();
    if (again) yield_now_and_then(start);  // In case the cores are not so spare after all.
    return false;
  }
  if (again) lease_.store(kNever, std::memory_order_relaxed);
  const bool worked = try_poll(start, 1);
  if (again) {
    lease_.store((worked ? now() : start) + (scarce_ ? kShortestNap : kDriveGap),
                 std::memory_order_relaxed);
  }
  if (worked && rest_.load() == Rest::asleep) wake();
  if (worked || !again || !scarce_) return worked;
  if (start >= crowded_until_.load(std::memory_order_relaxed)) {
    yield_now_and_then(start);
  } else {
    lease_.store(start + kDriversSleep + kShortestNap, std::memory_order_relaxed);
    pollfd packets{socket_, POLLIN, 0};
    const timespec limit{0, kDriversSleep.count()};
    ::ppoll(&packets, 1, &limit, nullptr);
  }
  return false;
}

void Progress::yield(Time time) {
  std::this_thread::yield();
  if (!has_drivers_.load(std::memory_order_relaxed)) return;
  const Time back = now();
  if (back - time <= kSlowYield) return;
  const bool again = time < crowded_until_.load(std::memory_order_relaxed) + kStillCrowded;
  const Duration period =
      again ? std::min(4 * crowded_for_.load(std::memory_order_relaxed), kMostCrowdedFor)
            : kLeastCrowdedFor;
  crowded_for_.store(period, std::memory_order_relaxed);
  crowded_until_.store(back + period, std::memory_order_relaxed);
}

void Progress::yield_now_and_then(Time time) {
  if (time < next_yield_.load(std::memory_order_relaxed)) return;
  const Time before = now();
  if (scarce_) {
    yield(before);
  } else {
    std::this_thread::yield();
  }
  if (now() - before < kLoneYield) {
    next_yield_.store(before + kLoneYieldPeriod, std::memory_order_relaxed);
  }
}

void Progress::send(Endpoint& endpoint) {
  lane_.ring(endpoint);
  const Time time = now();
  if (!is_streaming(time) && holders_.load(std::memory_order_relaxed) == 0 && mutex_.try_lock()) {
    if (lane_.transmit(time)) note_traffic(time);
    mutex_.unlock();
  }
  if (rest_.load() == Rest::asleep) wake();  // It has a new deadline.
}

void Progress::send_held(Duration patience) {
  holders_.fetch_add(1);
  std::unique_lock lock(mutex_, std::defer_lock);
  for (const Time start = now(); !lock.try_lock() && now() - start < patience;) {
    std::this_thread::yield();
  }
  holders_.fetch_sub(1);
  if (!lock) return;
  // The first call may be the one that starts to hold an acknowledgement.
  lane_.transmit(now());
  lane_.transmit(now() + kShortestNap);
  lock.unlock();
  if (rest_.load() == Rest::asleep) wake();
}

void Progress::stand_down() {
  lease_.store({});
  if (rest_.load() == Rest::standing_back) wake();
}

void Progress::wake_if_due() {
  if (rest_.load() != Rest::asleep) return;
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && !lane_.deferred_work_is_due()) return;
  if (lock) lock.unlock();
  wake();
}

void Progress::wake_if_kernels_stir() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !lane_.kernels_stir(now())) return;
  lock.unlock();
  wake();
}

/// Nothing says when a driver has left, so the thread looks now and then. The longer it has not
/// been needed, the less often, which keeps the time lost to an eighth.
void Progress::stand_back(Time time, Duration undisturbed) {
  const Duration nap = std::min(undisturbed / 8, kStandBack);
  if (!scarce_ && nap < kShortestNap) {
    while (now() < time + kDriveGap / 2) {
    }
    return;
  }
  rest_.store(Rest::standing_back);
  const Time lease = lease_.load();
  const Time until = time + std::max(nap, kShortestNap);
  rest(Rest::standing_back, lease <= time     ? time
                            : lease == kNever ? until
                                              : std::max(lease, until));
}

void Progress::rest(Rest kind, Time until) {
  std::array<pollfd, 3> events{
      {{alarm_.get(), POLLIN, 0}, {socket_, POLLIN, 0}, {groups_.load(), POLLIN, 0}}};
  const Duration time = until == kNever ? Duration() : std::max(until - now(), Duration());
  const timespec limit{time.count() / 1'000'000'000, time.count() % 1'000'000'000};
  link::busy_threads.fetch_sub(1, std::memory_order_relaxed);
  ::ppoll(events.data(), kind == Rest::asleep ? 3 : 1, until == kNever ? nullptr : &limit, nullptr);
  link::busy_threads.fetch_add(1, std::memory_order_relaxed);
  rest_.store(Rest::none);
  eventfd_t count = 0;
  if (events[0].revents != 0) ::eventfd_read(alarm_.get(), &count);
}

void Progress::leave_lookout() {
  if (std::exchange(in_lookout_, false)) lookout_.leave(*this);
}

void Progress::sleep(Time time, Duration quiet) {
  // Whoever changes the lane after this store wakes the thread; earlier changes are seen here.
  std::unique_lock lock(mutex_);
  rest_.store(Rest::asleep);
  const bool listens = lane_.has_deferred_work();
  if (listens) news_.listen(*this);
  lane_.arm();
  const bool worked = lane_.poll(time);
  Time until = worked || lane_.rung() ? time : lane_.next_poll(time, quiet);
  const bool idle = until - time == settings_.idle_poll && lane_.waits_only_for_kernels();
  lock.unlock();
  if (worked) news_.announce();
  if (idle) {
    in_lookout_ = true;
    if (lookout_.relieves(*this)) until = kNever;
  } else {
    leave_lookout();
  }
  rest(Rest::asleep, until);
  if (listens) news_.stop_listening(*this);
}

void Progress::run() {
  Time last_work{};
  Time last_needed = now();
  bool eager = false;
  link::busy_threads.fetch_add(1, std::memory_order_relaxed);
  while (!stopping_.load(std::memory_order_relaxed)) {
    const Time time = now();
    if (time < lease_.load(std::memory_order_relaxed)) {
      leave_lookout();
      stand_back(time, time - last_needed);
      last_work = time;
    } else if (try_poll(time, scarce_ ? 1 : kLooksWhileQuiet, true)) {
      leave_lookout();
      last_needed = last_work = now();
    } else if (time - last_work < settings_.spin &&
               time >= crowded_until_.load(std::memory_order_relaxed)) {
      leave_lookout();
      if (scarce_) yield(time);
    } else {
      if (scarce_ && has_drivers_.load() && !std::exchange(eager, true)) base::wake_eagerly();
      sleep(time, time - last_work);
    }
  }
  leave_lookout();
  link::busy_threads.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace wv::nic
