#include "stacks/frames.h"

#include <algorithm>
#include <initializer_list>

#include "hangsight/text.h"

namespace hangsight {
namespace {

using Texts = std::initializer_list<std::string_view>;

bool StartsWithAny(std::string_view text, Texts starts) {
  return std::any_of(starts.begin(), starts.end(),
                     [text](std::string_view start) { return text.starts_with(start); });
}

bool ContainsAny(std::string_view text, Texts parts) {
  return std::any_of(parts.begin(), parts.end(), [text](std::string_view part) {
    return text.find(part) != std::string_view::npos;
  });
}

bool IsInPythonInstallation(std::string_view path) {
  return ContainsAny(path,
                     {"/site-packages/", "/dist-packages/", "/lib/python3.", "/lib64/python3."});
}

}  // namespace

pb::Frame PythonFrame(std::string_view file, std::string_view function, int line) {
  pb::Frame frame;
  frame.set_file(std::string(file));
  frame.set_function(std::string(function));
  frame.set_line(line);
  frame.set_framework(IsInPythonInstallation(file) || file.starts_with("<frozen ") ||
                      IsGeneratedPython(file));
  return frame;
}

pb::Frame UnnamedFrame(std::string_view module, uint64_t offset) {
  pb::Frame frame;
  frame.set_module(std::string(module));
  frame.set_offset(offset);
  frame.set_framework(IsInstalledBinary(module));
  return frame;
}

bool IsInstalledBinary(std::string_view path) {
  return IsInPythonInstallation(path) ||
         StartsWithAny(path, {"/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/bin/",
                              "/usr/local/lib/", "/usr/local/lib64/", "/usr/local/cuda",
                              "/opt/hpcx/", "/opt/nvidia/", "/opt/amazon/", "["}) ||
         // Environments and module systems put these anywhere.
         StartsWithAny(BaseName(path),
                       {"ld-linux", "libc.so", "libc10", "libcublas", "libcuda", "libcudnn",
                        "libffi.", "libgcc_s.", "libgomp", "libhangsight", "libmpi", "libnccl",
                        "libpthread", "libpython3", "libstdc++.", "libtorch", "python3"});
}

bool IsInstalledHeader(std::string_view path) {
  return IsInPythonInstallation(path) || ContainsAny(path, {"/include/c++/"}) ||
         StartsWithAny(path,
                       {"/usr/include/", "/usr/lib/", "/usr/local/include/", "/usr/local/cuda"});
}

}  // namespace hangsight
