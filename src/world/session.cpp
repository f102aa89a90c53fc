#include "world/session.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "api/make_nic.hpp"
#include "base/fail.hpp"
#include "base/interruptible.hpp"
#include "base/outside_order.hpp"
#include "base/text.hpp"

namespace wv::world {
namespace {

/// What a rank on the verbs path says in the first collective. The others say nothing.
constexpr const char* kOnVerbs = "v";

Settings completed(Settings settings, const Joined& joined) {
  if (settings.address.empty()) settings.address = joined.nic_address;
  if (settings.local_ranks == 1) settings.local_ranks = joined.start.local_ranks;
  return settings;
}

}  // namespace

Session::Session(const WorldOptions& options, Joined joined)
    : rank_(options.rank),
      size_(options.size),
      collective_timeout_(options.collective_timeout),
      linger_time_(
          std::clamp(options.settings.timeout, Duration(0), Duration(Timeout::kMaxNanoseconds))),
      uplink_(std::move(joined.uplink)) {
  if (rank_ == 0) hub_ = std::make_unique<Hub>(std::move(joined.ranks));
  try {
    nic_ = std::make_unique<Nic>(completed(options.settings, joined));
    connector_ = std::make_unique<Connector>(*nic_, uplink_, rank_, size_);
  } catch (const std::exception& error) {
    nic_error_ = error.what();
  }
  uplink_.start({.on_message = [this](Message& message) { on_message(message); },
                 .on_closed = [this] { on_closed(); }});
}

// The service thread calls the connector, whose workers send on the uplink. So the thread stops
// first, and the uplink is destroyed after the connector.
Session::~Session() { uplink_.stop(); }

void Session::start(Duration timeout) {
  const bool on_verbs = nic_ && nic_->info().path == Path::verbs;
  const std::vector<std::string> paths = collect(
      {.collective = Collective::start, .bytes = on_verbs ? kOnVerbs : "", .error = nic_error_},
      timeout);
  if (size_ > 1 && std::ranges::count(paths, kOnVerbs) != 0) agree_on_path(paths, timeout);
  trial_queues_.clear();
}

/// A region has one key, so all ranks need one path. Any trouble with the verbs path takes them all
/// off it.
void Session::agree_on_path(const std::vector<std::string>& paths, Duration timeout) {
  const auto first_without = std::ranges::find(paths, "");
  std::string trouble;
  if (first_without == paths.end()) {
    trouble = try_neighbours(timeout);
  } else if (first_without - paths.begin() == rank_) {
    trouble = fmt::format("rank {} is on the roce path ({})", rank_, nic_->info().path_reason);
  }
  try {
    collect({.collective = Collective::start, .error = trouble}, timeout);
    return;
  } catch (const Error& error) {
    trouble = error.what();
  }
  Contribution outcome{.collective = Collective::start};
  try {
    if (nic_->info().path == Path::verbs) {
      *nic_ = api::make_nic(nic_->settings(), gpu::cuda_platform(), trouble);
    }
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  collect(std::move(outcome), timeout);
}

/// Active ports may still be on different fabrics. Returns what went wrong, or nothing.
std::string Session::try_neighbours(Duration timeout) {
  std::vector<std::uint32_t> peers{static_cast<std::uint32_t>((rank_ + 1) % size_)};
  if (size_ > 2) peers.push_back((rank_ + size_ - 1) % size_);
  try {
    // The ranks' settings may differ, but their options may not.
    trial_queues_ = connector_->connect(peers, {.depth = 1, .receive_depth = 1}, timeout);
    const Status status = trial_queues_.front().wait(trial_queues_.front().write({}, Span()));
    if (status == Status::ok) return {};
    return fmt::format("{} does not reach rank {} ({})", nic_->info().device, peers.front(),
                       to_string(status));
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::vector<std::string> Session::collect(Contribution contribution, Duration timeout) {
  const std::unique_lock call(calling_, std::try_to_lock);
  if (!call) {
    base::fail("two threads of rank {} made collective calls at once. Make one at a time.", rank_);
  }
  std::unique_lock lock(mutex_);
  if (!lost_.empty()) throw Error(lost_);
  if (interrupted_) {
    base::fail(
        "a collective call of this world was interrupted, so it can make no more. Make a new "
        "World on every rank.");
  }
  base::show_outside_order();
  uplink_.send(std::move(contribution));

  const auto answered = [&] { return answer_.has_value() || !lost_.empty(); };
  base::Waited waited = base::wait_until(changed_, lock, now() + timeout, answered);
  if (waited == base::Waited::late) {
    uplink_.send(Overdue{static_cast<std::uint64_t>(timeout.count())});
    waited = base::wait_until(changed_, lock, now() + kOverdueGrace, answered);
  }
  if (waited == base::Waited::late) {
    lost_ = fmt::format("rank 0 has not answered for {}. Check that it has not been stopped.",
                        base::format_duration(timeout + kOverdueGrace));
  }
  interrupted_ = waited == base::Waited::interrupted;
  if (interrupted_) base::throw_if_interrupted();
  base::show_outside_order();
  std::optional<Message> answer = std::exchange(answer_, std::nullopt);
  if (!answer) throw Error(lost_);
  if (const auto* failure = std::get_if<Failure>(&*answer)) throw Error(failure->text);
  return std::move(std::get<Gathered>(*answer).parts);
}

void Session::leave() {
  linger_deadline_ = now() + linger_time_;
  uplink_.send(Leave());
}

void Session::linger() {
  std::unique_lock lock(mutex_);
  base::wait_until(changed_, lock, linger_deadline_, [&] { return !lost_.empty(); });
}

void Session::on_message(Message& message) {
  const auto* gathered = std::get_if<Gathered>(&message);
  if (gathered != nullptr && std::ssize(gathered->parts) != size_) {
    base::fail("rank 0 sent {} parts for {} ranks.", gathered->parts.size(), size_);
  }
  if (gathered != nullptr || std::holds_alternative<Failure>(message)) {
    const std::scoped_lock lock(mutex_);
    answer_ = std::move(message);
    changed_.notify_all();
    return;
  }
  if (!connector_) return;
  if (auto* offer = std::get_if<Offer>(&message)) {
    connector_->on_offer(std::move(*offer));
  } else if (const auto* outcome = std::get_if<Outcome>(&message)) {
    connector_->on_outcome(*outcome);
  } else if (const auto* gone = std::get_if<Gone>(&message)) {
    connector_->on_gone(gone->rank, gone->reason);
  }
}

void Session::on_closed() {
  const std::string reason =
      "rank 0 died, was cut off, or destroyed its World too early. Look at its output.";
  if (connector_) connector_->on_closed(reason);
  const std::scoped_lock lock(mutex_);
  lost_ = reason;
  changed_.notify_all();
}

}  // namespace wv::world
