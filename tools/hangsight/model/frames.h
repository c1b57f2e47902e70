#pragma once

#include <algorithm>

#include "model/snapshot.pb.h"

namespace hangsight {

using Frames = google::protobuf::RepeatedPtrField<pb::Frame>;

// The innermost that is the user's own, or else the innermost. Null if there are none.
inline const pb::Frame* OwnFrame(const Frames& frames) {
  const auto own = std::find_if(frames.begin(), frames.end(),
                                [](const pb::Frame& frame) { return !frame.framework(); });
  if (own != frames.end()) return &*own;
  return frames.empty() ? nullptr : &frames[0];
}

}  // namespace hangsight
