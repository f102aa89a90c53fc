#include "verbs/loopback.hpp"

#include "warpverbs/detail/descriptor.hpp"

namespace wv::verbs {
namespace {

constexpr std::size_t kScratch = 4096;

}  // namespace

Note::Entry Note::encode(std::uint64_t index) const {
  Entry entry{{detail::join(static_cast<std::uint32_t>(action), key), address, value, 0}};
  entry.seal(Entry::lap(index, kRing));
  return entry;
}

Loopback::Loopback(const Site& site, const Regions& regions, ProtectionDomain domain,
                   memory::JobQueue& jobs)
    : regions_(regions),
      own_domain_(domain),
      jobs_(jobs),
      domain_(site.domain),
      notes_(site.device, site.domain, Note::kRing * sizeof(Note::Entry),
             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
      channel_(site, Poster::kDepth, 1, 1),
      poster_(channel_, Work::loopback, kScratch) {}

std::uint64_t Loopback::flush() {
  if (!domain_.flush_region) return 0;
  ++flushes_;
  const ibv_sge sink = poster_.lend(8);
  return poster_.add(
      remote_request(IBV_WR_RDMA_READ, domain_.flush_address, domain_.flush_region->rkey),
      {&sink, 1});
}

bool Loopback::visible(Watermark& mark, std::uint64_t wanted, std::uint64_t arrived) {
  if (mark.read != 0 && poster_.completed() >= mark.read) mark = {mark.flushing};
  if (wanted <= mark.visible || !domain_.flush_region) return true;
  if (mark.read == 0 && poster_.has_room()) mark = {mark.visible, arrived, flush()};
  return false;
}

bool Loopback::read_note(Note& note) const {
  const auto* ring = reinterpret_cast<const Note::Entry*>(notes_.bytes().data());
  Note::Entry entry{};
  if (refused_ || !entry.load(ring[begun_ % Note::kRing], Note::Entry::lap(begun_, Note::kRing)))
    return false;
  note = {static_cast<SignalAction>(detail::high_half(entry.words[0]) & 3),
          detail::low_half(entry.words[0]), entry.words[1], entry.words[2]};
  return begun_ - applied_ < Note::kRing && (note.is_job() || applied_ >= jobs_end_);
}

bool Loopback::has_note() const {
  Note note;
  return poster_.has_room() && read_note(note);
}

/// The device would refuse it too, but a queue pair that refuses itself loses the requests before.
bool Loopback::allowed(const Note& note) const {
  const Access wanted =
      note.action == SignalAction::add ? Access::remote_atomic : Access::remote_write;
  return note.action == SignalAction::none ||
         regions_.table().check(regions_.key_for(note.address, note.key), own_domain_,
                                untagged(note.address), 8, wanted) != memory::Reach::denied;
}

std::uint64_t Loopback::apply(const Note& note, bool fence) {
  const bool adds = note.action == SignalAction::add;
  ibv_send_wr request = remote_request(adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_WRITE,
                                       untagged(note.address), note.key);
  if (fence || !adds) request.send_flags = IBV_SEND_FENCE;  // A write may pass an atomic too.
  if (!adds) {
    const std::size_t words = note.action == SignalAction::set ? 1 : 0;
    return poster_.add_copy(request, std::as_bytes(std::span(&note.value, words)));
  }
  request.wr.atomic.compare_add = note.value;
  const ibv_sge old_value = poster_.lend(8);
  return poster_.add(request, {&old_value, 1});
}

bool Loopback::begin_job(Begun& begun) {
  if (!allowed(begun.note)) {  // Its region has gone since.
    refused_ = true;
    begun_ = landed_;
    return false;
  }
  if (!jobs_.has_room(1, memory::Priority::request)) return false;
  std::optional<memory::Staging> old_value = jobs_.take_staging();
  if (!old_value) return false;
  jobs_.atomic(*old_value, detail::JobKind::fetch_add, untagged(begun.note.address),
               begun.note.value, 0);
  begun.job = old_value->job;
  jobs_.give_back(*old_value);
  return true;
}

bool Loopback::retire() {
  const std::uint64_t before = landed_ + applied_;
  for (; landed_ != begun_; ++landed_) {
    Begun& begun = ring_[landed_ % Note::kRing];
    if (begun.request > poster_.completed() || (begun.note.is_job() && !begin_job(begun))) break;
  }
  while (applied_ != landed_ && jobs_.retired(ring_[applied_ % Note::kRing].job)) ++applied_;
  return landed_ + applied_ != before;
}

bool Loopback::advance() {
  const bool retired = retire();

  // The data of every note seen here is ahead of the doorbell below, so one flush serves them all.
  // But a word that the NIC puts in GPU memory may itself be the data of the next.
  bool unflushed = true;
  std::uint64_t last_set = 0;
  for (Note note; poster_.has_room() && read_note(note);) {
    refused_ = !allowed(note);
    if (refused_) break;
    const bool flushes = unflushed && (note.is_job() || last_set == 0 || note.address != last_set);
    if (flushes) flush();
    if (!note.is_job()) apply(note, flushes);
    ring_[begun_++ % Note::kRing] = {note, poster_.added()};
    if (note.is_job()) jobs_end_ = begun_;
    unflushed = !note.is_job() && home_of(note.address) != Home::host;
    last_set = note.address;
  }
  return poster_.ring() || retired;
}

}  // namespace wv::verbs
