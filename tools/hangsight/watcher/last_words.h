// The files in which launchers look for the reason that a job ended.
#pragma once

#include <string>

namespace hangsight {

// Keeps a pod's termination log equal to the verdict, or empty. A file that is missing, or that
// the program has written to, is left alone.
void UpdateTerminationLog(const std::string& path, const std::string& verdict);

// torchrun prints this under "Root Cause". An error that the program has recorded there stays.
void WriteErrorFile(const std::string& path, const std::string& verdict);

// Only if it is ours.
void RemoveErrorFile(const std::string& path);

}  // namespace hangsight
