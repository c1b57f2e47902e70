#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hangsight {

// Also drops the no-break spaces that come with text pasted from a web page.
inline std::string_view Trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

// Not std::tolower, which follows the host's locale.
inline std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

// Keeps text that came from the job on one line, and free of terminal escapes.
inline std::string Printable(std::string_view text) {
  std::string printable(text);
  for (char& c : printable) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7F') c = '?';
  }
  return printable;
}

inline std::string_view BaseName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

// Python code that PyTorch's compilers wrote. Its file names differ between ranks.
inline bool IsGeneratedPython(std::string_view path) {
  return path.starts_with("<eval_with_key>") ||
         path.find("/torchinductor_") != std::string_view::npos;
}

inline std::string Hexadecimal(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    for (const int digit : {byte >> 4, byte & 15}) text += "0123456789abcdef"[digit];
  }
  return text;
}

// A null-terminated array for exec, which points into `strings`.
inline std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace hangsight
