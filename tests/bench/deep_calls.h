// Calls from 40 frames deep, by 64 ways that differ only in their outermost frame.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

namespace deep_calls {

inline constexpr int kDepth = 40;
inline constexpr size_t kSites = 64;

// Work after each call keeps it from becoming a jump, and the constant keeps equal functions apart.
template <size_t kNumber>
[[gnu::always_inline]] inline void KeepFrame() {
  asm volatile("" : : "r"(kNumber));
}

template <int kFrames, typename Call>
[[gnu::noinline]] void Descend(Call& call) {
  if constexpr (kFrames > 1) {
    Descend<kFrames - 1>(call);
  } else {
    call();
  }
  KeepFrame<kFrames>();
}

template <size_t kSite, typename Call>
[[gnu::noinline]] void Outermost(Call& call) {
  Descend<kDepth - 1>(call);
  KeepFrame<kSite>();
}

template <typename Call, size_t... kSite>
constexpr std::array<void (*)(Call&), kSites> Ways(std::index_sequence<kSite...>) {
  return {Outermost<kSite, Call>...};
}

template <typename Call>
void CallFrom(size_t turn, Call& call) {
  static constexpr auto kWays = Ways<Call>(std::make_index_sequence<kSites>());
  kWays[turn % kSites](call);
}

}  // namespace deep_calls
