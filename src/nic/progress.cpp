#include "nic/progress.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/thread.hpp"

namespace wv::nic {
namespace {

/// How long after the application last polled the progress thread takes over again.
constexpr Duration kStandBack = std::chrono::milliseconds(1);

/// A few microseconds' worth, which is how late a timer or a `Hold` can then be.
constexpr std::uint32_t kLooksWhileQuiet = 16;

}  // namespace

void News::announce() {
  // A read-modify-write, so that either this sees the sleeper or the sleeper sees the news.
  if (sleepers_.fetch_add(0) == 0) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

Progress::Hold::Hold(Progress& progress) : progress_(progress) {
  progress.holders_.fetch_add(1);
  progress.mutex_.lock();
  progress.holders_.fetch_sub(1);
}

Progress::Hold::~Hold() {
  progress_.mutex_.unlock();
  if (progress_.rest_.load() == Rest::asleep) progress_.wake();
}

Progress::Progress(const Settings& settings, const memory::RegionTable& regions, Medium medium,
                   News& news, bool scarce)
    : settings_(settings),
      news_(news),
      scarce_(scarce),
      lane_(settings, regions, std::move(medium)),
      socket_(lane_.descriptor()),
      alarm_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!alarm_) base::fail("cannot make an eventfd: {}; raise `ulimit -n`", base::error_text());
  thread_ = base::start_thread("wv-lane", [this] { run(); });
}

Progress::~Progress() {
  stopping_.store(true);
  ::eventfd_write(alarm_.get(), 1);
  thread_.join();
}

void Progress::wake() {
  if (rest_.exchange(Rest::none) != Rest::none) ::eventfd_write(alarm_.get(), 1);
}

void Progress::ring(Endpoint& endpoint) {
  lane_.ring(endpoint);
  if (rest_.load() == Rest::asleep) wake();
}

bool Progress::try_poll(Time now) {
  if (holders_.load(std::memory_order_relaxed) != 0 || !mutex_.try_lock()) return false;
  // After work there is often more to send, which must not wait for news.
  const bool worked = lane_.poll(now, scarce_ || busy_ ? 1 : kLooksWhileQuiet);
  busy_ = worked;
  mutex_.unlock();
  if (worked) news_.announce();
  return worked;
}

bool Progress::assist(Time now) {
  if (!scarce_) return false;
  assisted_.store(now, std::memory_order_relaxed);
  const bool worked = try_poll(now);
  // That thread chose how long to sleep before this work was done.
  if (worked && rest_.load() == Rest::asleep) wake();
  if (!worked) std::this_thread::yield();
  return worked;
}

void Progress::stand_down() {
  if (!scarce_) return;
  assisted_.store({});
  if (rest_.load() == Rest::standing_back) wake();
}

void Progress::rest(Rest kind, Time until) {
  std::array<pollfd, 2> events{{{alarm_.get(), POLLIN, 0}, {socket_, POLLIN, 0}}};
  const Duration time = until == kNever ? Duration() : std::max(until - now(), Duration());
  const timespec limit{time.count() / 1'000'000'000, time.count() % 1'000'000'000};
  ::ppoll(events.data(), kind == Rest::asleep ? 2 : 1, until == kNever ? nullptr : &limit, nullptr);
  rest_.store(Rest::none);
  eventfd_t count = 0;
  if (events[0].revents != 0) ::eventfd_read(alarm_.get(), &count);
}

void Progress::run() {
  Time last_work{};
  while (!stopping_.load(std::memory_order_relaxed)) {
    const Time time = now();
    if (scarce_ && time < assisted_.load(std::memory_order_relaxed) + kStandBack) {
      rest_.store(Rest::standing_back);
      rest(Rest::standing_back, assisted_.load() + kStandBack);
      last_work = time;
    } else if (try_poll(time)) {
      last_work = now();
    } else if (time - last_work < settings_.spin) {
      if (scarce_) std::this_thread::yield();
    } else {
      // Whoever changes the lane after this store wakes the thread; earlier changes are seen here.
      std::unique_lock lock(mutex_);
      rest_.store(Rest::asleep);
      lane_.arm();
      const bool worked = lane_.poll(time);
      const Time until = worked || lane_.rung() ? time : lane_.next_poll(time, time - last_work);
      lock.unlock();
      if (worked) news_.announce();
      rest(Rest::asleep, until);
    }
  }
}

}  // namespace wv::nic
