#pragma once

#include <functional>
#include <memory>
#include <string>

#include "net/loop.h"

namespace hangsight {

// Serves one page of plain text, at /metrics, to anybody. Takes `listener` over.
[[nodiscard]] Subscription ServeMetricsPage(Loop& loop, int listener,
                                            std::function<std::string()> page);

}  // namespace hangsight
