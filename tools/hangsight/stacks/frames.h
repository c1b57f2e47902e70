// Makes frames, and tells installed software from the user's own code by where it lies.
#pragma once

#include <string>
#include <string_view>

#include "model/frames.h"

namespace hangsight {

pb::Frame PythonFrame(std::string_view file, std::string_view function, int line);

// All that is known without reading the file.
pb::Frame UnnamedFrame(std::string_view module, uint64_t offset);

bool IsInstalledBinary(std::string_view path);

// Code from these is compiled into the user's own binaries.
bool IsInstalledHeader(std::string_view path);

}  // namespace hangsight
