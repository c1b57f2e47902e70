#include "report/saved.h"

#include <endian.h>
#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "hangsight/signature.h"
#include "hangsight/text.h"

namespace hangsight {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".hangsight";
constexpr uint32_t kVersion = 1;
constexpr uint64_t kMaxBodyBytes = 256 << 20;

// Little-endian. Protocol Buffers alone would read many a truncated file without complaint.
struct Header {
  std::array<char, 12> magic = {'h', 'a', 'n', 'g', 's', 'i', 'g', 'h', 't', '\0', '\0', '\0'};
  uint32_t version = htole32(kVersion);
  uint64_t length = 0;
  uint64_t checksum = 0;
};

uint64_t Checksum(std::string_view body) {
  return XXH3_64bits(body.data(), body.size());
}

// Names come from the job's environment, and must stay one harmless part of a path.
std::string FileName(std::string name) {
  constexpr size_t kLongest = 160;
  // The end is what keeps jobs and watchers apart.
  if (name.size() > kLongest) name.erase(kLongest / 2, name.size() - kLongest);
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-' && c != '.') c = '_';
  }
  if (name.empty() || name[0] == '.' || name[0] == '-') name.insert(0, 1, '_');
  return name;
}

[[noreturn]] void Refuse(const fs::path& path, const std::string& why) {
  throw std::runtime_error(Printable(path.string()) + " " + why);
}

// Throws as DecodeReport does.
Header HeaderOf(std::string_view bytes) {
  if (bytes.empty()) throw std::runtime_error("is empty");
  Header header;
  const std::string_view magic(header.magic.data(), header.magic.size());
  if (!magic.starts_with(bytes.substr(0, magic.size()))) {
    throw std::runtime_error("is not a saved hangsight report");
  }
  if (bytes.size() < sizeof header) throw std::runtime_error("is truncated inside its header");
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  if (le32toh(header.version) != kVersion) {
    throw std::runtime_error(fmt::format("has format {}, and this hangsight reads format {}",
                                         le32toh(header.version), kVersion));
  }
  if (le64toh(header.length) > kMaxBodyBytes) {
    throw std::runtime_error(
        fmt::format("is corrupt: its header claims {} bytes, and a report has at most {} MiB",
                    le64toh(header.length), kMaxBodyBytes >> 20));
  }
  return header;
}

[[noreturn]] void RefuseUnreadable() {
  throw std::runtime_error("cannot be read: " + std::generic_category().message(errno));
}

// `bytes` grows only by what the file really has.
void ReadUpTo(std::ifstream& file, size_t size, std::string& bytes) {
  std::array<char, 65536> block{};
  while (file && bytes.size() < size) {
    file.read(block.data(), std::min(block.size(), size - bytes.size()));
    if (file.bad()) RefuseUnreadable();
    bytes.append(block.data(), file.gcount());
  }
}

std::string Suffix(uint64_t node) {
  return fmt::format("-{:08x}", node >> 32);
}

}  // namespace

pb::Report LoadFile(const fs::path& path) {
  try {
    std::ifstream file(path, std::ios::binary);
    if (!file) RefuseUnreadable();
    // The header comes first, since this may be a checkpoint or a job's log.
    std::string bytes;
    ReadUpTo(file, sizeof(Header), bytes);
    ReadUpTo(file, sizeof(Header) + le64toh(HeaderOf(bytes).length), bytes);
    return DecodeReport(bytes);
  } catch (const std::runtime_error& error) {
    Refuse(path, error.what());
  }
}

std::vector<fs::path> ReportsBelow(const fs::path& directory) {
  // Deep enough to start from a run's directory, and not so deep as to crawl a dataset.
  constexpr int kMaxDepth = 2;
  std::vector<fs::path> files;
  std::error_code error;
  if (const fs::directory_iterator top(directory, error); error) {
    Refuse(directory, "cannot be read: " + error.message());
  }
  fs::recursive_directory_iterator entry(directory, fs::directory_options::skip_permission_denied,
                                         error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    if (entry.depth() == kMaxDepth) entry.disable_recursion_pending();
    // Archives made on macOS put a "._" twin beside each file.
    const bool hidden = entry->path().filename().string().starts_with('.');
    if (std::error_code ignored;
        entry->path().extension() == kExtension && !hidden && entry->is_regular_file(ignored)) {
      files.push_back(entry->path());
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::string EncodeReport(const pb::Report& report) {
  const std::string body = report.SerializeAsString();
  const Header header{.length = htole64(body.size()), .checksum = htole64(Checksum(body))};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
}

pb::Report DecodeReport(std::string_view bytes) {
  const Header header = HeaderOf(bytes);
  const std::string_view body = bytes.substr(sizeof header, le64toh(header.length));
  if (body.size() < le64toh(header.length)) {
    throw std::runtime_error(fmt::format("is truncated: it has {} of {} bytes", bytes.size(),
                                         sizeof header + le64toh(header.length)));
  }
  if (Checksum(body) != le64toh(header.checksum)) {
    throw std::runtime_error("is corrupt: its checksum does not match");
  }
  pb::Report report;
  if (!report.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    throw std::runtime_error("is corrupt: what follows its header is not a report");
  }
  return report;
}

fs::path JobDirectory(const fs::path& directory, const pb::Report& report) {
  return directory / FileName(report.name());
}

void SaveReport(const fs::path& directory, const std::string& node, const pb::Report& report) {
  const fs::path partial = JobDirectory(directory, report) / (FileName(node) + ".partial");
  fs::create_directories(partial.parent_path());
  std::ofstream file(partial, std::ios::binary);
  file << EncodeReport(report);
  file.close();
  if (!file) {
    const int error = errno;
    unlink(partial.c_str());
    throw std::system_error(error, std::generic_category());
  }
  fs::rename(partial, fs::path(partial).replace_extension(kExtension));
}

std::error_code CheckWritable(const fs::path& directory) {
  // The final dot makes a plain file fail.
  if (access((directory / ".").c_str(), W_OK | X_OK) == 0) return {};
  const int error = errno;
  if (error == ENOENT && directory.has_relative_path()) {
    return CheckWritable(directory.parent_path());
  }
  return {error, std::generic_category()};
}

std::string NodeFileName(const std::string& host, uint64_t node) {
  return host + Suffix(node);
}

bool IsFileOfNode(const fs::path& file, uint64_t node) {
  return file.stem().string().ends_with(Suffix(node));
}

}  // namespace hangsight
