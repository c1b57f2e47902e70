// Reports on disk: DIRECTORY/JOB/NODE.hangsight, where each node's file holds the whole report.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "model/report.pb.h"

namespace hangsight {

std::string EncodeReport(const pb::Report& report);

// Throws std::runtime_error, whose text completes a sentence about the file: "is empty".
pb::Report DecodeReport(std::string_view bytes);

std::filesystem::path JobDirectory(const std::filesystem::path& directory,
                                   const pb::Report& report);

// Replaces the node's file in one step. Throws std::system_error.
void SaveReport(const std::filesystem::path& directory, const std::string& node,
                const pb::Report& report);

// Why reports could not be saved there, as far as that shows without creating anything.
std::error_code CheckWritable(const std::filesystem::path& directory);

// What tells a node's file from the others'.
std::string NodeFileName(const std::string& host, uint64_t node);

// Whether that node saved the file, if it has not been renamed.
bool IsFileOfNode(const std::filesystem::path& file, uint64_t node);

// These throw std::runtime_error.
pb::Report LoadFile(const std::filesystem::path& path);
std::vector<std::filesystem::path> ReportsBelow(const std::filesystem::path& directory);

}  // namespace hangsight
