#include "shim/sites.h"

#include <bit>

#include "hangsight/text.h"
#include "shim/backward_caller.h"

namespace hangsight::shim {
namespace {

// Room for those of the shim and the unwinder, which are left out later.
constexpr size_t kOwnFrames = 16;

uint64_t Chain(uint64_t key, uint64_t fingerprint) {
  return (std::rotl(key, 23) ^ fingerprint) * 0x9E3779B97F4A7C15;
}

// Without directories, which differ between nodes.
uint64_t IdOf(const std::vector<python::Frame>& frames) {
  uint64_t id = 0;
  for (const python::Frame& frame : frames) {
    const std::string_view file = IsGeneratedPython(frame.file) ? "" : BaseName(frame.file);
    id = HashOf(id, XXH3_64bits(file.data(), file.size()),
                XXH3_64bits(frame.function.data(), frame.function.size()), frame.line);
  }
  return id;
}

std::vector<NamedFrame> Named(const std::vector<python::Frame>& frames) {
  std::vector<NamedFrame> named;
  named.reserve(frames.size());
  for (const python::Frame& frame : frames) {
    named.push_back({false, frame.file, frame.function, static_cast<uint64_t>(frame.line)});
  }
  return named;
}

}  // namespace

Sites::Sites(journal::Journal& journal) : native_(python_.present()), writer_(journal.sites) {
  journal.python.Store(python_.Describe());
}

uint64_t Sites::Current(bool autograd) {
  const int hosts_errno = errno;
  uint64_t id = CurrentInPython(autograd);
  if (id == 0) id = FromNativeFrames();
  errno = hosts_errno;
  return id;
}

uint64_t Sites::FromPython(bool autograd) {
  // A thread's own frames cannot change while it is in here.
  OwnMemory memory;
  const auto own = python_.ReaderOf(memory);
  const uintptr_t thread = python_.OwnThread();
  const auto walk = [&](auto visit) { return thread == 0 || own.Walk(thread, visit); };
  uint64_t key = 0;
  if (!walk([&](const python::RawFrame& frame) { key = Chain(key, own.Fingerprint(frame)); })) {
    return 0;
  }

  BackwardCaller* caller = autograd ? &OwnBackwardCaller(python_) : nullptr;
  std::span<const python::RawFrame> waiting;
  if (caller != nullptr) waiting = caller->Find();
  for (const auto& frame : waiting) key = Chain(key, caller->reader().Fingerprint(frame));
  if (key == 0) return 0;
  if (const uint64_t known = cache_.Find(key)) return known;

  std::vector<python::Frame> frames;
  walk([&](const python::RawFrame& frame) { own.Resolve(frame, frames); });
  for (const auto& frame : waiting) caller->reader().Resolve(frame, frames);
  const uint64_t id = Add(frames);
  if (id != 0) cache_.Add(key, id);
  return id;
}

uint64_t Sites::Add(const std::vector<python::Frame>& frames) {
  if (frames.empty()) return 0;
  const uint64_t id = IdOf(frames);
  writer_.Add(id, Named(frames));
  return id;
}

uint64_t Sites::FromNativeFrames() {
  std::array<void*, journal::kMaxStackDepth + kOwnFrames> room;
  const NativeStack::Capture capture = native_.Take(room);
  if (const uint64_t known = cache_.Find(capture.key)) return known;
  const NativeSite site = native_.Resolve(capture.addresses);
  if (site.id == 0) return 0;
  writer_.Add(site.id, site.frames);
  cache_.Add(capture.key, site.id);
  return site.id;
}

}  // namespace hangsight::shim
